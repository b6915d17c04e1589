"""Finding the files under a directory that a command does not read, and stating why."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from wsseg.errors import InputError
from wsseg.io.discovery import is_dicom_file, list_entries
from wsseg.io.file_kinds import (
    VIDEO_SUFFIXES,
    has_annotation_suffix,
    has_binary_content,
    has_image_suffix,
    is_chunked_store,
    is_companion,
    is_document,
    list_pixel_data_files,
)
from wsseg.io.formats import READABLE_SUFFIXES, get_format_suffix
from wsseg.io.formats.dicom.series import read_series_files

MAX_LISTED_PATHS = 10
METADATA_SUFFIXES = (".txt", ".csv", ".tsv", ".xls", ".xlsx", ".ods", ".json", ".xml", ".yaml", ".yml", ".log", ".db")
SOP_CLASS_PATTERN = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.[.\d]+")
FILE_META_BYTES = 512

# Each reason is a predicate that follows a path.
OUTPUT_REASON = "is an output of wsseg."
DICOM_OBJECT_REASON = (
    "is a DICOM object that accompanies images, such as a structure set, a report or a localizer. To use contours as "
    "labels, export them as DICOM-SEG, NRRD or NIfTI, for example with 3D Slicer, into scribbles or masks."
)
METADATA_REASON = "is not an image or a label file."


def find_unused_paths(root: Path, used_paths: Iterable[Path], searched_directories: Collection[Path]) -> list[Path]:
    """Return the entries under `root` that are not used, except litter, documents and companion files.

    Args:
        used_paths: files, DICOM series' directories, and directories with a file for each class.
        searched_directories: their unused files are returned one by one. Any other directory without a used file is
            returned whole.
    """
    used_files = {file for path in used_paths for file in _list_used_files(path)}
    used_files |= list_pixel_data_files(used_files)
    used_files |= _resolve_links(used_files)
    parents = {path.parent for path in used_files} | {path for path in searched_directories if path.exists()}
    entered_directories = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    # A searched directory has a second path if it is a symbolic link, or if the file system ignores letter case.
    searched_identities = {_get_identity(path) for path in searched_directories if path.is_dir()}

    def walk_directory(directory: Path, ancestors: frozenset[tuple[int, int]], is_searched: bool) -> Iterator[Path]:
        for path in list_entries(directory):
            if path in used_files:
                continue
            if not path.is_dir():
                if not is_document(path) and not is_companion(path):
                    yield path
                continue
            identity = _get_identity(path)
            if identity in ancestors or identity in searched_identities:
                continue
            if not os.access(path, os.R_OK | os.X_OK):
                yield path
                continue
            unused_paths = walk_directory(path, ancestors | {identity}, is_searched)
            if is_searched or path in entered_directories:
                yield from unused_paths
            elif any(unused_paths):
                yield path

    start_directories = [path for path in dict.fromkeys([*searched_directories, root]) if path.is_dir()]
    return [
        path
        for directory in start_directories
        for path in walk_directory(directory, frozenset([_get_identity(directory)]), directory in searched_directories)
    ]


def explain_unused_path(path: Path) -> str:
    """Return why discovery did not yield `path`."""
    if is_dicom_file(path):
        return DICOM_OBJECT_REASON
    return explain_unreadable_data(path) or METADATA_REASON


def explain_unreadable_data(path: Path) -> str:
    """Return why `path`, which discovery did not yield, cannot be read and what to do, or "" if it is not data."""
    if not path.exists():
        return "is a symbolic link whose target does not exist. Restore the target, or remove the link."
    if not os.access(path, os.R_OK):
        return "cannot be opened. Change its permissions."
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return (
            "is a video, which only `wsseg predict` reads. Extract its frames into a directory, "
            "for example with `ffmpeg -i VIDEO DIRECTORY/%06d.png`."
        )
    if has_image_suffix(path) or (path.suffix.lower() not in METADATA_SUFFIXES and has_binary_content(path)):
        return f"is in a format that wsseg does not read. Convert it to one of {READABLE_SUFFIXES}, or move it."
    return ""


def format_notices(path_to_reason: Mapping[Path, str], root: Path) -> list[str]:
    """Return a message for each reason, which lists the paths relative to `root`."""
    reason_to_paths = defaultdict(list)
    for path, reason in path_to_reason.items():
        reason_to_paths[reason].append(path)
    notices = []
    for reason, paths in reason_to_paths.items():
        names = [format_path(path.relative_to(root)) + "/" * path.is_dir() for path in paths[:MAX_LISTED_PATHS]]
        if len(paths) > MAX_LISTED_PATHS:
            names.append(f"and {len(paths) - MAX_LISTED_PATHS} more")
        notices.append(f"Skipped {', '.join(names)}: {'it' if len(paths) == 1 else 'each'} {reason}")
    return notices


def format_path(path: Path) -> str:
    """Return `path` with forward slashes, and with an escape sequence for each byte that is not UTF-8."""
    return path.as_posix().encode(errors="surrogateescape").decode(errors="backslashreplace")


def _get_identity(directory: Path) -> tuple[int, int]:
    status = directory.stat()
    return status.st_dev, status.st_ino


def _resolve_links(paths: Collection[Path]) -> set[Path]:
    """Return the target of each of `paths` that is a symbolic link, or is under one."""
    parent_to_target = {parent: parent.resolve() for parent in {path.parent for path in paths}}
    return {path.resolve() if path.is_symlink() else parent_to_target[path.parent] / path.name for path in paths}


def _list_used_files(path: Path) -> list[Path]:
    """Return the slices of a series' directory, the label files of a directory of classes, or else `[path]`."""
    if not path.is_dir() or is_chunked_store(path):
        return [path]
    entries = list_entries(path)
    dicom_paths = list(filter(is_dicom_file, entries))
    if not dicom_paths:
        return [entry for entry in entries if get_format_suffix(entry) or has_annotation_suffix(entry)]
    # Parsing every header is slow, so it is done only if the directory has several kinds of object.
    if len({_read_sop_class(dicom_path) for dicom_path in dicom_paths}) == 1:
        return dicom_paths
    try:
        return [file.path for file in read_series_files(path)]
    except InputError:  # reading the series reports it
        return dicom_paths


def _read_sop_class(path: Path) -> bytes:
    with path.open("rb") as file:
        match = SOP_CLASS_PATTERN.search(file.read(FILE_META_BYTES))
    return match[0] if match else b""
