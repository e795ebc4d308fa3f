"""From a log of poses: what the vehicle was doing, and where it went next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.structures.frame import LONGEST_GAP

STEP_SECONDS = 0.25
TIMES = STEP_SECONDS * np.arange(1, 21)  # of a trajectory's waypoints
_JITTER = 0.1  # seconds by which the last pose may fall short of the horizon


class DrivenPaths(NamedTuple):
    """One row for each frame of a log."""

    ego_states: Array  # (frames, 3)
    futures: Array  # (frames, waypoints, 2)

    @classmethod
    def of(cls, times: Array, poses: Array, scenes: Array) -> "DrivenPaths":
        """From each frame's time in seconds, (x, y, yaw) in the world, and scene."""
        return cls(ego_states(times, poses, scenes), futures(times, poses, scenes))

    @property
    def complete(self) -> Array:
        """(frames,) bool: those that have both a past and a future."""
        return known(self.ego_states) & known(self.futures)


def _runs(times: Array, scenes: Array) -> Iterator[Array]:
    """Stretches of consecutive frames that cross neither a scene's end nor a gap in the log."""
    gaps = np.diff(times)
    breaks = (scenes[1:] != scenes[:-1]) | (gaps > LONGEST_GAP) | (gaps <= 0)
    yield from np.split(np.arange(len(times)), np.flatnonzero(breaks) + 1)


def futures(times: Array, poses: Array, scenes: Array) -> Array:
    """(frames, waypoints, 2) in each frame's own ego frame; NaN where the log ends too soon.

    `poses` are (frames, 3): x, y and yaw.
    """
    paths = np.full((len(times), len(TIMES), 2), np.nan)
    positions = poses[:, 0] + 1j * poses[:, 1]
    for run in _runs(times, scenes):
        starts = run[times[run] + TIMES[-1] <= times[run[-1]] + _JITTER]
        ahead = np.interp(times[starts, None] + TIMES, times[run], positions[run])
        ahead -= positions[starts, None]
        ahead *= np.exp(-1j * poses[starts, 2:])
        paths[starts] = np.stack([ahead.real, ahead.imag], axis=-1)
    return paths


def ego_states(times: Array, poses: Array, scenes: Array) -> Array:
    """(frames, 3): speed, acceleration and yaw rate, from a pose and two before it; else NaN."""
    states = np.full((len(times), 3), np.nan)
    for run in _runs(times, scenes):
        seconds = np.diff(times[run])
        dx, dy, dyaw = np.diff(poses[run], axis=0).T
        heading = poses[run[1:], 2]
        forward = dx * np.cos(heading) + dy * np.sin(heading)
        speeds = np.copysign(np.hypot(dx, dy), forward) / seconds
        yaw_rates = np.angle(np.exp(1j * dyaw)) / seconds
        accelerations = np.diff(speeds) / ((seconds[1:] + seconds[:-1]) / 2)
        states[run[2:]] = np.column_stack([speeds[1:], accelerations, yaw_rates[1:]])
    return states


def known(values: Array) -> Array:
    """Which rows of `futures` or `ego_states` are there."""
    return ~np.isnan(values).any(axis=tuple(range(1, values.ndim)))
