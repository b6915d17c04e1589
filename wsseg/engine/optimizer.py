"""The optimizer of a stage, and its learning-rate schedule."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from wsseg.engine.hidden_weights import find_hidden_weights
from wsseg.engine.muon import Muon
from wsseg.networks.backbone import Backbone

INITIAL_WARMUP_FACTOR = 0.05


@dataclass
class OptimizerFactory:
    """Builds an optimizer for each stage, and sets its learning rate at each step.

    Args:
        name: Muon updates the hidden layers that are not fine-tuned, and leaves the rest to AdamW without decay.
        decay_steps: a stage that will take n times this many steps gets `weight_decay / n`. With the full decay, the
            weights would depend only on the last steps, however long the training.
        momentum: for SGD.
        power: the learning rate is `lr * (1 - t) ** power`, where t is the completed fraction of the stage.
        warmup: the fraction of the stage over which the learning rate first rises.
        bias_rate: if given, biases have this many times the learning rate, and no weight decay.
        fine_tune: a pretrained encoder gets 0.5 of the learning rate; 0.1 if it has no batch norm, or 0.02 if it has
            attention instead, since vision transformers lose their pretraining at rates that suit a ResNet.
    """

    name: Literal["SGD", "Adam", "AdamW", "Muon"]
    lr: PositiveFloat
    weight_decay: float = 0.0
    decay_steps: PositiveInt | None = None
    momentum: float = 0.9
    power: float = 0.9
    warmup: float = 0.0
    bias_rate: float | None = None
    fine_tune: bool = False

    def build_optimizer(self, module: nn.Module) -> torch.optim.Optimizer:
        """Return an optimizer of `module`'s parameters, with a group for each distinct set of hyperparameters."""
        fine_tuning_factors = _get_fine_tuning_factors(module) if self.fine_tune else {}
        is_muon = self.name == "Muon"
        hidden_weights = find_hidden_weights(module) if is_muon else set()
        parameters_by_settings = defaultdict(list)
        for name, parameter in module.named_parameters():
            learning_rate = self.lr
            weight_decay = self.weight_decay
            if self.bias_rate and name.endswith("bias"):
                learning_rate *= self.bias_rate
                weight_decay = 0.0
            learning_rate *= fine_tuning_factors.get(parameter, 1)
            is_orthogonal = parameter in hidden_weights and parameter not in fine_tuning_factors
            if is_muon and not is_orthogonal:
                weight_decay = 0.0
            parameters_by_settings[learning_rate, weight_decay, is_orthogonal].append(parameter)

        # Checkpoints store these keys.
        groups = [
            {"params": parameters, "peak": learning_rate, "weight_decay": weight_decay, "orthogonal": is_orthogonal}
            for (learning_rate, weight_decay, is_orthogonal), parameters in parameters_by_settings.items()
        ]
        optimizer_class = Muon if is_muon else getattr(torch.optim, self.name)
        options: dict[str, Any] = {"momentum": self.momentum} if self.name == "SGD" else {}
        return optimizer_class(groups, lr=self.lr, fused=True, **options)

    def apply_schedule(self, optimizer: torch.optim.Optimizer, stage_fraction: float, step_count: int = 0) -> None:
        """Set the hyperparameters for a stage that has completed `stage_fraction` in `step_count` steps."""
        factor = compute_schedule_factor(stage_fraction, self.warmup, self.power)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        self.scale_weight_decay(optimizer, stage_fraction, step_count)

    def scale_weight_decay(self, optimizer: torch.optim.Optimizer, stage_fraction: float, step_count: int) -> None:
        """Apply `decay_steps`, whichever schedule sets the learning rate."""
        for group in optimizer.param_groups:
            if self.decay_steps and stage_fraction and group["weight_decay"]:
                expected_step_count = step_count / stage_fraction
                group["weight_decay"] = self.weight_decay / max(expected_step_count / self.decay_steps, 1)


def compute_schedule_factor(stage_fraction: float, warmup_fraction: float, power: float) -> float:
    """Return the factor on the peak learning rate: a linear warm-up times a polynomial decay."""
    warmup_factor = min(INITIAL_WARMUP_FACTOR + stage_fraction / warmup_fraction, 1.0) if warmup_fraction else 1.0
    return warmup_factor * (1 - stage_fraction) ** power


def _get_fine_tuning_factors(module: nn.Module) -> dict[nn.Parameter, float]:
    """Return the factor on the learning rate for each parameter of a pretrained encoder in `module`."""
    factors: dict[nn.Parameter, float] = {}
    for encoder in module.modules():
        if not (isinstance(encoder, Backbone) and encoder.pretrained):
            continue
        if any(isinstance(layer, nn.BatchNorm2d) for layer in encoder.modules()):
            factor = 0.5
        elif any("attn" in name for name, _ in encoder.named_modules()):
            factor = 0.02
        else:
            factor = 0.1
        factors |= dict.fromkeys(encoder.parameters(), factor)
    return factors
