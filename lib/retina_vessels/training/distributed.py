"""Data-parallel training under `torchrun`. Each rank takes its slice of the same batch."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, distributed

from retina_vessels.utils.device import choose_device


@contextlib.contextmanager
def init_process_group(device: str) -> Iterator[str]:
    """Join the process group if `torchrun` started this process, and yield this rank's device."""
    if not distributed.is_torchelastic_launched():
        yield device
        return
    on_gpu = choose_device(device).type == "cuda"
    if on_gpu:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(choose_device(device))
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def is_distributed() -> bool:
    """Return whether this process belongs to a process group."""
    return distributed.is_available() and distributed.is_initialized()


def get_world_size() -> int:
    """Return the number of ranks."""
    return distributed.get_world_size() if is_distributed() else 1


def get_rank() -> int:
    """Return this process's rank. Rank 0 writes the files."""
    return distributed.get_rank() if is_distributed() else 0


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Return the differentiable sum of `tensor` over all ranks."""
    return _AllReduceSum.apply(tensor) if is_distributed() else tensor


def all_reduce_mean(value: float, device: torch.device) -> float:
    """Return the mean of `value` over all ranks."""
    if not is_distributed():
        return value
    return float(all_reduce_sum(torch.tensor(value, device=device))) / get_world_size()


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.apply(gradient)
