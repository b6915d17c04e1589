"""Pixel-adaptive refinement, and its trial on scribbles."""

from itertools import product

import numpy as np
import pytest
import torch

from wsseg.data.labels import IGNORE
from wsseg.transforms.refinement import RefinementTrial, refine_probabilities

ROWS, COLUMNS = np.indices((48, 48))
DISTANCES = np.hypot(ROWS - 24, COLUMNS - 24)


def convert_to_probabilities(mask):
    return torch.tensor(np.stack([~mask, mask])[None]).float()


def render_disc(radius, contrast=0.4):
    image = np.random.default_rng(0).normal(contrast * (radius > DISTANCES), 0.03)
    return torch.tensor(image[None, None]).float()


def refine_by_loops(probabilities, image):
    """Return one iteration for `probabilities` (classes, H, W) and `image` (C, H, W), pixel by pixel."""
    height, width = image.shape[1:]
    offsets = [(d * y, d * x) for d in (1, 2, 4) for y in (-1, 0, 1) for x in (-1, 0, 1) if (y, x) != (0, 0)]
    neighbors, distances = {}, np.zeros((height, width, len(offsets)))
    for y, x in product(range(height), range(width)):
        neighbors[y, x] = np.clip(np.add(offsets, (y, x)), 0, (height - 1, width - 1)).T
        distances[y, x] = ((image[:, *neighbors[y, x]] - image[:, y, x, None]) ** 2).sum(0)
    refined = np.zeros_like(probabilities)
    for y, x in neighbors:
        contrast = distances[max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4].mean()
        weights = np.exp(-distances[y, x] / (0.25 * contrast))
        refined[:, y, x] = probabilities[:, *neighbors[y, x]] @ weights / weights.sum()
    return refined


@pytest.mark.parametrize("spatial_shape", [(9, 11), (2, 9, 11), (2, 3)])
def test_refinement_equals_pixelwise_formula_in_each_slice(spatial_shape):
    torch.manual_seed(0)
    probabilities = (3 * torch.randn(2, 3, *spatial_shape)).softmax(1)
    probabilities[..., 0, :3] = torch.eye(3).view(3, *[1] * (len(spatial_shape) - 2), 3)  # every class is present
    image = torch.rand(2, 2, *spatial_shape)
    refined = refine_probabilities(probabilities, image, iteration_count=1)
    for sample, *slice_index in np.ndindex(2, *spatial_shape[:-2]):
        index = (sample, slice(None), *slice_index)
        expected = refine_by_loops(probabilities[index].numpy(), image[index].numpy())
        np.testing.assert_allclose(refined[index], expected, atol=1e-3)


@pytest.mark.parametrize("predicted_radius", [11, 13])
def test_refinement_moves_border_to_edge_from_either_side(predicted_radius):
    refined = refine_probabilities(convert_to_probabilities(predicted_radius > DISTANCES), render_disc(12))
    np.testing.assert_equal(refined.argmax(1)[0].numpy(), DISTANCES < 12)


def test_refinement_keeps_small_object_with_edge():
    refined = refine_probabilities(convert_to_probabilities(DISTANCES < 2), render_disc(2))
    np.testing.assert_equal(refined.argmax(1)[0].numpy(), DISTANCES < 2)


def test_refinement_keeps_improbable_classes_and_sum_on_constant_image():
    probabilities = torch.cat([0.9 * convert_to_probabilities(DISTANCES < 12), torch.full((1, 1, 48, 48), 0.1)], 1)
    refined = refine_probabilities(probabilities, torch.zeros(1, 1, 48, 48))
    torch.testing.assert_close(refined[:, 2], probabilities[:, 2])
    torch.testing.assert_close(refined.sum(1), torch.ones(1, 48, 48))


@pytest.mark.parametrize(("contrast", "is_expected_to_pass"), [(0.4, True), (0, False)])
def test_trial_passes_only_if_class_ends_at_edge(contrast, is_expected_to_pass):
    label = np.select([DISTANCES < 4, DISTANCES > 12], [1, 0], IGNORE)
    probabilities = convert_to_probabilities(DISTANCES < 6)
    for confidence in (1, 0.1):
        trial = RefinementTrial()
        trial.add_batch(
            0.5 + confidence * (probabilities - 0.5), render_disc(6, contrast), torch.tensor(label)[None, None]
        )
        assert trial.has_passed == is_expected_to_pass
