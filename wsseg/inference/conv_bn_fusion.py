"""Optimizing a copy of a network for inference: batch norm fusion, and weights in the dtype of autocast."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import fuse_conv_bn_eval

from wsseg.hardware import convert_to_channels_last, has_bfloat16
from wsseg.inference.onednn import enable_onednn_convolutions
from wsseg.networks import layers

RELATIVE_TOLERANCE = 1e-3  # of the largest absolute logit
# Subclasses are not fused, since they may compute more: timm's batch norm includes the activation.
CONVOLUTION_TYPES = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
BATCH_NORM_TYPES = (nn.BatchNorm2d, nn.BatchNorm3d, layers.BatchNorm2d, layers.BatchNorm3d)


@torch.no_grad()
def prepare_for_inference(
    network: nn.Module, input_shape: Sequence[int], device: torch.device, amp: bool = True
) -> nn.Module:
    """Return a frozen, channels-last copy of `network` on `device`, with batch norm fused into the convolutions.

    Args:
        input_shape: the (C, *spatial) of one example that `network` accepts. A network with batch norm is run on it
            twice, so a small one is faster. The copy accepts every shape that `network` does.
        amp: store convolution and linear weights in bfloat16, if `device` has it. The copy then requires autocast.
    """
    network = convert_to_channels_last(deepcopy(network).to(device).eval())
    if any(_is_fusable_batch_norm(module) for module in network.modules()):
        example_shape = torch.Size([1, *input_shape])
        _fuse_batch_norms(network, torch.linspace(0, 1, example_shape.numel(), device=device).view(example_shape))
    if amp and has_bfloat16(device):
        for module in network.modules():
            if isinstance(module, _ConvNd | nn.Linear):
                module.bfloat16()
    return enable_onednn_convolutions(convert_to_channels_last(network)).requires_grad_(False)


def _fuse_batch_norms(network: nn.Module, example: Tensor) -> None:
    """Fuse each batch norm into the preceding convolution in place, unless that changes the output for `example`."""
    expected_output, pairs = _trace_conv_bn_pairs(network, example)
    replacements: dict[nn.Module, nn.Module] = {}
    for convolution, norm in pairs:
        replacements[convolution] = fuse_conv_bn_eval(convolution, norm, transpose=convolution.transposed)
        replacements[norm] = nn.Identity()
    _replace_modules(network, replacements)
    # Fusion is invalid if a convolution's output has a second consumer, as in pre-activation ResNets.
    tolerance = RELATIVE_TOLERANCE * expected_output.abs().max().item()
    if not torch.allclose(_flatten_output(network(example)), expected_output, atol=tolerance):
        _replace_modules(network, {replacement: original for original, replacement in replacements.items()})


def _trace_conv_bn_pairs(network: nn.Module, example: Tensor) -> tuple[Tensor, list[tuple[Any, Any]]]:
    """Return the flattened `network(example)`, and each convolution with the batch norm that consumes its output.

    A module that is called more than once is in no pair.
    """
    convolutions_by_output: dict[Tensor, nn.Module] = {}
    call_counts: Counter[nn.Module] = Counter()
    pairs = []

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        call_counts[module] += 1
        if isinstance(module, _ConvNd):
            convolutions_by_output[output] = module
        elif inputs[0] in convolutions_by_output:
            pairs.append((convolutions_by_output.pop(inputs[0]), module))

    hooks = [
        module.register_forward_hook(record_call)
        for module in network.modules()
        if _is_fusable_convolution(module) or _is_fusable_batch_norm(module)
    ]
    output = _flatten_output(network(example))
    for hook in hooks:
        hook.remove()
    return output, [pair for pair in pairs if all(call_counts[module] == 1 for module in pair)]


def _is_fusable_convolution(module: Any) -> bool:
    """`fuse_conv_bn_eval` does not support a transposed convolution with several groups."""
    return type(module) in CONVOLUTION_TYPES and not (module.transposed and module.groups > 1)


def _is_fusable_batch_norm(module: Any) -> bool:
    return type(module) in BATCH_NORM_TYPES and module.track_running_stats


def _replace_modules(network: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    """Replace each key of `replacements` with its value, under every name that it has in `network`."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if module in replacements:
            network.set_submodule(name, replacements[module])


def _flatten_output(output: Tensor | Sequence[Tensor | None]) -> Tensor:
    """Return a network's output as one vector. Some of MONAI's networks return a sequence, which may contain None."""
    tensors = [output] if isinstance(output, Tensor) else output
    return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])
