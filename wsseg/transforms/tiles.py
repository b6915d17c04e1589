"""Overlapping tiles of a scan, so that memory does not grow with its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from wsseg.io.blocks import Region

TILE_ALIGNMENT = 32  # the networks' total stride; a tile that starts at a multiple has the features of the whole scan


@dataclass(frozen=True)
class Tile:
    """A part of a scan that is resized and predicted by itself.

    Attributes:
        core: the pixels that this tile is responsible for. The cores of a scan's tiles partition it.
        region: `core` with a margin of context.
        grid_shape: (S, H, W) of `region` on the network's grid.
    """

    core: Region
    region: Region
    grid_shape: tuple[int, ...]

    @property
    def region_shape(self) -> tuple[int, ...]:
        """(S, H, W) of `region` on the scan's grid."""
        return tuple(span.stop - span.start for span in self.region)

    def locate_core(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """Return the index of `core` in an array that covers `region` with `shape`."""
        zooms = np.divide(shape, self.region_shape)
        return tuple(
            slice(round((core.start - region.start) * zoom), round((core.stop - region.start) * zoom))
            for core, region, zoom in zip(self.core, self.region, zooms, strict=True)
        )

    def split_slices(self, neighbor_count: int) -> list[Tile]:
        """Return a tile for each slice of `core`, with up to `neighbor_count` slices of `region` on each side."""
        tiles = []
        for index in range(self.core[0].start, self.core[0].stop):
            start = max(index - neighbor_count, self.region[0].start)
            stop = min(index + neighbor_count + 1, self.region[0].stop)
            core = (slice(index, index + 1), *self.core[1:])
            tiles.append(Tile(core, (slice(start, stop), *self.region[1:]), (stop - start, *self.grid_shape[1:])))
        return tiles


def choose_tile_strides(grid_shape: Sequence[int], margins: Sequence[int], max_pixel_count: int) -> list[int]:
    """Return the distance between tiles along each axis, so that a tile with `margins` fits `max_pixel_count`.

    Each stride is a multiple of `TILE_ALIGNMENT`, and no axis is split below its margin, whatever the limit.
    """
    overlaps = 2 * np.array(margins)
    inner_lengths = np.maximum(grid_shape - overlaps, 1)
    min_strides = _align_lengths(np.maximum(margins, 1))
    tile_counts = np.ones(len(grid_shape), int)
    while True:
        strides = _align_lengths(inner_lengths / tile_counts)
        is_splittable = strides > min_strides
        if np.minimum(strides + overlaps, grid_shape).prod() <= max_pixel_count or not is_splittable.any():
            return strides.tolist()
        tile_counts[np.argmax(is_splittable * strides / np.maximum(margins, 1))] += 1


def split_into_tiles(
    scan_shape: Sequence[int], grid_shape: Sequence[int], strides: Sequence[int], margins: Sequence[int]
) -> list[Tile]:
    """Return the tiles of a scan in raster order. All but `scan_shape` are (S, H, W) on the network's grid."""
    spans = [_split_axis(*lengths) for lengths in zip(scan_shape, grid_shape, strides, margins, strict=True)]
    return [Tile(*zip(*tile_spans, strict=True)) for tile_spans in product(*spans)]  # type: ignore[arg-type]


def _align_lengths(lengths: np.ndarray) -> np.ndarray:
    return np.ceil(lengths / TILE_ALIGNMENT).astype(int) * TILE_ALIGNMENT


def _split_axis(scan_length: int, grid_length: int, stride: int, margin: int) -> list[tuple[slice, slice, int]]:
    """Return the core, the region and the length on the network's grid of each tile along one axis."""

    def locate_in_scan(start: int, stop: int) -> slice:
        return slice(round(start * scan_length / grid_length), round(stop * scan_length / grid_length))

    spans = []
    for start in range(0, max(grid_length - 2 * margin, 1), stride):
        stop = min(start + stride + 2 * margin, grid_length)
        core = locate_in_scan(start + margin if start else 0, stop - margin if stop < grid_length else stop)
        if core.start < core.stop:  # a core may be shorter than one pixel of the scan
            spans.append((core, locate_in_scan(start, stop), stop - start))
    return spans
