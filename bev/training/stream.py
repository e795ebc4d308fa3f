"""An endless, seeded stream of batches, the same for any number of devices and loader processes."""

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


class Share(NamedTuple):
    """One process's part of a step: `passes` batches of `size` samples."""

    size: int
    passes: int

    @classmethod
    def of(cls, config: TrainConfig) -> "Share":
        own, left_over = divmod(config.batch_size, world_size())
        if left_over:
            raise InputError(
                f"train.batch_size is for all {world_size()} processes together; give a multiple of that"
            )
        size = max(size for size in range(1, min(config.device_batch, own) + 1) if own % size == 0)
        return cls(size, own // size)


class _Batches(IterableDataset[Any]):
    def __init__(self, source: SampleSource, share: Share, seed: int, first_step: int) -> None:
        self._source, self._batch_size, self._seed = source, share.size, seed
        self._first = first_step * share.passes

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        if worker:
            cv2.setNumThreads(0)
        shuffled_epoch, order = -1, np.zeros(0, int)
        for batch in itertools.count(
            (self._first + first) * world_size() + rank(), stride * world_size()
        ):
            samples = []
            for serial in range(batch * self._batch_size, (batch + 1) * self._batch_size):
                epoch, place = divmod(serial, len(self._source))
                if epoch != shuffled_epoch:
                    shuffled_epoch, order = (
                        epoch,
                        np.random.default_rng((self._seed, 0, epoch)).permutation(
                            len(self._source)
                        ),
                    )
                try:
                    samples.append(
                        self._source.draw(
                            int(order[place]), np.random.default_rng((self._seed, 1, serial))
                        )
                    )
                except InputError as error:
                    # Passed on as a value: raised in a worker, it would arrive wrapped in a traceback.
                    yield error
                    return
            yield self._source.collate(samples)


def batches(
    source: SampleSource,
    share: Share,
    seed: int,
    first_step: int,
    workers: int | None,
    on_gpu: bool,
) -> DataLoader[Any]:
    if workers is None:
        # On a small CPU, a loader process would only take cores from the network.
        cores = (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
        cores = max(cores // local_world_size(), 1)
        workers = min(cores - 1, 12) if on_gpu else cores // 6
    stream = _Batches(source, share, seed, first_step)
    return DataLoader(
        stream, batch_size=None, num_workers=workers, pin_memory=on_gpu, collate_fn=hand_over
    )
