"""The processes that `torchrun` started. Without it there is one, and PyTorch is not imported."""

import atexit
import os
from typing import Any, TypeVar

T = TypeVar("T")


def rank() -> int:
    """This process's number in the whole job, from 0."""
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    """The number of processes in the whole job."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_WORLD_SIZE" in os.environ else 1


def local_rank() -> int:
    """This process's number on its machine, from 0."""
    return int(os.environ.get("LOCAL_RANK", 0)) if world_size() > 1 else 0


def local_world_size() -> int:
    """The number of processes on this machine."""
    return int(os.environ["LOCAL_WORLD_SIZE"]) if world_size() > 1 else 1


def join_processes() -> None:
    """Connect to the other processes, once.

    GPUs exchange their tensors directly; Python objects go by the CPU.
    """
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        atexit.register(distributed.destroy_process_group)


def gather(value: T) -> list[T]:
    """Every process's value, in every process. None goes on until all have arrived."""
    if world_size() == 1:
        return [value]
    from torch import distributed

    join_processes()
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values
