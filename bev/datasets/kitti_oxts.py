"""KITTI's clocks, and the poses of its OXTS inertial unit."""

from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.kitti_sensors import parse_numbers
from bev.errors import InputError, concerning
from bev.geometry.poses import axis_rotation
from bev.io.documents import read_text

_EARTH_RADIUS = 6378137.0  # metres
_OXTS_NUMBERS = 30


def read_timestamps(sensor: Path, frames: Sequence[int]) -> Array:
    """(frames,) Unix seconds, the clock taken as UTC. Line n of the file is frame n.

    It is NaN for a blank line, which marks a lost measurement, and throughout without the file.
    """
    path = sensor / "timestamps.txt"
    times = np.full(len(frames), np.nan)
    if not path.is_file():
        return times
    lines = read_text(path).splitlines()
    for place, frame in enumerate(frames):
        if frame >= len(lines):
            raise InputError(f"{path} has {len(lines)} lines, and so no time for frame {frame}")
        if lines[frame].strip():
            with concerning(f"{path}, line {frame + 1}"):
                times[place] = _seconds(lines[frame].strip())
    return times


def read_oxts(paths: Sequence[Path]) -> Array:
    """(n, 4, 4) `world_from_imu`. The world is east, north and up from the first position.

    As in the devkit, positions are Mercator's, scaled to be true at the first latitude:

        x = s R lon,  y = s R ln tan(pi / 4 + lat / 2),  s = cos lat_0
    """
    rows = []
    for path in paths:
        words = read_text(path).split()
        with concerning(path):
            rows.append(parse_numbers(words, _OXTS_NUMBERS)[:6])
            if abs(rows[-1][0]) >= 90:
                raise InputError(f"the first number, {words[0]}, is not a latitude")
    latitude, longitude, altitude, roll, pitch, yaw = np.transpose(rows)
    radius = _EARTH_RADIUS * np.cos(np.radians(latitude[0]))
    east = radius * np.radians(longitude)
    north = radius * np.log(np.tan(np.pi / 4 + np.radians(latitude) / 2))
    positions = np.column_stack([east, north, altitude])
    poses = axis_rotation(2, yaw) @ axis_rotation(1, pitch) @ axis_rotation(0, roll)
    poses[:, :3, 3] = positions - positions[0]
    return poses


def _seconds(text: str) -> float:
    whole, _, fraction = text.partition(".")
    try:
        moment = datetime.fromisoformat(whole).replace(tzinfo=timezone.utc)
        return moment.timestamp() + float(f"0.{fraction}")
    except ValueError:
        raise InputError(f"'{text}' is not a time such as 2011-09-26 13:04:32.345808896") from None
