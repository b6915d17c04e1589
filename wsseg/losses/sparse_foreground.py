"""The sparse foreground loss of WS-DefSegNet (Ren et al., CVPR Workshops 2023)."""

from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import BACKGROUND, IGNORE


class SparseForegroundLoss(nn.Module):
    """WS-DefSegNet's L_f: cross-entropy over all pixels of the scribbled images, with unlabeled pixels as background.

    That target is intentionally wrong for most of each object: it suppresses false positives. Takes logits
    (B, classes, *spatial) and class indices (B, 1, *spatial). Images without scribbles are excluded from the mean.

    Args:
        ignore_index: the value of unlabeled pixels in `target`.

    Example:
        >>> import torch
        >>> target = torch.tensor([[[[0, 1, 255, 255]]]])
        >>> SparseForegroundLoss()(torch.zeros(1, 2, 1, 4), target)
        tensor(0.6931)
    """

    def __init__(self, ignore_index: int = IGNORE) -> None:
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        is_unlabeled = target[:, 0] == self.ignore_index
        has_scribbles = ~is_unlabeled.flatten(1).all(1)
        dense_target = target[:, 0].long().masked_fill(is_unlabeled, BACKGROUND)
        image_losses = F.cross_entropy(logits.float(), dense_target, reduction="none").flatten(1).mean(1)
        return (image_losses * has_scribbles).sum() / has_scribbles.sum().clamp(min=1)
