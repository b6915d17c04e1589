"""Cross-entropy over the labeled pixels only."""

from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.hardware import convert_to_contiguous_float32


class PartialCrossEntropyLoss(nn.Module):
    """The mean of −log softmax(logits) over the labeled pixels, and 0 if there are none.

    Takes logits or log-probabilities (B, classes, *spatial), and class indices (B, 1, *spatial).

    Args:
        ignore_index: the value of unlabeled pixels in `target`.

    Example:
        >>> import torch
        >>> target = torch.tensor([[[[0, 1, 255, 255]]]])
        >>> PartialCrossEntropyLoss()(torch.zeros(1, 2, 1, 4), target)
        tensor(0.6931)
    """

    def __init__(self, ignore_index: int = IGNORE) -> None:
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        class_indices = target[:, 0].long()
        logits = convert_to_contiguous_float32(logits)
        loss_sum = F.cross_entropy(logits, class_indices, ignore_index=self.ignore_index, reduction="sum")
        labeled_pixel_count = (class_indices != self.ignore_index).sum()
        return loss_sum / labeled_pixel_count.clamp(min=1)
