"""Labels that name their classes: shape files, directories with a mask for each class, and segmentations."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wsseg.data.cache import ensure_cached_array
from wsseg.data.labels import shapes
from wsseg.data.labels.encoding import Encoding
from wsseg.errors import InputError, map_collecting_errors, raise_input_errors
from wsseg.io.discovery import find_named_scans
from wsseg.io.file_kinds import is_json_metadata
from wsseg.io.formats import get_format_suffix, hdf5, image_2d, nifti, read_scan, tiff

SUFFIXES_WITHOUT_SEGMENTS = frozenset((*image_2d.SUFFIXES, *tiff.SUFFIXES, *nifti.SUFFIXES, *hdf5.SUFFIXES))


def find_class_files(path: Path) -> list[tuple[str, Path]]:
    """Return (class name, path) of each file in the directory `path`, or [] if it is a file or a DICOM series."""
    return [(name, file) for name, file in find_named_scans(path) if file.parent == path and not is_json_metadata(file)]


def has_named_regions(path: Path) -> bool:
    """Return whether `path` is a shape file or a directory with a mask for each class. `read_scan` reads neither."""
    return shapes.is_shape_file(path) or bool(find_class_files(path))


def has_class_names(path: Path) -> bool:
    """Return whether the labels in `path` name their classes, as opposed to numbering or coloring them."""
    return has_named_regions(path) or _read_segments(path) is not None


def read_class_names(path: Path) -> list[str]:
    """Return the names in `path`, with repetitions, or [] if it has none."""
    if shapes.is_shape_file(path):
        return shapes.read_class_names(path)
    return [name for name, _ in find_class_files(path) or _read_segments(path) or ()]


def resolve_segment_matching(encoding: Encoding, paths: Iterable[Path]) -> Encoding:
    """Return `encoding` with `matches_segments_by_value` set for the files `paths` as a whole.

    Values depend on the order in which segments were created. They identify classes only if no file has a segment
    that is named after a class, and each name has the same value in every file.
    """
    segment_lists, error_messages = map_collecting_errors(_read_segments, filter(_may_have_segments, paths))
    raise_input_errors(error_messages)
    segments = {segment for file_segments in segment_lists for segment in file_segments or ()}
    names = {name for name, _ in segments}
    has_constant_values = len(names) == len(segments)
    return replace(encoding, matches_segments_by_value=has_constant_values and not any(map(encoding.has_class, names)))


def _may_have_segments(path: Path) -> bool:
    return get_format_suffix(path) not in SUFFIXES_WITHOUT_SEGMENTS and not has_named_regions(path)


def _read_segments(path: Path) -> list[tuple[str, int]] | None:
    """Return `Scan.segments`, from the cache if possible. An unreadable file has none; fingerprinting reports it."""

    def compute_json_array() -> np.ndarray:
        try:
            segments = read_scan(path, "label").segments
        except InputError:
            segments = None
        return np.array(json.dumps(segments))

    if not _may_have_segments(path) or not path.exists():
        return None
    segments = json.loads(np.load(ensure_cached_array("segments", [path], compute_json_array)).item())
    return None if segments is None else [(name, value) for name, value in segments]
