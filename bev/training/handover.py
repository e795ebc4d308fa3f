"""Passing a batch from a loader process without /dev/shm, which is 64 MB in Docker."""

import os
import pickle
from multiprocessing.reduction import DupFd
from typing import Any

import torch
from torch.utils.data import get_worker_info


def hand_over(batch: Any) -> Any:
    """A loader's `collate_fn`. The training process receives the batch itself."""
    if get_worker_info() and hasattr(os, "memfd_create"):
        return _MemoryFile(batch)
    return batch


class _MemoryFile:
    """Travels as the descriptor of a file in memory, which no file system's quota limits."""

    def __init__(self, batch: Any) -> None:
        with os.fdopen(os.memfd_create("batch"), "wb") as file:
            _ArrayPickler(file, pickle.HIGHEST_PROTOCOL).dump(batch)
            file.flush()
            self._descriptor = DupFd(file.fileno())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._descriptor,)


class _ArrayPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """As arrays, tensors are written and read without a copy in between."""
        if isinstance(value, torch.Tensor):
            return torch.from_numpy, (value.numpy(),)
        return NotImplemented


def _unpack(descriptor: Any) -> Any:
    with os.fdopen(descriptor.detach(), "rb") as file:
        file.seek(0)
        return pickle.load(file)
