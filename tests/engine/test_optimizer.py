"""The schedules of `OptimizerFactory`."""

import pytest
from torch import nn

from wsseg.engine import OptimizerFactory


def test_apply_schedule_decays_learning_rate_polynomially_and_scales_it_for_biases():
    optimizer_factory = OptimizerFactory("SGD", lr=0.1, weight_decay=5e-4, bias_rate=2)
    optimizer = optimizer_factory.build_optimizer(nn.Linear(2, 2))
    optimizer_factory.apply_schedule(optimizer, 0.25)
    settings = [(group["params"][0].ndim, group["lr"], group["weight_decay"]) for group in optimizer.param_groups]
    assert settings == [(2, 0.1 * 0.75**0.9, 5e-4), (1, 0.2 * 0.75**0.9, 0)]


@pytest.mark.parametrize(("stage_step_count", "expected_weight_decay"), [(40, 0.4), (100, 0.4), (800, 0.05)])
def test_apply_schedule_reduces_weight_decay_beyond_decay_steps(stage_step_count, expected_weight_decay):
    optimizer_factory = OptimizerFactory("Muon", 0.01, weight_decay=0.4, decay_steps=100)
    optimizer = optimizer_factory.build_optimizer(nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))))
    for step_count in (0, 1, stage_step_count // 2):
        optimizer_factory.apply_schedule(optimizer, step_count / stage_step_count, step_count)
    assert [group["weight_decay"] for group in optimizer.param_groups] == pytest.approx([0, expected_weight_decay])
