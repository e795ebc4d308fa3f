"""Timing two pieces of work side by side."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], object]


def side_by_side(
    theirs: Work, ours: Work, rounds: int = 5, seconds: float = 0.3
) -> tuple[float, float]:
    """Median milliseconds. They take turns, so that a change in the machine's load touches both."""
    times: tuple[list[float], list[float]] = [], []
    theirs(), ours()
    for _ in range(rounds):
        for work, own in zip((theirs, ours), times, strict=True):
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                work()
                own.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[0]), 1000 * statistics.median(times[1])


def print_row(name: str, theirs: float, ours: float) -> None:
    shown = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in (theirs, ours))
    print(f"| {name} | {' | '.join(shown)} | {theirs / ours:.1f}x |", flush=True)


def in_fresh_process(code: str) -> tuple[Any, float]:
    """Run code that leaves a JSON value in `answer`. Returns it, and the peak memory in MB (Linux)."""
    peak = (
        "next(int(row.split()[1]) for row in open('/proc/self/status') if row.startswith('VmHWM'))"
    )
    program = (
        f"answer = None\n{code}\nimport json; print(json.dumps([answer, {peak} * 1024 / 1e6]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    answer, megabytes = json.loads(output.splitlines()[-1])
    return answer, megabytes
