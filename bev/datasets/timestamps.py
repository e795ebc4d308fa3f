"""Seconds, from timestamps whose unit is not stated, or not the one that is expected."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import notice
from bev.structures.frame import LONGEST_GAP

SMALLEST_TIMESTAMP = 1e9  # seconds since 1970, or any finer unit
_SECONDS_IN = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_DATES = (9.4e8, 4.1e9)  # Unix time, from about 2000 to 2100
_KEYFRAME_GAPS = (0.005, LONGEST_GAP)  # seconds
_IMAGE_GAPS = (0.0005, 600.0)  # seconds


def seconds_in_names(stamps: Array) -> Array | None:
    """The times of a recording's frames, from the timestamps in their names; None if in doubt.

    Small numbers are seconds. Large ones must be Unix time: `20240131093000` is not.
    """
    if stamps.max() < SMALLEST_TIMESTAMP:
        return stamps
    unit = _unix_unit(stamps, np.diff(stamps), _IMAGE_GAPS)
    return stamps * _SECONDS_IN[unit] if unit else None


class KeyframeClock:
    """The times of nuScenes-layout keyframes. Not every converter writes microseconds.

    `stated` are seconds if it did. Another unit is taken only if both dates and gaps prove it.
    """

    def __init__(self, stated: Array, scenes: Array) -> None:
        self.seconds = stated
        self._remark = ""
        gaps = np.diff(stated)[scenes[1:] == scenes[:-1]]
        if not len(gaps) or _median_within(gaps, _KEYFRAME_GAPS):
            return
        microsecond = _SECONDS_IN["microseconds"]
        unit = _unix_unit(stated / microsecond, gaps / microsecond, _KEYFRAME_GAPS)
        if unit:
            self.seconds = stated * (_SECONDS_IN[unit] / microsecond)
            self._remark = f"reading the timestamps as {unit}; other tools expect microseconds."
        else:
            self._remark = (
                f"keyframes are {np.median(gaps):.3g} s apart, so the ego's path cannot be "
                "followed for planning. If they are not, fix the timestamps: they must be "
                "microseconds."
            )

    def report(self, source: Path) -> None:
        """Say what is unusual about the timestamps, if anything."""
        if self._remark:
            notice(f"{source}: {self._remark}")


def _unix_unit(stamps: Array, gaps: Array, usual_gaps: tuple[float, float]) -> str | None:
    for unit, seconds in _SECONDS_IN.items():
        are_dates = _median_within(stamps * seconds, _DATES)
        if are_dates and (not len(gaps) or _median_within(gaps * seconds, usual_gaps)):
            return unit
    return None


def _median_within(values: Array, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] <= np.median(values) <= bounds[1])
