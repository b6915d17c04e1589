"""Partial cross-entropy with class weights computed from each batch."""

from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE

EPSILON = 1e-12


class BalancedCrossEntropyLoss(nn.Module):
    """Partial cross-entropy in which a pixel's weight is 1/n^power, if the batch has n labeled pixels of its class.

    Takes logits (B, classes, *spatial) and class indices (B, 1, *spatial). Pixels whose index is `IGNORE` are not
    evaluated.

    Args:
        power: 0 weights all labeled pixels equally, and 1 weights all classes equally.

    Example:
        >>> import torch
        >>> target = torch.tensor([[[[0, 0, 1, 255]]]])
        >>> BalancedCrossEntropyLoss(power=0.5)(torch.zeros(1, 2, 1, 4), target)
        tensor(0.6931)
    """

    def __init__(self, power: float = 0.5) -> None:
        super().__init__()
        self.power = power

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        is_labeled = target[:, 0] != IGNORE
        class_indices = target[:, 0][is_labeled].long()
        pixel_weights = class_indices.bincount()[class_indices].float() ** -self.power
        pixel_losses = F.cross_entropy(logits.movedim(1, -1)[is_labeled].float(), class_indices, reduction="none")
        return (pixel_weights * pixel_losses).sum() / pixel_weights.sum().clamp(min=EPSILON)
