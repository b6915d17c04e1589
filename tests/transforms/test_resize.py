"""Resizing labels and continuous maps."""

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.draw import line
from torch.nn import functional as F

from tests.transforms.components import count_connected_components
from wsseg.data.labels import IGNORE
from wsseg.transforms import resize
from wsseg.transforms.resize import iterate_restored_bands, resize_labels, resize_maps
from wsseg.transforms.tiles import split_into_tiles


@pytest.mark.parametrize("seed", range(20))
def test_resize_labels_keeps_thin_scribble_connected_and_adds_no_values(seed):
    rng = np.random.default_rng(seed)
    labels = np.full((1, 61, 83), IGNORE, np.uint8)
    labels[0][line(*rng.integers(61, size=4))] = 2
    resized_labels = resize_labels(labels, (1, *rng.integers(8, 130, 2)))[0]
    assert set(np.unique(resized_labels)) == {2, IGNORE}
    assert count_connected_components(resized_labels == 2) == 1


def test_resize_labels_matches_nearest_neighbor_for_dense_mask():
    mask = torch.randint(4, (1, 1, 31, 47), dtype=torch.uint8)
    expected_mask = F.interpolate(mask, (20, 64), mode="nearest-exact")
    assert np.array_equal(resize_labels(mask[0].numpy(), (1, 20, 64)), expected_mask[0])


@pytest.mark.parametrize(("height", "width"), [(7, 11), (50, 70), (7, 70)])
def test_resize_maps_matches_pillow_bilinear_filter(height, width):
    values = torch.rand(20, 30)
    expected_values = Image.fromarray(values.numpy()).resize((width, height), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize_maps(values[None, None], (height, width))[0, 0], expected_values, atol=1e-5)


@pytest.mark.parametrize("band_value_count", [1, 500, 2**22])
@pytest.mark.parametrize("shape", [(4, 20, 30), (9, 47, 71), (3, 47, 11), (4, 7, 11), (1, 7, 70)])
def test_restored_bands_equal_interpolation_of_whole_maps(monkeypatch, band_value_count, shape):
    monkeypatch.setattr(resize, "MAX_BAND_VALUE_COUNT", band_value_count)
    maps = torch.rand(3, 4, 20, 30)
    restored_maps = torch.full((3, *shape), torch.nan)
    for region, band in iterate_restored_bands(maps, *split_into_tiles(shape, maps.shape[1:], (99,) * 3, (0,) * 3)):
        restored_maps[:, *region] = band
    slices = F.interpolate(maps[None], (shape[0], 20, 30), mode="trilinear")[0]
    expected_maps = F.interpolate(slices, shape[1:], mode="bilinear", antialias=True)
    torch.testing.assert_close(restored_maps, expected_maps)
