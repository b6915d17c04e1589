"""Obukhov et al., "Gated CRF Loss for Weakly Supervised Semantic Image Segmentation", 2019."""

from torch import nn

from wsseg.losses import GatedCRFLoss
from wsseg.methods.pce import PartialCrossEntropy
from wsseg.methods.supervision import LossTerms
from wsseg.transforms import Sample


class GatedCRF(PartialCrossEntropy):
    """Cross-entropy on the scribbles, plus a penalty on different predictions for nearby pixels of similar intensity.

    Args:
        weight: the weight of `GatedCRFLoss`.
        anisotropy: as in that loss.
    """

    def __init__(self, network: nn.Module, weight: float = 0.1, anisotropy: float = 1.0) -> None:
        super().__init__(network)
        self.weight = weight
        self.crf = GatedCRFLoss(anisotropy=anisotropy)

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        logits = self.network(batch["image"]).float()
        crf_loss = self.crf(logits.softmax(1), batch["image"])
        return self.compute_supervised_terms("pce", logits, batch) | {"crf": self.weight * crf_loss}
