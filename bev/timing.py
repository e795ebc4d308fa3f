"""Timing a call."""

import statistics
import time
from collections.abc import Callable


def median_milliseconds(work: Callable[[], object], seconds: float = 2.0) -> float:
    """After one call to warm up, over at least three calls."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
