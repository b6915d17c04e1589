"""What the trainer needs to know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from wsseg.losses import PartialCrossEntropyLoss
from wsseg.methods.supervision import LossTerms, Supervision
from wsseg.transforms import Sample


class Stage(nn.Module):
    """One phase of training. Calling it on a batch gives named, weighted loss terms, whose sum is minimized.

    Args:
        compute_loss_terms: takes a batch, whose tensors have two or three spatial axes.
        network: the module that the optimizer updates.
        auxiliary_modules: further modules that it updates.
        frozen_module: a module that the stage reads, kept in evaluation mode.
        budget_weight: its part of the budget, relative to the other stages.
        max_unlabeled_fraction: the largest fraction of the patches that may come from slices without labels.
        is_segmenter: whether `network` maps whole images to logits, and so can be validated.
        predict_pseudo_labels: maps the images and labels before augmentation to class indices (B, 1, *spatial), or to
            None. They are then augmented like any other label, and arrive as `pseudo_label`.
    """

    def __init__(
        self,
        name: str,
        compute_loss_terms: Callable[[Sample], LossTerms],
        network: nn.Module,
        auxiliary_modules: Sequence[nn.Module] = (),
        frozen_module: nn.Module | None = None,
        budget_weight: float = 1.0,
        max_unlabeled_fraction: float = 0.0,
        is_segmenter: bool = True,
        predict_pseudo_labels: Callable[[Tensor, Tensor], Tensor | None] | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.compute_loss_terms = compute_loss_terms
        self.network = network
        self.frozen_module = frozen_module
        self.trainable_modules = nn.ModuleList([network, *auxiliary_modules])
        self.budget_weight = budget_weight
        self.max_unlabeled_fraction = max_unlabeled_fraction
        self.is_segmenter = is_segmenter
        self.predict_pseudo_labels = predict_pseudo_labels

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen_module is not None:
            self.frozen_module.eval()
        return self

    def forward(self, batch: Sample) -> LossTerms:
        return self.compute_loss_terms(batch)


class Method(nn.Module, ABC):
    """Owns the deployable `network` and whatever else training it takes, and lists its stages.

    Args:
        loss: the method's own loss on the labels. By default it is partial cross-entropy.
    """

    stage_fraction = 0.0  # the completed fraction of the current stage, which the trainer keeps up to date

    def __init__(self, network: nn.Module, loss: nn.Module | None = None) -> None:
        super().__init__()
        self.network = network
        self.supervision = Supervision(loss or PartialCrossEntropyLoss())

    @abstractmethod
    def build_stages(self) -> list[Stage]:
        """Return the stages in order. The last must train `network`.

        Each loss term is a finite float32 scalar, also for a batch without any labeled pixel.
        """

    def compute_supervised_terms(self, name: str, logits: Tensor, batch: Sample) -> LossTerms:
        """Return the loss on the labels under `name`, and the recipe's background prior. Call it once in a step."""
        return self.supervision(name, logits, batch, self.stage_fraction)


def update_ema_weights(ema_network: nn.Module, source_network: nn.Module, decay: float) -> None:
    """Set each floating-point state tensor to `decay * ema_network + (1 - decay) * source_network`, in place."""
    ema_tensors = [tensor for tensor in ema_network.state_dict().values() if tensor.is_floating_point()]
    source_tensors = [tensor for tensor in source_network.state_dict().values() if tensor.is_floating_point()]
    get_ema_multi_avg_fn(decay)(ema_tensors, source_tensors, None)
