"""Timing two pieces of work side by side."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], object]

_PRINT_ANSWER = """
import json
with open("/proc/self/status") as status:
    kilobytes = next(int(row.split()[1]) for row in status if row.startswith("VmHWM"))
print(json.dumps([answer, kilobytes * 1024 / 1e6]))
"""


def side_by_side(
    theirs: Work, ours: Work, rounds: int = 5, seconds: float = 0.3
) -> tuple[float, float]:
    """Median milliseconds. They take turns, so that a change in the machine's load touches both."""
    theirs()
    ours()
    their_times = []
    our_times = []
    for _ in range(rounds):
        their_times += _repeat(theirs, seconds)
        our_times += _repeat(ours, seconds)
    return 1000 * statistics.median(their_times), 1000 * statistics.median(our_times)


def _repeat(work: Work, seconds: float) -> list[float]:
    """The seconds that each call took, of as many as start within `seconds`."""
    times = []
    start = time.perf_counter()
    end = start + seconds
    while start < end:
        work()
        now = time.perf_counter()
        times.append(now - start)
        start = now
    return times


def print_row(name: str, theirs: float, ours: float) -> None:
    """A Markdown row of two times and their ratio."""
    shown = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in (theirs, ours))
    print(f"| {name} | {' | '.join(shown)} | {theirs / ours:.1f}x |", flush=True)


def in_fresh_process(code: str) -> tuple[Any, float]:
    """The JSON value that the code leaves in `answer`, and its peak memory in MB (Linux)."""
    program = f"answer = None\n{code}\n{_PRINT_ANSWER}"
    output = subprocess.run(
        [sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    answer, megabytes = json.loads(output.splitlines()[-1])
    return answer, megabytes
