"""What every method learns from a batch's labels: the supervised loss, and the recipe's background prior."""

import torch
from torch import Tensor, nn

from wsseg.methods.background_prior import BackgroundPriorLoss
from wsseg.transforms import Sample

type LossTerms = dict[str, Tensor]

CONVERGED_LOSS = 0.15  # the network fits the labels when the moving average of `loss` is below this value
EMA_UPDATE_WEIGHT = 0.05


class Supervision(nn.Module):
    """Maps logits (B, classes, *spatial) and their batch to the supervised loss terms.

    The trainer sets `background_prior` from the recipe, and replaces `loss` if the config's id `loss` is set.

    Args:
        loss: takes logits and class indices (B, 1, *spatial), and skips `IGNORE`.
    """

    loss_average: Tensor

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss
        self.background_prior: BackgroundPriorLoss | None = None
        self.register_buffer("loss_average", torch.tensor(1.0))

    def forward(self, name: str, logits: Tensor, batch: Sample, stage_fraction: float) -> LossTerms:
        """Return `loss` under `name` and any background prior under "remote". Call it once in a step."""
        loss_terms = {name: self.loss(logits, batch["label"])}
        self.loss_average.lerp_(loss_terms[name].detach().to(self.loss_average.dtype), EMA_UPDATE_WEIGHT)
        if self.background_prior and "background_prior_mask" in batch:
            prior_mask = batch["background_prior_mask"]
            has_converged = bool(self.loss_average < CONVERGED_LOSS)
            loss_terms["remote"] = self.background_prior(logits, prior_mask, has_converged, stage_fraction)
        return loss_terms
