"""Tarvainen and Valpola, "Mean teachers are better role models", 2017."""

import math
from copy import deepcopy

import torch
from torch import nn
from torch.nn import functional as F

from wsseg.methods.method import Method, Stage, update_ema_weights
from wsseg.methods.supervision import LossTerms
from wsseg.transforms import Sample

NOISE_STD = 0.1  # on an intensity scale of 0 to 1
MAX_NOISE = 0.2
RAMP_UP_BUDGET_FRACTION = 0.5
RAMP_UP_STEEPNESS = 5  # the paper's ramp is exp(−5·(1 − t)²) for t in [0, 1]


class MeanTeacher(Method):
    """Cross-entropy on the scribbles, plus consistency with a teacher whose input has Gaussian noise.

    The teacher's weights are an exponential moving average of the network's.

    Args:
        weight: the final weight of the consistency loss, which ramps up over the first half of training.
        decay: the moving average's decay per step.
    """

    def __init__(self, network: nn.Module, weight: float = 0.1, decay: float = 0.99) -> None:
        super().__init__(network)
        self.weight = weight
        self.decay = decay
        self.teacher = deepcopy(network)

    def build_stages(self) -> list[Stage]:
        return [
            Stage("train", self.compute_loss_terms, self.network, frozen_module=self.teacher, max_unlabeled_fraction=1)
        ]

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        image = batch["image"]
        update_ema_weights(self.teacher, self.network, self.decay)
        with torch.no_grad():
            noise = (NOISE_STD * torch.randn_like(image)).clamp(-MAX_NOISE, MAX_NOISE)
            teacher_probabilities = self.teacher(image + noise).float().softmax(1)
        logits = self.network(image).float()
        remaining_ramp_fraction = max(0.0, 1 - self.stage_fraction / RAMP_UP_BUDGET_FRACTION)
        ramp_factor = math.exp(-RAMP_UP_STEEPNESS * remaining_ramp_fraction**2)
        consistency_loss = self.weight * ramp_factor * F.mse_loss(logits.softmax(1), teacher_probabilities)
        return self.compute_supervised_terms("pce", logits, batch) | {"consistency": consistency_loss}
