"""Temperature scaling of a network's probabilities, with a temperature that needs no labels.

Scribbles do not show where a border lies, so a network trained on them places it with an error of about a pixel,
however steeply its logits change there. A temperature fitted to scribbles would be too low, since they avoid borders.
"""

import torch
from torch import Tensor

BORDER_ERROR_PIXELS = 0.6  # on the network's grid; the scale of a logistic distribution
MIN_PROBABILITY = 1e-30


def apply_temperature(probabilities: Tensor, temperature: float) -> Tensor:
    """Return `probabilities` (classes, *spatial) with their logits divided by up to `temperature`.

    A pixel's temperature falls to 1 as its confidence approaches 1, since a constant one would spread foreground
    probability over all of the background. Each pixel keeps the order of its classes.
    """
    if temperature == 1:
        return probabilities
    confidence = probabilities.amax(0).clamp_(0.5, 1)
    scaled_confidence = (confidence.logit() / temperature).sigmoid()
    temperatures = 1 + (temperature - 1) * 4 * scaled_confidence * (1 - scaled_confidence)
    weights = probabilities.clamp(min=MIN_PROBABILITY).log_().div_(temperatures).exp_()
    return weights.div_(weights.sum(0))


def compute_border_slopes(probabilities: Tensor) -> Tensor:
    """Return, for each two adjacent pixels of different classes, the change in the log-odds of those two classes.

    Args:
        probabilities: (B, classes, *spatial). Only rows and columns are compared, since slices may be far apart.
    """
    logits = probabilities.clamp(min=MIN_PROBABILITY).log_()
    slopes = []
    for oriented_logits in (logits, logits.mT):
        class_indices = oriented_logits.max(1, keepdim=True).indices
        differences = oriented_logits.diff()
        left_classes = class_indices[..., :-1]
        right_classes = class_indices[..., 1:]
        changes = differences.gather(1, right_classes) - differences.gather(1, left_classes)
        slopes.append(changes[left_classes != right_classes])
    return torch.cat(slopes)


def choose_temperature(border_slopes: Tensor) -> float:
    """Return the temperature that adds `BORDER_ERROR_PIXELS` to the median border's width, which is 1 / slope."""
    if not len(border_slopes):
        return 1.0
    return 1 + BORDER_ERROR_PIXELS * border_slopes.median().item()
