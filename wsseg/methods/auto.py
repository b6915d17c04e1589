"""wsseg's default method."""

from copy import deepcopy

from torch import Tensor, nn
from torch.nn import functional as F

from wsseg.data.labels import IGNORE
from wsseg.hardware import convert_to_contiguous_float32
from wsseg.losses import BalancedCrossEntropyLoss
from wsseg.methods.method import Method, Stage, update_ema_weights
from wsseg.methods.supervision import LossTerms
from wsseg.transforms.refinement import RefinementTrial, refine_probabilities
from wsseg.transforms.sample import Sample, drop_unlabeled_samples

TEACHER_START_FRACTION = 0.35  # of the stage
TEACHER_RAMP_FRACTION = 0.1
EMA_DECAY = 0.99
MAX_SCRIBBLE_LOSS = 0.5  # the teacher is not used while the moving average of the scribble loss is higher
CONFIDENCE_THRESHOLD = 0.6
TRIAL_SAMPLE_COUNT = 96  # patches that decide whether the teacher's predictions are refined
MAX_UNLABELED_FRACTION = 1 / 3


class Auto(Method):
    """Class-balanced cross-entropy on the scribbles, and on the confident predictions of a teacher elsewhere.

    The teacher is an exponential moving average of the network, and sees each patch before its augmentation. Its
    borders are moved to the image's edges, unless a `RefinementTrial` on the first patches fails.

    Args:
        teaching: the weight of the teacher's loss term.
        balance: from 0, where all scribbled pixels have equal weights, to 1, where all classes have.
        refinement: whether the teacher's predictions may be refined.
    """

    def __init__(
        self, network: nn.Module, teaching: float = 1.0, balance: float = 0.3, refinement: bool = True
    ) -> None:
        super().__init__(network, BalancedCrossEntropyLoss(balance))
        self.teaching = teaching
        self.teacher = deepcopy(network)
        self.refinement = refinement
        self.refinement_trial = RefinementTrial()

    def build_stages(self) -> list[Stage]:
        stage = Stage(
            "train",
            self.compute_loss_terms,
            self.network,
            frozen_module=self.teacher,
            max_unlabeled_fraction=MAX_UNLABELED_FRACTION if self.teaching else 0,
            predict_pseudo_labels=self.predict_pseudo_labels if self.teaching else None,
        )
        return [stage]

    def predict_pseudo_labels(self, image: Tensor, label: Tensor) -> Tensor | None:
        """Update the teacher. Return its confident classes, or None before it is reliable."""
        # With a decay of 0 at first, the average keeps nothing of the random initial weights.
        decay = EMA_DECAY if self.stage_fraction > TEACHER_START_FRACTION / 2 else 0
        update_ema_weights(self.teacher, self.network, decay)
        if self.stage_fraction <= TEACHER_START_FRACTION or self.supervision.loss_average > MAX_SCRIBBLE_LOSS:
            return None
        probabilities = convert_to_contiguous_float32(self.teacher(image)).softmax(1)
        if self.refinement and self.refinement_trial.sample_count < TRIAL_SAMPLE_COUNT:
            self.refinement_trial.add_batch(probabilities, image, label)
        elif self.refinement and self.refinement_trial.has_passed:
            probabilities = refine_probabilities(probabilities, image)
        confidence, class_indices = probabilities.max(1, keepdim=True)
        return class_indices.masked_fill(confidence < CONFIDENCE_THRESHOLD, IGNORE)

    def compute_loss_terms(self, batch: Sample) -> LossTerms:
        """Return the terms "strokes" and "teacher", and that of any background prior."""
        if "pseudo_label" not in batch:
            batch = drop_unlabeled_samples(batch, min_batch_size=2)
        logits = convert_to_contiguous_float32(self.network(batch["image"]))
        loss_terms = self.compute_supervised_terms("strokes", logits, batch)
        return loss_terms | {"teacher": self._compute_teacher_loss(logits, batch)}

    def _compute_teacher_loss(self, logits: Tensor, batch: Sample) -> Tensor:
        if "pseudo_label" not in batch:
            return logits.new_zeros(())
        is_supervised = (batch["label"] != IGNORE) | batch.get("background_prior_mask", False)
        target = batch["pseudo_label"].masked_fill(is_supervised, IGNORE)[:, 0].long()
        ramp_factor = min((self.stage_fraction - TEACHER_START_FRACTION) / TEACHER_RAMP_FRACTION, 1)
        loss_sum = F.cross_entropy(logits, target, ignore_index=IGNORE, reduction="sum")
        return self.teaching * ramp_factor * loss_sum / target.numel()
