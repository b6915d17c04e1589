"""The method `MeanTeacher`."""

import math

import pytest
import torch
from torch import nn

from tests.methods.overlays import build_batch
from wsseg.data.labels import IGNORE
from wsseg.methods import MeanTeacher


def test_mean_teacher_updates_ema_weights_and_ramps_up_consistency_weight():
    image = torch.rand(2, 3, 32, 32)
    label = torch.randint(2, (2, 1, 32, 32)).masked_fill(torch.rand(2, 1, 32, 32) > 0.1, IGNORE)
    method = MeanTeacher(nn.Conv2d(3, 2, 1))
    initial_weight = method.teacher.weight.clone()
    method.network.weight.data += 1
    method.compute_loss_terms(build_batch(image, label))
    torch.testing.assert_close(method.teacher.weight, initial_weight + 0.01)

    method.decay = 1.0  # keeps the teacher constant
    losses = []
    for stage_fraction in (0.0, 0.25, 0.5, 1.0):
        method.stage_fraction = stage_fraction
        torch.manual_seed(1)
        losses.append(method.compute_loss_terms(build_batch(image, label))["consistency"].item())
    assert [loss / losses[-1] for loss in losses] == pytest.approx([math.exp(-5), math.exp(-1.25), 1, 1])
