"""`Muon` against PyTorch's optimizers."""

import pytest
import torch
from torch import nn

from wsseg.engine import OptimizerFactory
from wsseg.engine.muon import NEWTON_SCHULZ_STEPS
from wsseg.hardware import convert_to_channels_last


@pytest.mark.parametrize(
    ("layer_class", "kernel_size"),
    [(nn.Conv2d, 3), (nn.Conv2d, 1), (nn.Conv3d, 3), (nn.Conv3d, (1, 3, 3)), (nn.ConvTranspose3d, 2)],
)
def test_muon_updates_convolution_weight_as_torch_muon_and_bias_as_adamw(layer_class, kernel_size):
    layer = layer_class(8, 24, kernel_size)
    network = convert_to_channels_last(nn.Sequential(layer_class(1, 8, 1), layer, layer_class(24, 2, 1)))
    initial_matrix = layer.weight.detach().flatten(1).clone()
    matrix = nn.Parameter(initial_matrix.clone())
    bias = nn.Parameter(layer.bias.detach().clone())
    optimizers = [
        OptimizerFactory("Muon", 0.01, weight_decay=0.4).build_optimizer(network),
        torch.optim.Muon([matrix], 0.01, 0.4, ns_steps=NEWTON_SCHULZ_STEPS, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], 0.01, weight_decay=0),
    ]
    for _ in range(4):
        matrix.grad = torch.randn_like(matrix)
        bias.grad = torch.randn_like(bias)
        layer.weight.grad = matrix.grad.view(layer.weight.shape).clone()
        layer.bias.grad = bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    # The tolerance covers bfloat16's rounding error.
    assert (layer.weight.flatten(1) - matrix).norm() < 0.03 * (matrix - initial_matrix).norm()
    torch.testing.assert_close(layer.bias, bias)
