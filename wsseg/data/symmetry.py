"""Whether the scribbles' positions allow an image to be flipped.

Where a class always lies on one side of the image or of another class, its side may be all that tells it from a
look-alike, such as the left kidney from the right. A flip would then give both the same label.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TypedDict

import numpy as np

from wsseg.data.labels.statistics import is_foreground
from wsseg.io.blocks import iterate_blocks

MIN_CASE_FRACTION = 0.8  # of the cases that must agree on a side


class ClassPosition(TypedDict):
    """The mean and the standard deviation of one class's labeled pixels along (H, W), as fractions of H and W."""

    class_index: int
    mean: list[float]
    std: list[float]


def compute_class_positions(labels: np.ndarray) -> list[ClassPosition]:
    """Return the position of each foreground class in `labels` (S, H, W)."""
    moments = np.zeros((3, 2, 256))  # (power, axis, class index)
    for block in iterate_blocks(labels.shape):
        mask = is_foreground(labels[block])
        class_indices = labels[block][mask]
        for axis, indices in enumerate(np.unravel_index(np.flatnonzero(mask), mask.shape)[1:]):
            positions = (indices + block[axis + 1].start + 0.5) / labels.shape[axis + 1]
            for power in range(3):
                moments[power, axis] += np.bincount(class_indices, positions**power, minlength=256)
    class_positions: list[ClassPosition] = []
    for class_index in np.flatnonzero(moments[0, 0]).tolist():
        mean, mean_square = moments[1:, :, class_index] / moments[0, :, class_index]
        std = np.sqrt(np.maximum(mean_square - mean**2, 0))
        class_positions.append(
            {"class_index": class_index, "mean": mean.round(6).tolist(), "std": std.round(6).tolist()}
        )
    return class_positions


def find_one_sided_classes(cases: Sequence[Sequence[ClassPosition]], axis: int) -> tuple[int, ...]:
    """Return two classes that keep their order along `axis`, or one that keeps to a side of the image, or nothing."""
    center: ClassPosition = {"class_index": 0, "mean": [0.5, 0.5], "std": [0, 0]}
    sides: dict[tuple[int, ...], list[int]] = {}
    for class_positions in cases:
        for first, second in combinations([center, *class_positions], 2):
            offset = second["mean"][axis] - first["mean"][axis]
            is_apart = abs(offset) > max(first["std"][axis], second["std"][axis])
            class_indices = tuple(position["class_index"] for position in (first, second) if position is not center)
            sides.setdefault(class_indices, []).append(int(np.sign(offset)) if is_apart else 0)
    is_one_sided = {
        class_indices: max(signs.count(-1), signs.count(1)) >= MIN_CASE_FRACTION * len(signs)
        for class_indices, signs in sides.items()
    }
    return next(
        (class_indices for class_indices in sorted(sides, key=len, reverse=True) if is_one_sided[class_indices]), ()
    )
