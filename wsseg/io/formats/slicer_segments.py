"""The segments of a 3D Slicer segmentation (`.seg.nrrd`), which may overlap in several layers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsseg.errors import InputError

MODEL_SEGMENT_SUFFIX = " (model)"  # marks a segment as a predicted mask, which is never read as a label
MAX_SEGMENT_COUNT = 250
SEGMENT_NAME_KEY = re.compile(r"Segment(\d+)_Name")
SEGMENTATION_KEY_PREFIXES = ("Segment0_Name", "Segmentation_")


class Segment(NamedTuple):
    """The voxels of the channel `layer` that hold `value`."""

    name: str
    layer: int
    value: int


def parse_segments(path: Path, metadata: Mapping[str, str]) -> list[Segment] | None:
    """Return the segments in the header `metadata`, without a model's, or None if `path` is not a segmentation."""
    if not any(key.startswith(SEGMENTATION_KEY_PREFIXES) for key in metadata):
        return None
    indices = sorted(int(match[1]) for match in map(SEGMENT_NAME_KEY.fullmatch, metadata) if match)
    if len(indices) > MAX_SEGMENT_COUNT:
        raise InputError(
            f"{path} has {len(indices)} segments, which exceeds the limit of {MAX_SEGMENT_COUNT}. "
            "Merge the segments of each class."
        )
    segments = [
        Segment(
            metadata[f"Segment{index}_Name"],
            # Before Slicer 4.11, each segment had a separate layer, and neither `Layer` nor `LabelValue` existed.
            int(metadata.get(f"Segment{index}_Layer", index)),
            int(metadata.get(f"Segment{index}_LabelValue", 1)),
        )
        for index in indices
    ]
    return [segment for segment in segments if not segment.name.endswith(MODEL_SEGMENT_SUFFIX)]


def flatten_segments(layers: np.ndarray, segments: Sequence[Segment], is_dense: bool) -> np.ndarray:
    """Return the 1-based index in `segments` of each voxel of `layers` (X, Y, Z, L), as (X, Y, Z, 1), or 0 for none.

    Args:
        is_dense: a voxel in several segments belongs to the smallest, so an inner segment takes priority over the one
            around it. Otherwise, as for scribbles, the segments contradict each other and the voxel is 0.
    """

    def compute_mask(segment: Segment) -> np.ndarray:
        return layers[..., segment.layer] == segment.value

    voxel_counts = [np.count_nonzero(compute_mask(segment)) for segment in segments]
    segment_numbers = np.zeros_like(layers[..., 0], np.uint8)
    overlap_mask = np.zeros_like(segment_numbers, bool)
    for index in sorted(range(len(segments)), key=voxel_counts.__getitem__, reverse=True):
        segment_mask = compute_mask(segments[index])
        overlap_mask |= segment_mask & (segment_numbers > 0)
        segment_numbers[segment_mask] = index + 1
    if not is_dense:
        segment_numbers[overlap_mask] = 0
    return segment_numbers[..., None]


def format_segment_metadata(segment_numbers: np.ndarray, names: Sequence[str]) -> dict[str, str]:
    """Return the header fields of a segmentation with one layer, in which the value `n` is `names[n - 1]`."""
    metadata: dict[str, str] = {}
    for index, value in enumerate(np.unique(segment_numbers[segment_numbers > 0])):
        fields = {"ID": value, "Name": names[value - 1], "Layer": 0, "LabelValue": value}
        metadata |= {f"Segment{index}_{key}": str(field) for key, field in fields.items()}
    return metadata
