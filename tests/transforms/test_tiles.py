"""Splitting a scan into tiles."""

import math

import numpy as np
import pytest

from wsseg.transforms.tiles import TILE_ALIGNMENT, choose_tile_strides, split_into_tiles


@pytest.mark.parametrize("seed", range(30))
def test_cores_partition_scan_and_lie_in_their_regions(seed):
    rng = np.random.default_rng(seed)
    scan_shape = rng.integers(1, 40, 3).tolist()
    grid_shape = rng.integers(1, 60, 3).tolist()
    tiles = split_into_tiles(scan_shape, grid_shape, rng.integers(3, 30, 3).tolist(), rng.integers(0, 9, 3).tolist())
    coverage = np.zeros(scan_shape, int)
    indices = np.arange(coverage.size).reshape(scan_shape)
    for tile in tiles:
        coverage[tile.core] += 1
        assert indices[tile.core].size
        np.testing.assert_equal(indices[tile.region][tile.locate_core(tile.region_shape)], indices[tile.core])
    assert (coverage == 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_tiles_are_aligned_fit_limit_and_keep_margins(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 700, 3).tolist()
    margins = rng.integers(0, 25, 3).tolist()
    max_pixel_count = 2**21
    for tile in split_into_tiles(shape, shape, choose_tile_strides(shape, margins, max_pixel_count), margins):
        assert math.prod(tile.grid_shape) <= max_pixel_count
        for core, region, length, margin in zip(tile.core, tile.region, shape, margins, strict=True):
            assert region.start % TILE_ALIGNMENT == 0
            assert (region.start, region.stop) == (max(core.start - margin, 0), min(core.stop + margin, length))


def test_scan_within_limit_is_one_tile():
    shape = (9, 333, 257)
    margins = (2, 96, 96)
    (tile,) = split_into_tiles(shape, shape, choose_tile_strides(shape, margins, math.prod(shape)), margins)
    assert tile.region_shape == shape


def test_unreachable_limit_leaves_strides_of_margin_length():
    assert choose_tile_strides((1000, 1000), (64, 0), max_pixel_count=1) == [64, TILE_ALIGNMENT]
