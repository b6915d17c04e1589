import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label
from skimage.morphology import skeletonize

from tests.generate import make_scene
from wsseg.data.labels import IGNORE
from wsseg.data.labels.simulation import simulate_scribbles


def create_random_mask(seed):
    """Return a mask (1, H, W) with four smooth classes, a single-pixel class and an unlabeled row."""
    noise = np.random.default_rng(seed).normal(size=(4, 1, 90 + 60 * seed, 130))
    sigma = 4 + 8 * seed
    mask = ndimage.gaussian_filter(noise, (0, 0, sigma, sigma)).argmax(0).astype(np.uint8)
    mask[0, 5, 5] = 7
    mask[0, -1] = IGNORE
    return mask


@pytest.mark.parametrize("style", ["skeleton", "human"])
@pytest.mark.parametrize("seed", range(6))
def test_simulate_scribbles_labels_every_component_sparsely_and_reproducibly(style, seed):
    mask = create_random_mask(seed)
    scribbles = simulate_scribbles(mask, style, "a")
    labeled_mask = scribbles != IGNORE
    component_labels = label(mask[0], background=IGNORE)
    assert np.array_equal(scribbles[labeled_mask], mask[labeled_mask])
    assert set(component_labels[labeled_mask[0]]) == set(range(1, component_labels.max() + 1))
    assert labeled_mask.mean() < 0.2
    assert np.array_equal(scribbles, simulate_scribbles(mask, style, "a"))
    is_seed_independent = np.array_equal(scribbles, simulate_scribbles(mask, style, "b"))
    assert is_seed_independent == (style == "skeleton")


def test_skeleton_style_matches_skimage_skeleton_of_each_class():
    _, mask, _ = make_scene()
    scribbles = simulate_scribbles(mask[None], "skeleton", "")[0]
    for class_index in range(3):
        assert np.array_equal(scribbles == class_index, skeletonize(mask == class_index))
