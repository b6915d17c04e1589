"""Validation of a command's outputs for all cases, before any of them is written."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from wsseg.errors import InputError, raise_input_errors
from wsseg.io.discovery import get_case_name
from wsseg.io.formats import get_format_suffix
from wsseg.io.provenance import OutputKind
from wsseg.io.writing import build_scan_policy, find_file_kind

MAX_CONFLICT_COUNT = 10  # finding each one costs the computation of its case

# For each case, the kind of each of its outputs by stem: the relative POSIX path without the format suffix.
type OutputStems = Mapping[str, Mapping[str, OutputKind]]


def validate_distinct_stems(output_stems: OutputStems) -> None:
    """Raise `InputError` if two cases share an output name. Letter case is ignored, as some file systems ignore it."""
    case_by_stem: dict[str, str] = {}
    error_messages = []
    for case_name, stems in output_stems.items():
        for stem in stems:
            other_name = case_by_stem.setdefault(stem.casefold(), case_name)
            if other_name != case_name:
                error_messages.append(format_collision(other_name, case_name, stem))
    for case_name, stems in output_stems.items():
        # The directory `a.png` collides with the file that the stem `a` may become.
        directories = {directory for stem in stems for directory in Path(stem).parents}
        for directory in filter(get_format_suffix, directories):
            stem = directory.as_posix()[: -len(get_format_suffix(directory))]
            if case_by_stem.get(stem.casefold(), case_name) != case_name:
                error_messages.append(format_collision(case_by_stem[stem.casefold()], case_name, directory.as_posix()))
    raise_input_errors(error_messages)


def format_collision(case_name: str, other_name: str, output_name: str) -> str:
    """Return the error message for two cases that both have an output `output_name`."""
    return f"The inputs {case_name!r} and {other_name!r} would share the output name {output_name!r}. Rename one."


def validate_existing_files(
    output_directory: Path,
    input_paths: Mapping[str, Path],
    output_stems: OutputStems,
    write_case: Callable[[str, Path], object],
    overwrite: bool,
) -> None:
    """Raise `InputError` if an output would replace a file that is not an output of its kind.

    Such a file is no conflict if it has the output's content or another suffix. So each case that has such a file under
    one of its stems is first written to a temporary directory.

    Args:
        write_case: writes the outputs of the named case into the given directory.
    """
    index_directory = cache(_index_directory)

    def has_foreign_file(stem: str, kind: OutputKind) -> bool:
        stem_path = output_directory / stem
        existing_paths = index_directory(stem_path.parent).get(stem_path.name.casefold(), [])
        return any(map(build_scan_policy(kind, overwrite).is_foreign, existing_paths))

    error_messages: list[str] = []
    for case_name, stems in output_stems.items():
        if len(error_messages) >= MAX_CONFLICT_COUNT:
            break
        if any(has_foreign_file(stem, kind) for stem, kind in stems.items()):
            with tempfile.TemporaryDirectory() as trial_directory:
                with suppress(InputError):  # an invalid input is reported later, after the valid ones are written
                    write_case(case_name, Path(trial_directory))
                error_messages += _find_conflicts(
                    Path(trial_directory), output_directory, input_paths[case_name], overwrite
                )
    raise_input_errors(error_messages)


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    """Return the files in `directory` by their case-folded stems."""
    paths_by_stem = defaultdict(list)
    for path in directory.glob("*"):
        if not path.is_dir():
            paths_by_stem[get_case_name(path, directory).casefold()].append(path)
    return paths_by_stem


def _find_conflicts(trial_directory: Path, output_directory: Path, input_path: Path, overwrite: bool) -> list[str]:
    error_messages: list[str] = []
    for new_path in sorted(trial_directory.rglob("*")):
        kind = find_file_kind(new_path)
        path = output_directory / new_path.relative_to(trial_directory)
        try:
            if kind:  # neither a directory nor a detached header's data file
                build_scan_policy(kind, overwrite, input_path).validate_replacement(new_path, path)
        except InputError as error:
            error_messages += error.error_messages
    return error_messages
