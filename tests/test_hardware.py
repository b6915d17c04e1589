"""Precision and memory formats."""

import pytest
import torch
from torch import nn

from wsseg.hardware import convert_to_channels_last, has_bfloat16


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": True, "avx512_bf16": False}, False),
        ({"avx512_bf16": True}, True),
        ({"neon": True, "bf16": True}, True),
    ],
)
def test_has_bfloat16_reads_x86_and_arm_capabilities(monkeypatch, capabilities, expected):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: capabilities)
    assert has_bfloat16(torch.device("cpu")) is expected


def test_convert_to_channels_last_converts_2d_and_3d_weights_in_place():
    layers = nn.ModuleList([nn.Conv2d(3, 4, 3), nn.Conv3d(3, 4, 3), nn.Linear(3, 4)])
    weights = [layer.weight for layer in layers]
    expected_values = [weight.clone() for weight in weights]
    assert convert_to_channels_last(layers) is layers
    assert weights[0].is_contiguous(memory_format=torch.channels_last)
    assert weights[1].is_contiguous(memory_format=torch.channels_last_3d)
    torch.testing.assert_close(weights, expected_values, atol=0, rtol=0)
