"""The device, the mixed precision and, under `torchrun`, the processes that a run uses."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

from edgedet.core.errors import EdgedetError
from edgedet.models.torch_backend import choose_device

T = TypeVar("T")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def half_precision(self) -> torch.dtype | None:
        """The 16-bit type that this device computes natively, if any."""
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return torch.bfloat16 if self.device.type == "cpu" and native else None

    def from_first(self, value: T) -> T:
        """The first process's `value`, in every process."""
        shared = [value]
        if self.processes > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.processes > 1:
            distributed.all_reduce(values)
        return values / self.processes


@contextmanager
def open_hardware(name: str | None, alone: bool = False) -> Iterator[Hardware]:
    """`alone` is for a job that several processes cannot share."""
    device = choose_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if device.type == "cpu":
        _keep_freed_memory()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Hardware(device)
        return
    if alone:
        raise EdgedetError(
            "only `edgedet train` runs under torchrun: train there, then prune and export its checkpoint"
        )
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Hardware(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the system, and faulting it back in takes a third of a training step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
