"""The adapter that lets a loss of MONAI or PyTorch train on scribbles."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.errors import InputError
from wsseg.stock import report_part_errors

ADAPTED_PACKAGES = ("monai.", "torch.")
PROBE_PIXEL_COUNT = 64
ADVICE = "Use a loss of logits and labels that treats each pixel alike, such as DiceLoss, DiceCELoss or FocalLoss."


class LabeledPixelLoss(nn.Module):
    """Evaluates `loss` on the labeled pixels only, as one image (1, classes, N, 1). It is 0 if there are none.

    Takes logits (B, classes, *spatial) and class indices (B, 1, *spatial), which may be `IGNORE`.

    Example:
        >>> from monai.losses import DiceLoss
        >>> target = torch.tensor([[[[0, 1, 255, 255]]]])
        >>> LabeledPixelLoss(DiceLoss(softmax=True))(torch.zeros(1, 2, 1, 4), target)
        tensor(0.5000)
    """

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss
        self._takes_indices = any(getattr(module, "to_onehot_y", False) for module in loss.modules())

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        is_labeled = target[:, 0] != IGNORE
        pixel_logits = logits.movedim(1, -1)[is_labeled].float()
        if not len(pixel_logits):
            return pixel_logits.sum()
        class_indices = target[:, 0][is_labeled].long()
        pixel_targets = class_indices[:, None] if self._takes_indices else F.one_hot(class_indices, logits.shape[1])
        return self.loss(pixel_logits.T[None, ..., None], pixel_targets.float().T[None, ..., None]).mean()


def adapt_loss(loss: nn.Module, class_count: int) -> nn.Module:
    """Return `loss` in a form that skips `IGNORE`. A loss from outside MONAI and PyTorch must do that itself.

    Raises:
        InputError: if it fails on an example, or depends on the pixels' positions, which scribbles do not have.
    """
    if not type(loss).__module__.startswith(ADAPTED_PACKAGES):
        return loss
    adapted_loss = LabeledPixelLoss(loss)
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(1, class_count, PROBE_PIXEL_COUNT, 1, generator=generator)
    target = torch.randint(class_count, (1, 1, PROBE_PIXEL_COUNT, 1), generator=generator)
    order = torch.randperm(PROBE_PIXEL_COUNT, generator=generator)
    with report_part_errors("loss", ADVICE):
        value = adapted_loss(logits, target)
        shuffled_value = adapted_loss(logits[:, :, order], target[:, :, order])
    if not torch.isclose(value, shuffled_value, rtol=1e-3):
        raise InputError(f"loss is {type(loss).__name__}, which needs dense labels or is not finite. {ADVICE}")
    return adapted_loss
