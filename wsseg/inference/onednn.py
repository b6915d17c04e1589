"""Fast 3D convolutions on a CPU for a batch of one volume."""

from functools import partial

import torch
from torch import Tensor, nn


def enable_onednn_convolutions(network: nn.Module) -> nn.Module:
    """Make the plain 3D convolutions of `network` call oneDNN if they are on the CPU, in place, and return it.

    For a batch of one small volume, PyTorch selects a reference kernel that is up to ten times slower.
    """
    for module in network.modules():
        if type(module) is nn.Conv3d and _is_supported(module):
            module.forward = partial(_convolve, module)  # type: ignore[method-assign,assignment]
    return network


def _is_supported(module: nn.Conv3d) -> bool:
    has_explicit_zero_padding = module.padding_mode == "zeros" and not isinstance(module.padding, str)
    return torch.backends.mkldnn.is_available() and module.weight.is_cpu and has_explicit_zero_padding


def _convolve(module: nn.Conv3d, image: Tensor) -> Tensor:
    geometry = (module.padding, module.stride, module.dilation, module.groups)
    return torch.mkldnn_convolution(image.to(module.weight.dtype), module.weight, module.bias, *geometry)  # type: ignore[arg-type]
