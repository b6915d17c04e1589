"""Data-parallel training under `torchrun`. In a single process, each function here has no effect."""

import gc
import os

import torch
from torch import Tensor, nn
from torch import distributed as dist

from wsseg.progress import SilentProgress, set_progress_callback


def join_ranks(device: str | torch.device) -> None:
    """Join the process group that `torchrun` started, each process on its own GPU. Only rank 0 reports progress."""
    if not dist.is_torchelastic_launched():
        return
    if not dist.is_initialized():
        is_cuda = torch.device(device).type == "cuda"
        if is_cuda:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if is_cuda else "gloo")
    if get_rank() > 0:
        set_progress_callback(SilentProgress())


def leave_ranks() -> None:
    """Destroy the process group. A thread of it that is still alive at exit aborts the process, and so the job."""
    if dist.is_initialized():
        gc.collect()
        dist.destroy_process_group()


def get_rank() -> int:
    """Return this process's rank, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def wrap_data_parallel(module: nn.Module) -> nn.Module:
    """Return `module` in a wrapper that averages its gradients over the ranks."""
    if get_world_size() == 1:
        return module
    # Many timm encoders have layers whose output no loss reads.
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def all_reduce_tensor(tensor: Tensor, operation: dist.ReduceOp.RedOpType) -> Tensor:
    """Return the element-wise reduction of `tensor` over the ranks. `tensor` is not modified."""
    if get_world_size() == 1:
        return tensor
    result = tensor.to("cuda" if dist.get_backend() == "nccl" else "cpu", copy=True)
    dist.all_reduce(result, operation)
    return result


def broadcast_state(module: nn.Module) -> None:
    """Copy rank 0's parameters and buffers of `module` to every rank."""
    if get_world_size() > 1:
        for tensor in module.state_dict().values():
            contiguous_tensor = tensor.contiguous()
            dist.broadcast(contiguous_tensor, 0)
            tensor.copy_(contiguous_tensor)
