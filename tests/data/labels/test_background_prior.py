"""The pixels that the background prior marks."""

import numpy as np
import pytest

from wsseg.data.labels import BACKGROUND, IGNORE
from wsseg.data.labels.background_prior import compute_background_prior_mask, exclude_similar_regions


def test_prior_marks_beyond_background_scribbles_only_on_slices_with_foreground_and_background():
    labels = np.full((4, 1, 12), IGNORE, np.uint8)
    labels[[0, 1], 0, 4] = BACKGROUND
    labels[[0, 2], 0, 0] = 1
    assert np.flatnonzero(compute_background_prior_mask(labels)).tolist() == [7, 8, 9, 10, 11]


def test_prior_scales_90th_percentile_of_background_distances():
    labels = np.full((1, 1, 20), IGNORE, np.uint8)
    labels[0, 0, 0] = 1
    labels[0, 0, 1:11] = BACKGROUND  # distances 1 to 10: the threshold is 1.5 * 9.1
    assert np.flatnonzero(compute_background_prior_mask(labels)).tolist() == list(range(14, 20))


def test_prior_marks_only_pixels_outside_enclosing_loop():
    radius = np.hypot(*np.mgrid[-50:50, -50:50])
    labels = np.select([radius < 3, np.abs(radius - 20) < 1], [1, BACKGROUND], IGNORE).astype(np.uint8)
    prior_mask = compute_background_prior_mask(labels[None])[0]
    assert radius[prior_mask].min() > 22
    assert prior_mask[radius > 32].all()


def test_prior_excludes_pixels_within_object_length():
    labels = np.full((1, 1, 12), IGNORE, np.uint8)
    labels[0, 0, [0, 2]] = 1, BACKGROUND
    assert np.flatnonzero(compute_background_prior_mask(labels, object_length=9)).tolist() == [10, 11]


@pytest.mark.parametrize(("similar_radius", "is_excluded"), [(5, True), (40, False)], ids=["object", "tissue"])
def test_prior_excludes_unscribbled_region_only_if_intensity_identifies_objects(similar_radius, is_excluded):
    rows, columns = np.indices((1, 128, 128))[1:]
    scribbled_distances = np.hypot(rows - 30, columns - 30)
    is_unscribbled = np.hypot(rows - 95, columns - 95) < similar_radius
    labels = np.select([scribbled_distances < 5, np.abs(scribbled_distances - 16) < 1], [1, BACKGROUND], IGNORE)
    image = np.random.default_rng(0).normal((scribbled_distances < 12) | is_unscribbled, 0.2)
    prior_mask = compute_background_prior_mask(labels.astype(np.uint8))
    reduced_mask = exclude_similar_regions(prior_mask, labels.astype(np.uint8), image[..., None])
    assert set(reduced_mask[is_unscribbled]) == {not is_excluded}
    assert reduced_mask.sum() > 0.95 * prior_mask.sum()
