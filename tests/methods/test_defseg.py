"""The method `DefSeg` against the literal network and losses."""

import torch
from torch.nn import functional as F

from tests import literal
from tests.methods.overlays import build_batch
from wsseg.data.labels import IGNORE
from wsseg.methods import DefSeg
from wsseg.networks import DefSegNet


def compute_total_loss(stage, image, label):
    return sum(stage(build_batch(image, label)).values())


def test_defseg_stages_compute_losses_of_paper():
    image = torch.rand(2, 3, 32, 32)
    label = torch.randint(2, (2, 1, 32, 32)).masked_fill(torch.rand(2, 1, 32, 32) > 0.1, IGNORE)
    student = DefSegNet(2, "resnet10t", pretrained=False)
    teacher = DefSegNet(2, "resnet10t", pretrained=False)
    teacher_stage, student_stage = DefSeg(student, teacher).eval().build_stages()
    teacher_logits = literal.forward_defseg_heads(teacher, image)
    student_logits = literal.forward_defseg_heads(student, image)

    teacher_loss = sum(literal.compute_weak_loss(logit, label) for logit in teacher_logits)
    torch.testing.assert_close(compute_total_loss(teacher_stage, image, label), teacher_loss)

    label[1] = IGNORE
    weak_loss = sum(literal.compute_weak_loss(logit[:1], label[:1]) for logit in student_logits)
    consistency_loss = sum(F.l1_loss(logit, teacher_logits[0]) for logit in student_logits)
    torch.testing.assert_close(compute_total_loss(student_stage, image, label), weak_loss + 0.1 * consistency_loss)

    label[0] = IGNORE
    torch.testing.assert_close(compute_total_loss(student_stage, image, label), 0.5 * consistency_loss)
