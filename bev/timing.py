"""Timing a call."""

import statistics
import time
from collections.abc import Callable

_LEAST_CALLS = 3


def median_milliseconds(work: Callable[[], object], seconds: float = 2.0) -> float:
    """The median time of `work`, repeated for `seconds` after one call to warm up."""
    work()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
