"""The device, its precision, its memory and its random state."""

import ctypes
import platform
from contextlib import AbstractContextManager
from itertools import chain

import torch

M_TRIM_THRESHOLD = -1  # parameters of glibc's mallopt
M_MMAP_THRESHOLD = -3
BFLOAT16_CAPABILITIES = ("avx512_bf16", "amx_bf16", "bf16")  # keys of `torch.cpu.get_capabilities`; the last is Arm's
CHANNELS_LAST_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}  # by the tensor's number of axes


def choose_device() -> torch.device:
    """Return the GPU if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(name) for name in BFLOAT16_CAPABILITIES)


def create_autocast_context(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a context that autocasts to bfloat16, if `enabled` is true and `device` has bfloat16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_bfloat16(device))


def convert_to_contiguous_float32(logits: torch.Tensor) -> torch.Tensor:
    """Convert the dtype and the memory format in one copy. A softmax would otherwise make a copy for each."""
    return logits.to(torch.float32, memory_format=torch.contiguous_format)


def convert_to_channels_last[ModuleT: torch.nn.Module](module: ModuleT) -> ModuleT:
    """Give the 4D and 5D parameters and buffers of `module` a channels-last memory format in place, and return it.

    `module.to(memory_format=...)` raises unless all of them have the format's number of axes.
    """
    for tensor in chain(module.parameters(), module.buffers()):
        if tensor.ndim in CHANNELS_LAST_FORMATS:
            tensor.data = tensor.data.to(memory_format=CHANNELS_LAST_FORMATS[tensor.ndim])
    return module


def convert_batch_to_channels_last(batch: torch.Tensor) -> torch.Tensor:
    """Return `batch` (B, C, H, W) or (B, C, D, H, W) in a channels-last memory format."""
    if batch.ndim == 5:  # TorchScript cannot read `CHANNELS_LAST_FORMATS`
        return batch.contiguous(memory_format=torch.channels_last_3d)
    return batch.contiguous(memory_format=torch.channels_last)


def preserve_random_state() -> AbstractContextManager[None]:
    """Return a context that restores PyTorch's random state, on the CPU and on every GPU, when it exits."""
    return torch.random.fork_rng(range(torch.cuda.device_count()))


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. By default it unmaps them, so each step page-faults on all of its tensors."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_THRESHOLD, 2**28)


def release_freed_memory() -> None:
    """Return to the system the blocks that `keep_freed_memory` has made glibc retain."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
