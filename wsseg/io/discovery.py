"""Finding the image, mask and video files under a directory. `pairing` matches them with cases."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from wsseg.errors import InputError, raise_input_errors
from wsseg.io.file_kinds import (
    ANNOTATION_SUFFIXES,
    VIDEO_SUFFIXES,
    has_annotation_suffix,
    is_chunked_store,
    is_companion,
    is_json_metadata,
    is_model_output,
    is_output,
    list_pixel_data_files,
)
from wsseg.io.formats import READABLE_SUFFIXES, dicom, get_format_suffix
from wsseg.io.formats.channel_files import ChannelFiles
from wsseg.io.pairing import CHANNEL_SUFFIX_PATTERN, MASK_SUFFIXES, index_files, is_label_name

PathLike = str | os.PathLike[str]
WORKSPACE_DIRECTORY_NAME = "wsseg-label"  # the annotation server's output, inside a data set's root
SYSTEM_DIRECTORY_NAMES = (
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
)
SKIPPED_DIRECTORY_NAMES = (*SYSTEM_DIRECTORY_NAMES, WORKSPACE_DIRECTORY_NAME)
# Hidden entries, the files of Windows and macOS, Office's lock files and editors' backups.
SKIPPED_NAME_PATTERN = re.compile(
    r"\..*|(eh)?thumbs\.db|desktop\.ini|icon\r|.*Zone\.Identifier|~\$.*|.*~", re.IGNORECASE
)
DICOM_SUFFIXES = ("", ".dcm")


def resolve_input_directory(path: PathLike | None) -> Path:
    """Return `path` resolved and with `~` expanded, or raise `InputError` unless it is a directory."""
    if path is None:
        raise InputError("dataset_dir is not set. Pass --dataset_dir.")
    directory = Path(path).expanduser().resolve()
    if not directory.exists():
        raise InputError(f"The directory {directory} does not exist.")
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    return directory


def resolve_label_directory(path: PathLike) -> Path:
    """Return `resolve_input_directory(path)`, but keep a final symbolic link, as `dataset.yaml` may be beside it."""
    directory = resolve_input_directory(path)
    link_path = Path(path).expanduser()
    return link_path.parent.resolve() / link_path.name if link_path.is_symlink() else directory


def is_video(path: Path) -> bool:
    """Return whether `path` is a file with one of `VIDEO_SUFFIXES`."""
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def get_case_name(path: Path, directory: Path) -> str:
    """Return the POSIX path of `path` relative to `directory`, without the format suffix or a channel suffix.

    Only `ChannelFiles` have a channel suffix. The name is in Unicode NFC, because file systems differ in how they store
    accented letters.
    """
    relative_path = path.name if path == directory else path.relative_to(directory).as_posix()
    suffix = path.suffix if is_video(path) or has_annotation_suffix(path) else get_format_suffix(path)
    name = unicodedata.normalize("NFC", relative_path[: len(relative_path) - len(suffix)])
    return CHANNEL_SUFFIX_PATTERN.sub("", name) if isinstance(path, ChannelFiles) else name


def list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without `SKIPPED_NAME_PATTERN` and `SKIPPED_DIRECTORY_NAMES`."""
    return [
        path
        for path in sorted(directory.iterdir())
        if not SKIPPED_NAME_PATTERN.fullmatch(path.name) and path.name not in SKIPPED_DIRECTORY_NAMES
    ]


def find_files(
    directory: Path, extra_suffixes: Collection[str] = (), ancestors: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Yield each 2D image, volume and DICOM series under `directory`, recursively and in a deterministic order.

    Unsupported formats are included, so that reading reports them. A missing directory yields nothing.

    Args:
        extra_suffixes: the suffixes of other files to yield.
        ancestors: the resolved directories of the enclosing calls, which detect a cycle of symbolic links.
    """
    if not directory.is_dir():
        return
    if is_chunked_store(directory):
        yield directory
        return
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:
        return
    entries = list_entries(directory)
    pixel_data_paths = list_pixel_data_files(entries)
    paths = [path for path in entries if path not in pixel_data_paths]
    yield from dicom.find_cases(list(filter(is_dicom_file, paths)))
    for path in paths:
        if path.is_dir():
            yield from find_files(path, extra_suffixes, ancestors | {resolved_directory})
        elif get_format_suffix(path) not in DICOM_SUFFIXES or path.suffix.lower() in extra_suffixes:
            yield path


def is_dicom_file(path: Path) -> bool:
    """Return whether `path` is a DICOM file. A file with another format's suffix is not opened."""
    return get_format_suffix(path) in DICOM_SUFFIXES and dicom.is_dicom(path)


def find_scans(directory: Path) -> Iterator[Path]:
    """Yield the results of `find_files` that wsseg did not write, except companions such as ACDC's 4D series."""
    return (path for path in find_files(directory) if not is_companion(path) and not is_output(path))


def find_named_scans(directory: Path) -> list[tuple[str, Path]]:
    """Return (case name, path) of each scan, JSON file and GeoJSON file under `directory`, except scans' sidecars."""
    files = [(get_case_name(path, directory), path) for path in find_files(directory, ANNOTATION_SUFFIXES)]
    scan_names = {name for name, path in files if not has_annotation_suffix(path)}
    return [(name, path) for name, path in files if not (name in scan_names and is_json_metadata(path))]


def find_reference_labels(directory: Path) -> list[tuple[str, Path]]:
    """Return (case name, path) of each scan under `directory` that is not the output of a model of wsseg."""
    return [(get_case_name(path, directory), path) for path in find_files(directory) if not is_model_output(path)]


def find_required_scans(directory: Path, error_messages: list[str]) -> dict[str, Path]:
    """Return the results of `find_scans` by case name, or raise `InputError` if there are none.

    Args:
        error_messages: extended with a message for each name that two different files have.
    """
    scans = index_files([(get_case_name(path, directory), path) for path in find_scans(directory)], error_messages)
    if not scans:
        raise InputError(_format_empty_directory_error(directory))
    return scans


def find_masks(path: Path) -> dict[str, Path]:
    """Return one file, or the scans under a directory, by case name.

    If some names are another file's name followed by one of `MASK_SUFFIXES`, the directory contains images too, and
    only those files are returned.
    """
    if not path.exists() or path.is_file():
        return index_single_file(path)
    error_messages: list[str] = []
    scans = index_files([(get_case_name(file, path), file) for file in find_files(path)], error_messages)
    if not scans:
        raise InputError(f"{_format_empty_directory_error(path)} For JSON masks, pass the data set's directory.")
    raise_input_errors(error_messages)
    suffixed_masks = {name: file for name, file in scans.items() if is_label_name(name, scans, MASK_SUFFIXES)}
    return suffixed_masks or scans


def index_single_file(path: Path) -> dict[str, Path]:
    """Return `path` by its case name, or raise `InputError` if it does not exist."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return {get_case_name(path, path.parent): path}


def _format_empty_directory_error(directory: Path) -> str:
    return f"{directory} is missing, or contains no 2D images or volumes ({READABLE_SUFFIXES})."
