"""The entropy of a network's predictions, as a loss."""

import math

from torch import Tensor, nn


class EntropyLoss(nn.Module):
    """The mean entropy of softmax(logits), divided by log(classes) to lie in [0, 1].

    Takes logits (B, classes, *spatial).

    Example:
        >>> import torch
        >>> EntropyLoss()(torch.zeros(1, 2, 4, 4))
        tensor(1.)
    """

    def forward(self, logits: Tensor) -> Tensor:
        log_probabilities = logits.float().log_softmax(1)
        return -(log_probabilities.exp() * log_probabilities).sum(1).mean() / math.log(logits.shape[1])
