"""An endless, seeded stream of batches, the same for any number of devices and loaders."""

import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from bev.errors import InputError
from bev.ranks import local_world_size, rank, world_size
from bev.training.config import TrainConfig
from bev.training.handover import hand_over
from bev.training.task import SampleSource

# Independent random streams of one seed.
_ORDER_STREAM = 0
_AUGMENTATION_STREAM = 1

_MOST_WORKERS = 12
_CPU_CORES_PER_WORKER = 6  # on a small CPU, a loader process would only take the network's cores


class Share(NamedTuple):
    """One process's part of a step: `passes` batches of `size` samples."""

    size: int
    passes: int

    @classmethod
    def of(cls, config: TrainConfig) -> "Share":
        """The fewest equal batches that each fit `train.device_batch`."""
        own, left_over = divmod(config.batch_size, world_size())
        if left_over:
            raise InputError(
                f"train.batch_size is for all {world_size()} processes together; "
                "give a multiple of that"
            )
        sizes = range(1, min(config.device_batch, own) + 1)
        size = max(size for size in sizes if own % size == 0)
        return cls(size, own // size)


class _Batches(IterableDataset[Any]):
    """The job's batches are numbered, and dealt out in turn to its processes and their workers."""

    def __init__(self, source: SampleSource, share: Share, seed: int, first_step: int) -> None:
        self._source = source
        self._batch_size = share.size
        self._seed = seed
        self._first = first_step * share.passes  # among this process's batches
        self._epoch = -1
        self._order = np.zeros(0, int)  # of the samples in that epoch

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker:
            cv2.setNumThreads(0)
        first = self._first + (worker.id if worker else 0)
        workers = worker.num_workers if worker else 1
        for own_number in itertools.count(first, workers):
            number = own_number * world_size() + rank()
            serials = range(number * self._batch_size, (number + 1) * self._batch_size)
            try:
                samples = [self._draw(serial) for serial in serials]
            except InputError as error:
                # Passed on as a value: raised in a worker, it would arrive wrapped in a traceback.
                yield error
                return
            yield self._source.collate(samples)

    def _draw(self, serial: int) -> Any:
        """The job's sample of this number, which depends on nothing else but the seed."""
        epoch, place = divmod(serial, len(self._source))
        if epoch != self._epoch:
            shuffler = np.random.default_rng((self._seed, _ORDER_STREAM, epoch))
            self._order = shuffler.permutation(len(self._source))
            self._epoch = epoch
        rng = np.random.default_rng((self._seed, _AUGMENTATION_STREAM, serial))
        return self._source.draw(int(self._order[place]), rng)


def batches(
    source: SampleSource,
    share: Share,
    seed: int,
    first_step: int,
    workers: int | None,
    on_gpu: bool,
) -> DataLoader[Any]:
    """This process's batches from `first_step` on. An `InputError` comes in place of its batch.

    `workers` is the number of loader processes; by default, what the cores allow.
    """
    if workers is None:
        workers = _default_workers(on_gpu)
    stream = _Batches(source, share, seed, first_step)
    return DataLoader(
        stream, batch_size=None, num_workers=workers, pin_memory=on_gpu, collate_fn=hand_over
    )


def _default_workers(on_gpu: bool) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    own_cores = max((cores or 1) // local_world_size(), 1)
    if on_gpu:
        return min(own_cores - 1, _MOST_WORKERS)
    return own_cores // _CPU_CORES_PER_WORKER
