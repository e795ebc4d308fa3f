"""An endless, seeded stream of batches, the same for any number of loader processes."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from bev.errors import InputError
from bev.nn.task import SampleSource


class _Batches(IterableDataset[Any]):
    def __init__(self, source: SampleSource, batch_size: int, seed: int) -> None:
        self._source, self._batch_size, self._seed = source, batch_size, seed

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        if worker:
            cv2.setNumThreads(0)
        shuffled_epoch, order = -1, np.zeros(0, int)
        for step in itertools.count(first, stride):
            samples = []
            for serial in range(step * self._batch_size, (step + 1) * self._batch_size):
                epoch, place = divmod(serial, len(self._source))
                if epoch != shuffled_epoch:
                    shuffled_epoch, order = (
                        epoch,
                        np.random.default_rng((self._seed, 0, epoch)).permutation(len(self._source)),
                    )
                try:
                    samples.append(self._source.draw(int(order[place]), np.random.default_rng((self._seed, 1, serial))))
                except InputError as error:
                    # Passed on as a value: raised in a worker, it would arrive wrapped in a traceback.
                    yield error
                    return
            yield self._source.collate(samples)


def batches(source: SampleSource, batch_size: int, seed: int, workers: int | None, on_gpu: bool) -> DataLoader[Any]:
    if workers is None:
        # On a small CPU, a loader process would only take cores from the network.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(cores - 1, 12) if on_gpu else cores // 6
    stream = _Batches(source, batch_size, seed)
    return DataLoader(stream, batch_size=None, num_workers=workers, pin_memory=on_gpu, collate_fn=_unchanged)


def _unchanged(batch: Any) -> Any:
    return batch
