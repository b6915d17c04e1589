"""The loss that treats pixels far from the scribbles as background, and the test that disables it."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from wsseg.data.labels import BACKGROUND
from wsseg.hardware import convert_to_contiguous_float32

MAX_TEST_STAGE_FRACTION = 0.25  # the test ends here, even if the scribble loss has not converged
MAX_DENSITY_RATIO = 0.25  # of the predicted foreground, inside `prior_mask` over outside it
EMA_UPDATE_WEIGHT = 0.05
CONFIDENCE_EXPONENT = 8  # on the foreground probability, so that only confident pixels count


class BackgroundPriorLoss(nn.Module):
    """Cross-entropy with the background class in `prior_mask`, or 0 if the network's predictions contradict the prior.

    An unscribbled object resembles the scribbled objects, so the network predicts it despite this loss. If the
    predicted foreground is too dense in `prior_mask`, the loss is disabled. That test ends early in training, before
    the network can memorize which objects have scribbles.

    Args:
        weight: the factor on the loss.
    """

    # (2,): the moving averages of the foreground's density inside and outside `prior_mask`, up to a common factor
    foreground_densities: Tensor
    is_undecided: Tensor  # whether the test is still running

    def __init__(self, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("foreground_densities", torch.zeros(2))
        self.register_buffer("is_undecided", torch.tensor(True))

    def forward(self, logits: Tensor, prior_mask: Tensor, has_converged: bool, stage_fraction: float) -> Tensor:
        """Update the test and return the loss.

        Args:
            logits: (B, classes, *spatial).
            prior_mask: (B, 1, *spatial), true where the prior assumes background.
            has_converged: whether the network fits the scribbles.
            stage_fraction: the completed fraction of the stage.
        """
        if has_converged or stage_fraction >= MAX_TEST_STAGE_FRACTION:
            self.is_undecided.fill_(False)
        log_probability = convert_to_contiguous_float32(logits).log_softmax(1)[:, BACKGROUND, None]
        loss = -self.weight * (log_probability * prior_mask).sum() / prior_mask.sum().clamp(min=1)
        if self.is_undecided:
            foreground = (1 - log_probability.detach().exp()) ** CONFIDENCE_EXPONENT
            # Multiplied by both regions' sizes, so that a batch without one of them has no weight.
            prior_fraction = prior_mask.sum() / prior_mask.numel()
            inside = (foreground * prior_mask).sum() * (1 - prior_fraction)
            outside = (foreground * ~prior_mask).sum() * prior_fraction
            self.foreground_densities.lerp_(torch.stack([inside, outside]), EMA_UPDATE_WEIGHT)
            return loss
        inside, outside = self.foreground_densities
        is_prior_accepted = inside <= MAX_DENSITY_RATIO * outside
        return loss * is_prior_accepted.to(loss.dtype)
