"""Choosing where a training patch lies."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from wsseg.data.labels import IGNORE
from wsseg.data.labels.statistics import is_foreground
from wsseg.engine.dataset import PatchDataset, TileSlice
from wsseg.transforms import Sample

# The fractions of the patches around a foreground label, and around a pixel of the background prior. The others are
# around any label.
FOREGROUND_FRACTION = 0.5
BACKGROUND_PRIOR_FRACTION = 0.25


class AnchorKind(IntEnum):
    """The kinds of pixel that a patch may be placed around."""

    LABELED = 0
    FOREGROUND = 1
    BACKGROUND_PRIOR = 2


class PatchSampler:
    """Reads a patch around a label of an item, with a margin within its slices for the augmentation.

    A patch stays inside its tile, or is centered on one that is smaller.

    Args:
        patch_size: (H, W) or (S, H, W).
        margin: in pixels. It is reduced where a typical slice has nothing beyond the patch.
    """

    def __init__(self, dataset: PatchDataset, patch_size: Sequence[int], margin: int) -> None:
        self._dataset = dataset
        self._patch_shape = [1, *patch_size][-3:]
        self.margins: list[int] = [0, *np.clip(dataset.median_slice_shape - self._patch_shape[1:], 0, margin).tolist()]
        self._region_shape = (self._patch_shape + 2 * np.array(self.margins)).tolist()
        self._cumulative_row_counts: dict[TileSlice, np.ndarray] = {}  # (kinds, H)

    def sample_region(self, item_index: int, rng: np.random.Generator) -> Sample:
        """Return a patch of the dataset's item `item_index`, with `margins` around it."""
        item = self._dataset.items[item_index]
        tile = self._dataset.open_tile(item.path)
        anchor = (item.slice_index, *self._sample_anchor(item, tile[item.slice_index], rng))
        corner = [
            _sample_patch_start(position, patch_length, tile_length, rng) - margin
            for position, patch_length, tile_length, margin in zip(
                anchor, self._patch_shape, tile.shape, self.margins, strict=True
            )
        ]
        return self._dataset.read_sample(item, corner, self._region_shape)

    def _sample_anchor(self, item: TileSlice, tile_slice: np.ndarray, rng: np.random.Generator) -> tuple[int, int]:
        """Return the row and the column of a pixel, which is uniform among those of one `AnchorKind`."""
        if not item.class_indices:
            return divmod(int(rng.integers(tile_slice.size)), tile_slice.shape[1])
        if item not in self._cumulative_row_counts:
            row_counts = [_select_pixels(tile_slice, kind).sum(1) for kind in AnchorKind]
            self._cumulative_row_counts[item] = np.cumsum(row_counts, axis=1, dtype=np.int32)
        counts = self._cumulative_row_counts[item]
        random_value = rng.random()
        kind = AnchorKind.LABELED
        if random_value < FOREGROUND_FRACTION and counts[AnchorKind.FOREGROUND, -1]:
            kind = AnchorKind.FOREGROUND
        elif random_value >= 1 - BACKGROUND_PRIOR_FRACTION and counts[AnchorKind.BACKGROUND_PRIOR, -1]:
            kind = AnchorKind.BACKGROUND_PRIOR
        pixel_index = rng.integers(counts[kind, -1])
        row = int(counts[kind].searchsorted(pixel_index, side="right"))
        columns = np.flatnonzero(_select_pixels(tile_slice[row], kind))
        return row, int(columns[pixel_index - counts[kind, row]])  # negative, from the end of the row


def _sample_patch_start(position: int, patch_length: int, tile_length: int, rng: np.random.Generator) -> int:
    """Return, along one axis, the start of a patch that has `position` in its middle half if the tile allows it."""
    max_start = tile_length - patch_length
    if max_start <= 0:
        return max_start // 2
    offset = int(rng.integers(patch_length // 4, patch_length * 3 // 4 + 1))
    return min(max(position - offset, 0), max_start)


def _select_pixels(pixels: np.ndarray, kind: AnchorKind) -> np.ndarray:
    """Return where `pixels`, a part of a cached tile, are of `kind`."""
    if kind is AnchorKind.BACKGROUND_PRIOR:
        return pixels["is_background_prior"]
    return is_foreground(pixels["label"]) if kind is AnchorKind.FOREGROUND else pixels["label"] != IGNORE
