"""The resampling of `Preprocessd`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.slide_files import lower_thresholds, write_pyramid
from tests.transforms.scans import build_image, build_volume
from wsseg.errors import InputError
from wsseg.io import Scan, read_scan
from wsseg.io.geometry import Geometry
from wsseg.io.lazy_pixels import LazyPixels
from wsseg.transforms import Preprocessd, normalize, scan_view


def make_scan(spacing):
    return Scan(Path("a.nii"), np.zeros((60, 40, 3, 1)), Geometry(np.diag([*spacing, 1.0])))


def test_preprocessd_resamples_to_spacing_instead_of_size():
    preprocessing = Preprocessd(3, size=(8, 8), spacing=2.0)
    assert preprocessing({"image": make_scan([1.0, 2.0, 9.0])})["image"].shape == (3, 3, 40, 30)


@pytest.mark.parametrize("spacing", [0.001, 1000])
def test_preprocessd_rejects_spacing_in_wrong_unit(spacing):
    with pytest.raises(InputError, match="Check the spacing"):
        Preprocessd(1, spacing=1.0).open_view(make_scan([spacing] * 3))


def test_preprocessd_rejects_slice_spacing_in_wrong_unit():
    with pytest.raises(InputError, match="slices 2000 mm apart"):
        Preprocessd(1, spacing=1.0, slice_spacing=2.0, spatial_dims=3).open_view(make_scan([1, 1, 2000]))


def test_preprocessd_resamples_volume_trilinearly():
    slices = np.random.default_rng(0).integers(256, size=(4, 10, 12), dtype=np.uint8)
    preprocessing = Preprocessd(1, spacing=1, slice_spacing=2, spatial_dims=3, normalization=[{"kind": "full_range"}])
    expected_image = F.interpolate(torch.from_numpy(slices)[None, None] / 255, (10, 20, 18), mode="trilinear")[0]
    torch.testing.assert_close(preprocessing({"image": build_volume(slices, (5, 2, 1.5))})["image"], expected_image)


@pytest.mark.parametrize("size", [(13, 17), (90, 100), (20, 100)])
def test_reading_in_bands_equals_reading_whole_slice(monkeypatch, size):
    scan = build_image(np.random.default_rng(0).integers(256, size=(61, 47, 3), dtype=np.uint8))
    preprocessing = Preprocessd(3, size, normalization=[{"kind": "full_range"}] * 3)
    expected_image = preprocessing({"image": scan})["image"]
    monkeypatch.setattr(scan_view, "MAX_READ_VALUE_COUNT", 1000)
    torch.testing.assert_close(preprocessing({"image": scan})["image"], expected_image)


@pytest.mark.parametrize("percentiles", [None, (0.5, 99.5)])
def test_downsampled_slide_is_never_decoded_at_full_resolution(tmp_path, monkeypatch, percentiles):
    lower_thresholds(monkeypatch)
    monkeypatch.setattr(normalize, "PERCENTILE_PIXEL_COUNT", 1000)
    monkeypatch.setattr(scan_view, "MAX_READ_VALUE_COUNT", 1000)
    pixels = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    scan = read_scan(write_pyramid(tmp_path / "a.ome.tif", pixels))
    assert isinstance(scan.pixels, LazyPixels)
    scan = replace(scan, pixels=replace(scan.pixels, decode=lambda *indices: pytest.fail("decoded the finest level")))
    preprocessing = Preprocessd(3, scale=0.25, percentiles=percentiles)
    image = preprocessing({"image": scan})["image"]
    np.testing.assert_allclose(image[:, 0].movedim(0, -1), pixels[::4, ::4] / 255, atol=0.02)
