"""A thread pool for work that releases the interpreter lock, such as decoding images."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import cv2

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in order, on as many threads as OpenCV may use (`cv2.setNumThreads`)."""
    threads = min(cv2.getNumThreads(), _MOST_THREADS)
    if threads <= 1:
        return [function(item) for item in items]
    return list(_pool(os.getpid(), threads).map(function, items))


@contextmanager
def in_background() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that starts a job once the one before has ended.

    A job's error is raised by the next call.
    """
    with ThreadPoolExecutor(1) as pool:
        running: Future[object] = pool.submit(lambda: None)

        def start(job: Callable[[], object]) -> None:
            nonlocal running
            running.result()
            running = pool.submit(job)

        yield start
        running.result()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    # Keyed by process: a forked loader inherits the pool, but not its threads.
    return ThreadPoolExecutor(threads)
