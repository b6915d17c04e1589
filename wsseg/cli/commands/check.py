"""`wsseg check`."""

from argparse import Namespace

from wsseg.errors import InputError, raise_input_errors


def run_check_command(arguments: Namespace) -> None:
    """Summarize a data set, list its problems, and draw its scribbles."""
    from wsseg.data import read_dataset
    from wsseg.report.dataset_summary import DatasetSummary
    from wsseg.report.montage_file import validate_montage_path, write_montage

    validate_montage_path(arguments.sheet)
    summary = DatasetSummary.from_manifest(read_dataset(arguments.data))
    print(*summary.format_lines(), sep="\n")
    montage = summary.render_scribble_montage()
    if montage:
        try:
            write_montage(montage, arguments.sheet)
        except InputError as error:
            raise InputError(*summary.error_messages, *error.error_messages) from error
        print(f"\nScribbles in color: {arguments.sheet}", flush=True)
    raise_input_errors(summary.error_messages)
    print("No problems found.")
