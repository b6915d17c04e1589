"""`wsseg evaluate`."""

from argparse import Namespace


def run_evaluate_command(arguments: Namespace) -> None:
    """Score predictions, from any tool, against dense masks."""
    from wsseg.data.layouts import read_masks
    from wsseg.evaluation import cardiac
    from wsseg.evaluation.files import evaluate_predictions
    from wsseg.evaluation.tables import format_summary, format_tables, format_unit_description
    from wsseg.io.csv_files import write_csv

    manifest = read_masks(arguments.masks)
    evaluation = evaluate_predictions(arguments.predictions, manifest, arguments.tolerance, arguments.subset)
    metrics = evaluation.metrics
    tables = {"evaluation.csv": metrics}
    print(format_summary(metrics))
    if cardiac.has_phases(metrics):
        measures = cardiac.compute_cardiac_measures(metrics, manifest.cavity_class_names)
        tables["heart.csv"] = measures
        print(f"\n{format_tables(cardiac.average_by_phase(metrics), cardiac.compute_agreement(measures))}")
    print(f"\n{format_unit_description(metrics)}")
    print(f"The tolerance of surface Dice is {arguments.tolerance:g}. Misses have no distances.")
    for notice in evaluation.notices:
        print(notice)
    if arguments.out:
        for file_name, table in tables.items():
            write_csv(table, arguments.out / file_name)
