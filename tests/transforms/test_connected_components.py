"""The connected-component filters of `Restored`."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label as label_components

from wsseg.data.labels import IGNORE
from wsseg.transforms import Restored, connected_components


@pytest.mark.parametrize("slab_pixel_count", [1, 200, 2000, 2**20])
@pytest.mark.parametrize("shape", [(1, 41, 37), (9, 24, 20), (2, 30, 30)])
@pytest.mark.parametrize("largest_component", [True, [2]])
def test_filter_matches_skimage_for_any_slab_size(monkeypatch, slab_pixel_count, shape, largest_component):
    monkeypatch.setattr(connected_components, "MAX_SLAB_PIXEL_COUNT", slab_pixel_count)
    rng = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(rng.normal(size=shape), 0.8)
    mask = np.digitize(noise, np.percentile(noise, [10, 90])).choose([1, 0, 2]).astype(np.uint8)
    scribbles = np.where(rng.random(shape) < 0.02, rng.integers(3, size=shape), IGNORE).astype(np.uint8)
    expected_mask = mask.copy()
    for class_index in [1, 2] if largest_component is True else largest_component:
        components = label_components(mask == class_index)
        kept_components = [0, np.bincount(components.ravel())[1:].argmax() + 1, *components[scribbles == class_index]]
        expected_mask[~np.isin(components, kept_components)] = 0
    assert not np.array_equal(mask, expected_mask)
    result = Restored(largest_component)({"pred": mask, "scribbles": scribbles})["pred"]
    np.testing.assert_equal(result, expected_mask)


@pytest.mark.parametrize("value", [0, 1])
def test_filter_keeps_constant_mask(value):
    assert (Restored(True)({"pred": np.full((2, 3, 4), value, np.uint8)})["pred"] == value).all()


@pytest.mark.parametrize(
    ("largest_component", "expected_values"),
    [(True, [1, 1, 1, 0, 0, 0, 0, 1, 1]), (False, [1, 1, 1, 0, 1, 1, 0, 1, 1]), (None, [1, 1, 1, 0, 1, 1, 0, 1, 1])],
)
def test_restored_keeps_scribbled_component_beside_largest(largest_component, expected_values):
    mask = np.array([[[1, 1, 1, 0, 1, 1, 0, 1, 1]]], np.uint8)
    scribbles = np.full(mask.shape, IGNORE, np.uint8)
    scribbles[0, 0, -1] = 1
    assert (
        Restored(largest_component)({"pred": mask, "scribbles": scribbles})["pred"].ravel().tolist() == expected_values
    )


@pytest.mark.parametrize("slab_pixel_count", [1, 200, 2000, 2**20])
def test_confidence_filter_matches_ndimage_for_any_slab_size(monkeypatch, slab_pixel_count):
    monkeypatch.setattr(connected_components, "MAX_SLAB_PIXEL_COUNT", slab_pixel_count)
    rng = np.random.default_rng(0)
    mask = (rng.random((9, 24, 20)) < 0.04).astype(np.uint8)
    mask[2:8, 5:15, 5:15] = 1
    confidence = rng.integers(128, 240, mask.shape, np.uint8)
    components, component_count = ndimage.label(mask, np.ones((3, 3, 3)))
    peaks = np.array(ndimage.maximum(confidence, components, range(component_count + 1)))
    expected_mask = mask * (peaks >= 0.9 * peaks[components[4, 10, 10]])[components]
    assert 1 < ndimage.label(expected_mask, np.ones((3, 3, 3)))[1] < component_count
    np.testing.assert_equal(Restored(None, 0.9)({"pred": mask, "confidence": confidence})["pred"], expected_mask)


@pytest.mark.parametrize(
    ("largest_component", "slice_count", "main_length", "is_removed"),
    [(None, 2, 6, True), (False, 2, 6, False), (None, 1, 6, False), (None, 2, 2, False)],
    ids=["volume", "disabled", "2d-image", "no-dominant-component"],
)
def test_confidence_filter_applies_only_to_volume_with_dominant_component(
    largest_component, slice_count, main_length, is_removed
):
    confidence = np.tile(np.uint8([*[250] * main_length, 0, 245, 0, 245, 0, 150]), (slice_count, 1, 1))
    data = {"pred": (confidence > 0).astype(np.uint8), "confidence": confidence}
    assert Restored(largest_component, 0.95)(data)["pred"][0, 0, -5:].tolist() == [1, 0, 1, 0, not is_removed]
