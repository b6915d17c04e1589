"""The intensity normalization of `Preprocessd`."""

import numpy as np
import pytest
import torch

from tests.transforms.scans import build_image, build_volume
from wsseg.transforms import Preprocessd

HOUNSFIELD = {"kind": "hounsfield", "lower": -100, "upper": 200}
PERCENTILES = {"kind": "percentiles", "lower": 0.5, "upper": 99.5, "ignores_padding": True}
TISSUE = np.random.default_rng(0).integers(0, 200, (4, 40, 40)).astype(np.int16)


def normalize_volume(slices, *normalizations):
    return Preprocessd(len(normalizations), normalization=normalizations)({"image": build_volume(slices)})["image"]


@pytest.mark.parametrize("surrounding_value", [-3024, -2000, -1000, 3000, 30000])
def test_hounsfield_units_give_same_input_beside_padding_air_or_metal(surrounding_value):
    slices = np.pad(TISSUE, [(0, 0), (0, 0), (0, 30)], constant_values=surrounding_value)
    image = normalize_volume(slices, HOUNSFIELD)[0]
    np.testing.assert_allclose(image[..., :40], (TISSUE + 100) / 300, atol=1e-6)
    assert torch.equal(image, normalize_volume(np.maximum(slices, -1000), HOUNSFIELD)[0])


def test_percentiles_ignore_padding():
    slices = np.pad(TISSUE, [(0, 0), (0, 0), (0, 30)], constant_values=-2000)
    assert torch.equal(normalize_volume(slices, PERCENTILES)[..., :40], normalize_volume(TISSUE, PERCENTILES))


def test_percentiles_are_invariant_to_scale_of_each_channel():
    image = normalize_volume(np.stack([TISSUE, TISSUE * 100.0], axis=-1), PERCENTILES, PERCENTILES)
    torch.testing.assert_close(image[0], image[1])
    assert np.percentile(image, [0.5, 99.5]) == pytest.approx([0, 1], abs=0.01)


def test_hot_lesion_keeps_its_contrast():
    slices = TISSUE.copy()
    slices[0, 0, :3] = [400, 1000, 3000]
    lesion = normalize_volume(slices, PERCENTILES)[0, 0, 0, :3].numpy()
    assert (np.diff(lesion, prepend=1) > 0.4).all()


@pytest.mark.parametrize("normalization", [PERCENTILES, {"kind": "full_range"}])
def test_constant_scan_is_zero(normalization):
    assert (normalize_volume(np.full((2, 8, 8), 7.0), normalization) == 0).all()


def test_full_range_of_rgb_is_kept_in_gray():
    pixels = np.random.default_rng(0).integers(50, 100, (8, 8, 3), dtype=np.uint8)
    image = Preprocessd(1, normalization=[{"kind": "full_range"}] * 3)({"image": build_image(pixels)})["image"]
    np.testing.assert_allclose(image[0, 0], pixels @ [0.299, 0.587, 0.114] / 255, atol=1e-6)
