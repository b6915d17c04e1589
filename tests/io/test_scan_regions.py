"""Regions and overviews of scans that are in memory."""

from pathlib import Path

import numpy as np
import pytest

from wsseg.io import Scan
from wsseg.io.geometry import Geometry

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 30, 4), np.uint8)
PALETTE = np.random.default_rng(1).integers(0, 256, (256, 4), np.uint8)


@pytest.mark.parametrize(
    ("scan", "expected_channels"),
    [
        (Scan(Path("a"), PIXELS), PIXELS),
        (Scan(Path("a"), PIXELS, has_alpha=True), PIXELS[..., :3]),
        (Scan(Path("a"), PIXELS[..., :1], palette=PALETTE), PALETTE[PIXELS[..., 0], :3]),
        (Scan(Path("a"), PIXELS, Geometry(np.eye(4))), PIXELS.transpose(2, 1, 0, 3)[:, ::-1, ::-1]),
    ],
)
def test_read_region_returns_channels_in_slice_order(scan, expected_channels):
    region = np.s_[2:5, 3:17, 1:9]
    assert np.array_equal(scan.read_region(region), expected_channels[region])
    assert scan.channel_count == expected_channels.shape[-1]


def test_read_overview_subsamples_rows_and_columns():
    scan = Scan(Path("a"), PIXELS)
    assert np.array_equal(scan.read_overview(12 * 20 * 30), PIXELS)
    assert np.array_equal(scan.read_overview(12 * 20 * 30 // 4), PIXELS[:, ::2, ::2])
