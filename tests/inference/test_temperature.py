"""Temperature scaling, and choosing the temperature."""

import numpy as np
import pytest
import torch

from wsseg.evaluation.calibration import compute_calibration_error
from wsseg.inference.temperature import apply_temperature, choose_temperature, compute_border_slopes

POSITIONS = torch.arange(-4.5, 5)


def build_border_probabilities(slope):
    """Return (2, 1, 10) with a border in the middle of the row."""
    return torch.stack([0 * POSITIONS, slope * POSITIONS]).softmax(0)[:, None]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_border_slopes_equal_gradient_of_logits(is_transposed):
    probabilities = build_border_probabilities(2.5).expand(2, 3, -1)[None]
    slopes = compute_border_slopes(probabilities.mT if is_transposed else probabilities)
    assert slopes.tolist() == pytest.approx([2.5] * 3)


def test_temperature_is_one_without_borders():
    assert choose_temperature(compute_border_slopes(torch.tensor([0.9, 0.1]).view(1, 2, 1, 1).expand(1, 2, 4, 4))) == 1


@pytest.mark.parametrize("slope", [2, 4])
def test_temperature_halves_calibration_error_of_displaced_border(slope):
    true_borders = np.random.default_rng(0).normal(scale=1.5, size=(5000, 1))
    is_correct = (POSITIONS.numpy() > true_borders) == (POSITIONS.numpy() > 0)
    probabilities = build_border_probabilities(slope)
    temperature = choose_temperature(compute_border_slopes(probabilities[None]))
    error, calibrated_error = (
        compute_calibration_error(values.amax(0).expand(5000, -1).numpy().ravel(), is_correct.ravel())
        for values in (probabilities, apply_temperature(probabilities, temperature))
    )
    assert calibrated_error < error / 2


def test_temperature_keeps_class_order_and_certain_pixels():
    probabilities = (3 * torch.randn(4, 1000)).softmax(0)
    probabilities[:, 0] = torch.tensor([1 - 1e-6, 1e-6, 0, 0])
    calibrated_probabilities = apply_temperature(probabilities, 3)
    assert torch.equal(calibrated_probabilities[:, 1:].argsort(0), probabilities[:, 1:].argsort(0))
    torch.testing.assert_close(calibrated_probabilities.sum(0), torch.ones(1000))
    assert calibrated_probabilities[0, 0] > 0.9999
