"""Entropy minimization as a regularizer of partial cross-entropy."""

from torch import nn

from wsseg.losses import EntropyLoss
from wsseg.methods.pce import PartialCrossEntropy
from wsseg.methods.supervision import LossTerms
from wsseg.transforms import Sample


class EntropyMinimisation(PartialCrossEntropy):
    """Cross-entropy on the scribbles, plus the entropy of the predictions at all pixels.

    Args:
        weight: the weight of `EntropyLoss`.
    """

    def __init__(self, network: nn.Module, weight: float = 0.1) -> None:
        super().__init__(network)
        self.weight = weight

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        logits = self.network(batch["image"])
        return self.compute_supervised_terms("pce", logits, batch) | {"entropy": self.weight * EntropyLoss()(logits)}
