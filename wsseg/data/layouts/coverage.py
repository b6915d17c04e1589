"""Accounting for every file under a data set's root: it is used, or an error or a notice names it with the reason."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from wsseg.data.case import DatasetManifest
from wsseg.data.dataset_config import CONFIG_NAME_PATTERN
from wsseg.errors import InputError, raise_input_errors
from wsseg.io.discovery import find_files, is_dicom_file
from wsseg.io.file_kinds import (
    ANNOTATION_EXPORT_ADVICE,
    ANNOTATION_SUFFIXES,
    VIDEO_SUFFIXES,
    has_annotation_suffix,
    is_json_metadata,
    is_output,
)
from wsseg.io.formats import get_format_suffix
from wsseg.io.unused_files import (
    DICOM_OBJECT_REASON,
    METADATA_REASON,
    OUTPUT_REASON,
    explain_unreadable_data,
    find_unused_paths,
    format_notices,
    format_path,
)

MISPLACED_ANNOTATION_REASON = (
    "is an annotation, which is read only with its image: put it in DATA/scribbles or DATA/masks, and pass DATA."
)
SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")  # Python decodes a byte that is invalid in a path to a surrogate


def report_unused_files(
    manifest: DatasetManifest,
    image_directories: Sequence[Path] = (),
    label_directories: Sequence[Path] = (),
    companion_paths: Iterable[Path] = (),
) -> DatasetManifest:
    """Return `manifest` with a message for each file under its root that no case uses.

    The message is an error for data in `image_directories` or `label_directories`, and a notice otherwise.

    Args:
        companion_paths: files that need no message, or that the reader accounts for.

    Raises:
        InputError: if a used path is not text in the file system's encoding, as no report could contain it.
    """
    used_paths = [path for case in manifest.cases for path in (*case.get_paths("scribbles"), *case.get_paths("mask"))]
    _validate_path_encoding(used_paths)
    coverage = _Coverage(manifest.root, image_directories, label_directories, [*used_paths, *companion_paths])
    if manifest.error_messages:
        coverage = coverage.include_discovered_files()
    error_messages, notices = coverage.format_messages()
    return replace(
        manifest, error_messages=[*manifest.error_messages, *error_messages], notices=[*manifest.notices, *notices]
    )


@contextmanager
def add_unused_files_to_errors(
    root: Path,
    image_directories: Sequence[Path],
    label_directories: Sequence[Path],
    companion_paths: Iterable[Path] = (),
) -> Iterator[None]:
    """Extend a reader's `InputError` with the files that it skipped, as these may be the missing images or labels."""
    try:
        yield
    except InputError as error:
        coverage = _Coverage(root, image_directories, label_directories, [*companion_paths]).include_discovered_files()
        _validate_path_encoding(coverage.used_paths)
        error_messages, notices = coverage.format_messages()
        raise InputError(*error.error_messages, *error_messages, *notices) from error


def _validate_path_encoding(paths: Iterable[Path]) -> None:
    encoding = sys.getfilesystemencoding()
    advice = "Rename it." if encoding == "utf-8" else "Set the environment variable PYTHONUTF8=1, or rename it."
    raise_input_errors(
        f"The path {format_path(path)} is not valid {encoding}, the encoding of file names on this system. {advice}"
        for path in paths
        if SURROGATE_PATTERN.search(str(path))
    )


@dataclass(frozen=True)
class _Coverage:
    """The directories that a layout reads, and the paths under `root` that are accounted for."""

    root: Path
    image_directories: Sequence[Path]
    label_directories: Sequence[Path]
    used_paths: list[Path]

    def include_discovered_files(self) -> _Coverage:
        """Count each readable file as used. A reader that has errors names the files that it cannot pair."""
        paths = [path for directory in self.image_directories for path in find_files(directory) if not is_output(path)]
        for directory in self.label_directories:
            paths += find_files(directory, ANNOTATION_SUFFIXES)
        return replace(self, used_paths=[*self.used_paths, *paths])

    def format_messages(self) -> tuple[list[str], list[str]]:
        """Return the error messages and the notices for the unused paths."""
        error_messages = []
        path_to_reason = {}
        for path in find_unused_paths(self.root, self.used_paths, self._input_directories):
            # The reader applies or reports these config files.
            if CONFIG_NAME_PATTERN.fullmatch(path.name) and path.parent in (self.root, *self._input_directories):
                continue
            reason, is_error = self._explain_path(path)
            if is_error:
                error_messages.append(f"{format_path(path)} {reason}")
            else:
                path_to_reason[path] = reason
        return error_messages, format_notices(path_to_reason, self.root)

    @cached_property
    def _input_directories(self) -> list[Path]:
        return [*self.image_directories, *self.label_directories]

    @cached_property
    def _used_stems(self) -> set[Path]:
        return {_remove_suffixes(path) for path in self.used_paths}

    @cached_property
    def _used_stem_names(self) -> set[str]:
        return {stem.name for stem in self._used_stems}

    def _explain_path(self, path: Path) -> tuple[str, bool]:
        """Return why `path` is not used, and whether that is an error."""
        is_scan = bool(get_format_suffix(path)) and path.is_file()
        if (is_scan or path.suffix.lower() in VIDEO_SUFFIXES) and is_output(path):
            return OUTPUT_REASON, False
        if not any(path.is_relative_to(directory) for directory in self._input_directories):
            return self._outside_reason, False

        is_label_file = any(path.is_relative_to(directory) for directory in self.label_directories)
        if is_dicom_file(path):
            return DICOM_OBJECT_REASON, is_label_file
        if is_scan:
            return "is a copy of another file, or lacks the name suffix that the masks beside it have.", False
        if has_annotation_suffix(path) and not is_json_metadata(path):
            return MISPLACED_ANNOTATION_REASON, True
        if is_label_file and self._is_foreign_annotation(path):
            return f"is an annotation in a format that wsseg does not read. {ANNOTATION_EXPORT_ADVICE}", True
        reason = explain_unreadable_data(path)
        return reason or METADATA_REASON, bool(reason)

    @cached_property
    def _outside_reason(self) -> str:
        if not self._input_directories:
            return "is not a part of this data set's layout."
        names = ", ".join(dict.fromkeys(f"{directory.name}/" for directory in self._input_directories))
        return f"is outside the directories that are read: {names}."

    def _is_foreign_annotation(self, path: Path) -> bool:
        """Return whether `path` is a text file that is named after an image, and accompanies no label file."""
        stem = _remove_suffixes(path)
        is_named_after_image = stem.name in self._used_stem_names and stem not in self._used_stems
        return is_named_after_image and not explain_unreadable_data(path)


def _remove_suffixes(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0] or path.name)
