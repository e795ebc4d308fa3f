"""Keyframe times, in tables whose converter did not write microseconds."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import notice

_USUAL_GAP = (
    0.005,
    1.2,
)  # seconds between keyframes; the ego's path is not followed across a longer one
_DATES = (9.4e8, 4.1e9)  # Unix time, from about 2000 to 2100
_MICROSECONDS_IN = {"nanoseconds": 1e-3, "milliseconds": 1e3, "seconds": 1e6}


def checked_times(times: Array, scenes: Array, source: Path) -> Array:
    """Seconds, from `times` read as if microseconds. Another unit is taken only if dates and gaps both prove it."""
    gaps = np.diff(times)[scenes[1:] == scenes[:-1]]
    if not len(gaps) or _within(gap := float(np.median(gaps)), _USUAL_GAP):
        return times
    for unit, factor in _MICROSECONDS_IN.items():
        if _within(gap * factor, _USUAL_GAP) and _within(float(np.median(times)) * factor, _DATES):
            notice(f"{source}: reading the timestamps as {unit}; other tools expect microseconds.")
            return times * factor
    notice(
        f"{source}: keyframes are {gap:.3g} s apart, so the ego's path cannot be followed for planning. "
        "If they are not, fix the timestamps: they must be microseconds."
    )
    return times


def _within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]
