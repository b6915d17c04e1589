"""The loss of the background prior, and the test that disables it."""

import pytest
import torch

from tests.methods.overlays import build_batch
from wsseg.losses import PartialCrossEntropyLoss
from wsseg.methods import BackgroundPriorLoss
from wsseg.methods.supervision import Supervision


def build_foreground_logits():
    """Return logits of 100 pixels, each with a log-probability of −3 for the background."""
    background_probabilities = torch.full((1, 1, 1, 100), -3.0).exp()
    return torch.cat([background_probabilities, 1 - background_probabilities], dim=1).log()


@pytest.mark.parametrize("prior_pixel_count", [10, 80])
@pytest.mark.parametrize(
    ("prior_density", "has_converged", "stage_fraction", "is_active"),
    [
        (0.3, False, 0.24, True),
        (0.3, False, 0.26, False),
        (0.2, False, 0.26, True),
        (0.3, True, 0.1, False),
        (0.2, True, 0.1, True),
    ],
)
def test_background_prior_loss_deactivates_above_quarter_of_foreground_density(
    prior_pixel_count, prior_density, has_converged, stage_fraction, is_active
):
    loss_function = BackgroundPriorLoss(weight=0.5)
    logits = build_foreground_logits()
    logits[0, :, 0, round(prior_density * prior_pixel_count) : prior_pixel_count] = torch.tensor([[0], [-100]])
    prior_mask = (torch.arange(100) < prior_pixel_count).view(1, 1, 1, 100)
    loss_function(logits, prior_mask, False, 0.0)
    loss = loss_function(logits, prior_mask, has_converged, stage_fraction)
    assert loss.item() == pytest.approx(1.5 * prior_density if is_active else 0)


@pytest.mark.parametrize(("class_index", "is_active"), [(0, True), (1, False)], ids=["wrong", "fitted"])
def test_supervision_ends_test_of_prior_when_scribble_loss_converges(class_index, is_active):
    supervision = Supervision(PartialCrossEntropyLoss())
    supervision.background_prior = BackgroundPriorLoss()
    label = torch.full((1, 1, 1, 100), class_index)
    batch = build_batch(label.float(), label, background_prior_mask=torch.arange(100).view_as(label) < 50)
    for _ in range(100):
        loss_terms = supervision("pce", build_foreground_logits(), batch, 0.0)
    assert loss_terms["remote"].item() == pytest.approx(3 if is_active else 0)
