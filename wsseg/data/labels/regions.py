"""Regions that are named after their class, and the rule by which overlapping ones become a label map."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.io.blocks import split_axis

TILE_LENGTH = 512

type Window = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Region:
    """The pixels of one shape or one binary mask.

    Attributes:
        tiles: the window in the label map (S, H, W), and the boolean mask, of each tile that has any of the pixels.
            The bounding box of a line across a slide would be as large as the slide.
    """

    class_name: str
    tiles: list[tuple[Window, np.ndarray]]

    @classmethod
    def from_masks(cls, class_name: str, masks: Iterable[tuple[Window, np.ndarray]]) -> Self:
        """Return the region of `masks`, which are (window, boolean mask) pairs whose windows do not overlap."""
        tiles: list[tuple[Window, np.ndarray]] = []
        for (slices, rows, columns), mask in masks:
            for tile_rows, tile_columns in product(*(split_axis(length, TILE_LENGTH) for length in mask.shape[1:])):
                tile = mask[:, tile_rows, tile_columns]
                if tile.any():
                    window = (slices, _shift_span(tile_rows, rows.start), _shift_span(tile_columns, columns.start))
                    tiles.append((window, np.broadcast_to(True, tile.shape) if tile.all() else tile.copy()))
        return cls(class_name, tiles)

    def count_pixels(self) -> int:
        """Return the number of pixels in the region."""
        return sum(int(np.count_nonzero(mask)) for _, mask in self.tiles)


def merge_regions(
    regions: Iterable[Region], name_to_label: dict[str, int], spatial_shape: tuple[int, ...], is_dense: bool
) -> np.ndarray:
    """Return the label map of `regions`. Where they overlap, the smaller takes priority, so an inner region is kept.

    Args:
        is_dense: if true, pixels in no region are `BACKGROUND`. If false, they are `IGNORE`, and so is the
            intersection of scribbles of different classes that cross.
    """
    labels = np.full(spatial_shape, BACKGROUND if is_dense else IGNORE, np.uint8)
    coverage_mask = np.zeros(spatial_shape, bool)
    for region in sorted(regions, key=Region.count_pixels, reverse=True):
        label = np.uint8(name_to_label[region.class_name])
        has_priority = is_dense or all(coverage_mask[window][mask].all() for window, mask in region.tiles)
        for window, mask in region.tiles:
            if has_priority:
                labels[window][mask] = label
            else:
                has_conflict = coverage_mask[window][mask] & (labels[window][mask] != label)
                labels[window][mask] = np.where(has_conflict, IGNORE, label)
                coverage_mask[window] |= mask
    return labels


def _shift_span(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)
