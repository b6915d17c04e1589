"""Reducing probabilities to a mask, maps and the case uncertainty."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from wsseg.errors import InputError
from wsseg.inference import entropy
from wsseg.inference.prediction import SoftDiceStatistics, TileReducer
from wsseg.transforms.tiles import split_into_tiles


def compute_case_uncertainty(probabilities):
    statistics = SoftDiceStatistics(len(probabilities))
    statistics.add_probabilities(probabilities)
    return statistics.compute_expected_dice_loss()


def reduce_probabilities(probabilities, shape, map_names=()):
    reducer = TileReducer(shape, len(probabilities), map_names)
    grid_shape = probabilities.shape[1:]
    reducer.add_tile(probabilities, *split_into_tiles(shape, grid_shape, grid_shape, (0, 0, 0)))
    return reducer


def test_case_uncertainty_equals_expected_dice_loss():
    pixel_probabilities = torch.tensor([[0.1, 0.9, 0.0], [0.3, 0.6, 0.1], [0.6, 0.2, 0.2]])
    predicted_class_loss = 1 - 2 * (0.9 + 0.6) / (2 + 1.7)
    absent_class_loss = 0.2  # its maximum probability
    expected_uncertainty = (predicted_class_loss + absent_class_loss) / 2
    assert compute_case_uncertainty(pixel_probabilities.T[:, None, None]) == pytest.approx(expected_uncertainty)


@pytest.mark.parametrize("shape", [(24, 500, 500), (1, 2000, 3000)])
def test_case_uncertainty_is_accurate_for_six_million_voxels_of_one_class(shape):
    foreground_probability = torch.full(shape, 0.97)
    probabilities = torch.stack([1 - foreground_probability, foreground_probability])
    assert compute_case_uncertainty(probabilities) == pytest.approx(1 - 2 * 0.97 / 1.97, abs=1e-6)


@pytest.mark.parametrize("class_count", [3, 255])
def test_reducer_matches_interpolated_probabilities(class_count, device):
    logits = 3 * torch.randn(1, class_count, 3, 7, 9)
    logits[:, 1] -= 20  # a class that is never a candidate
    probabilities = logits.softmax(1)
    shape = (5, 16, 21)
    reducer = reduce_probabilities(probabilities[0].to(device), shape, ["confidence", "uncertainty", 2])
    expected_probabilities = F.interpolate(probabilities, shape, mode="trilinear")[0]
    expected_uncertainty = F.interpolate(entropy(probabilities)[None], shape, mode="trilinear")[0, 0]
    np.testing.assert_equal(reducer.mask, expected_probabilities.argmax(0).numpy())
    np.testing.assert_allclose(reducer.maps["confidence"], expected_probabilities.amax(0), atol=1e-5)
    np.testing.assert_allclose(reducer.maps["uncertainty"], expected_uncertainty, atol=1e-5)
    np.testing.assert_allclose(reducer.maps[2], expected_probabilities[2], atol=1e-5)


def test_reducer_resolves_tie_to_first_class():
    assert (reduce_probabilities(torch.full((4, 1, 2, 2), 0.25), (1, 2, 2)).mask == 0).all()


def test_reducer_refuses_nan():
    probabilities = torch.full((2, 1, 2, 2), 0.5)
    probabilities[:, 0, 0, 0] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        reduce_probabilities(probabilities, (1, 2, 2))
