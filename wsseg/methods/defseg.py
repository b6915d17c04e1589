"""Ren et al., "Towards Automated Polyp Segmentation Using Weakly- and Semi-Supervised Learning and Deformable
Transformers", CVPR Workshops 2023."""

from functools import partial

import torch
from torch import Tensor, nn

from wsseg.data.labels import IGNORE
from wsseg.losses import LogitConsistencyLoss, SparseForegroundLoss
from wsseg.methods.method import Method, Stage
from wsseg.methods.supervision import LossTerms
from wsseg.networks import DefSegNet
from wsseg.transforms import Sample


class DefSegTeacher(Method):
    """The first stage only: L_weak = L_p + α·L_f on the scribbled images, summed over the network's heads.

    Args:
        alpha: α, the weight of the sparse foreground loss L_f. L_p is the partial cross-entropy.
    """

    def __init__(self, network: nn.Module, alpha: float = 0.5) -> None:
        super().__init__(network)
        self.alpha = alpha
        self.foreground = SparseForegroundLoss()

    def build_stages(self) -> list[Stage]:
        return [self._build_teacher_stage(self.network)]

    def _build_teacher_stage(self, teacher: nn.Module) -> Stage:
        return Stage("teacher", partial(self._compute_teacher_loss_terms, teacher), teacher)

    def _compute_teacher_loss_terms(self, teacher: nn.Module, batch: Sample) -> LossTerms:
        return self._compute_weak_loss_terms(_compute_head_logits(teacher, batch["image"]), batch)

    def _compute_weak_loss_terms(self, head_logits: list[Tensor], batch: Sample) -> LossTerms:
        main_logits, *auxiliary_logits = head_logits
        loss_terms = self.compute_supervised_terms("partial", main_logits, batch)
        for logits in auxiliary_logits:
            loss_terms["partial"] = loss_terms["partial"] + self.supervision.loss(logits, batch["label"])
        return loss_terms | {"foreground": self.alpha * _sum_head_losses(self.foreground, head_logits, batch["label"])}


class DefSeg(DefSegTeacher):
    """Trains `teacher` with L_weak, freezes it, and trains `network` on all images with L_semi.

    L_semi is L_weak + β1·L_c for a batch that has scribbles, and β2·L_c for a batch that has none.

    Args:
        alpha: as in `DefSegTeacher`.
        beta1, beta2: β1 and β2, the weights of the consistency loss L_c.
        train_teacher: False if `teacher` is already trained. The student then has the whole budget.
    """

    def __init__(
        self,
        network: nn.Module,
        teacher: nn.Module,
        alpha: float = 0.5,
        beta1: float = 0.1,
        beta2: float = 0.5,
        train_teacher: bool = True,
    ) -> None:
        super().__init__(network, alpha)
        self.teacher = teacher
        self.beta1 = beta1
        self.beta2 = beta2
        self.train_teacher = train_teacher
        self.consistency = LogitConsistencyLoss()

    def build_stages(self) -> list[Stage]:
        student_stage = Stage(
            "student",
            self._compute_student_loss_terms,
            self.network,
            frozen_module=self.teacher,
            max_unlabeled_fraction=1,
        )
        return [self._build_teacher_stage(self.teacher), student_stage] if self.train_teacher else [student_stage]

    def _compute_student_loss_terms(self, batch: Sample) -> LossTerms:
        with torch.no_grad():
            teacher_logits = self.teacher(batch["image"])
        head_logits = _compute_head_logits(self.network, batch["image"])
        has_scribbles = (batch["label"] != IGNORE).any()
        beta = torch.where(has_scribbles, self.beta1, self.beta2)
        consistency_loss = _sum_head_losses(self.consistency, head_logits, teacher_logits)
        return self._compute_weak_loss_terms(head_logits, batch) | {"consistency": beta * consistency_loss}


def _compute_head_logits(network: nn.Module, image: Tensor) -> list[Tensor]:
    return network.compute_head_logits(image) if isinstance(network, DefSegNet) else [network(image)]


def _sum_head_losses(loss_function: nn.Module, head_logits: list[Tensor], target: Tensor) -> Tensor:
    return torch.stack([loss_function(logits, target) for logits in head_logits]).sum()
