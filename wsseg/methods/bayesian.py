"""Zheng et al., "A Bayesian Approach to Weakly-supervised Laparoscopic Image Segmentation", MICCAI 2024."""

import torch
from torch import nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.losses import DenseCRFLoss, GaussianKLLoss
from wsseg.methods.method import Method, Stage
from wsseg.methods.supervision import LossTerms
from wsseg.networks import BayesianUNet
from wsseg.transforms import Sample

MIN_PROBABILITY = 1e-30  # keeps the logarithm finite


class Bayesian(Method):
    """Fits a generative model of images and labels to the scribbles, then trains `network` on its pseudo-labels.

    Args:
        generator: the generative model.
        alpha, beta, gamma: the weights of the KL, reconstruction and dense CRF loss terms.
        anisotropy: as in `DenseCRFLoss`.
    """

    def __init__(
        self,
        network: nn.Module,
        generator: BayesianUNet,
        alpha: float = 1e-3,
        beta: float = 0.1,
        gamma: float = 1e-8,
        anisotropy: float = 1.0,
    ) -> None:
        super().__init__(network)
        self.generator = generator
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.kl = GaussianKLLoss()
        self.crf = DenseCRFLoss(anisotropy=anisotropy)

    def build_stages(self) -> list[Stage]:
        return [
            Stage("generator", self._compute_generator_loss_terms, self.generator, is_segmenter=False),
            Stage(
                "segmenter",
                self._compute_segmenter_loss_terms,
                self.network,
                frozen_module=self.generator,
                max_unlabeled_fraction=1,
            ),
        ]

    def _compute_generator_loss_terms(self, batch: Sample) -> LossTerms:
        image = batch["image"]
        output = self.generator(image)
        log_probabilities = output.probabilities.clamp(min=MIN_PROBABILITY).log()
        return self.compute_supervised_terms("pce", log_probabilities, batch) | {
            "kl": self.alpha * self.kl(output.mean, output.log_variance),
            "reconstruction": self.beta * F.mse_loss(output.reconstruction, image),
            "crf": self.gamma * self.crf(output.probabilities, image),
        }

    def _compute_segmenter_loss_terms(self, batch: Sample) -> LossTerms:
        image = batch["image"]
        with torch.no_grad():
            pseudo_label = self.generator(image, reconstruct=False).probabilities.max(1, keepdim=True).indices
        dense_label = torch.where(batch["label"] == IGNORE, pseudo_label, batch["label"])
        return {"ce": self.supervision.loss(self.network(image), dense_label)}
