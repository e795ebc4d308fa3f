"""Giving a recording's frames their poses, and each camera the pose at its own exposure."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.pose_conventions import ego_poses_in, refuse_impossible_speed
from bev.datasets.poses_file import PoseLog, read_pose_log
from bev.datasets.shots import Shot, listed
from bev.errors import InputError, concerning, notice
from bev.geometry.poses import interpolate_poses
from bev.geometry.rig import Rig
from bev.io.images import IMAGE_SUFFIXES
from bev.io.names import composed
from bev.structures.frame import LONGEST_GAP

_NO_ROW = -1
_SAME_INSTANT = 1e-3  # seconds
_LAST_NUMBER = re.compile(r"(\d+(?:\.\d+)?)\D*$")


class ShotPoses(NamedTuple):
    """When and where a recording's frames were taken. What is unknown is NaN."""

    times: Array  # (frames,) seconds
    world_from_ego: Array  # (frames, 4, 4)
    exposures: dict[str, Array]  # by camera: (frames, 4, 4) `world_from_ego` when it fired

    @classmethod
    def unknown(cls, shots: Sequence[Shot]) -> "ShotPoses":
        """The images' own times, if any, and no poses."""
        times = np.array([shot.time for shot in shots], np.float64)  # None is NaN
        return cls(times, np.full((len(shots), 4, 4), np.nan), {})


def read_shot_poses(path: Path, shots: Sequence[Shot], rig: Rig) -> ShotPoses:
    """The poses of a file, by the frames' names, else by time, else in order."""
    log = read_pose_log(path)
    image_times = ShotPoses.unknown(shots).times
    with concerning(path):
        poses = ego_poses_in(log, rig, str(path))
        if log.frames is not None:
            placed = _by_row(_rows_by_name(log.frames, shots), log.times, poses, shots)
        elif _counts_frames(log) and len(poses) == len(shots):
            placed = _by_row(np.arange(len(shots)), None, poses, shots)
        elif not np.isnan(image_times).any():
            placed = _by_time(log, poses, image_times, shots)
        elif len(poses) == len(shots):
            notice(f"{path}: the images' names hold no times, so each takes the next pose.")
            placed = _by_row(np.arange(len(shots)), log.times, poses, shots)
        else:
            raise InputError(
                f"{len(poses)} poses cannot be matched with {len(shots)} frames whose names, such "
                f"as '{shots[0].name}', hold no times; add the column `frame`"
            )
    lacks_pose = np.isnan(placed.world_from_ego[:, 0, 0])
    if lacks_pose.any():
        notice(f"{path} has no pose for {listed(shots, lacks_pose.tolist())}.")
    return placed


def _counts_frames(log: PoseLog) -> bool:
    """A TUM trajectory of frames without a clock has their numbers for times."""
    numbers = np.arange(len(log.positions))
    return log.is_tum and bool(np.all(log.times == numbers))


def _by_time(log: PoseLog, poses: Array, times: Array, shots: Sequence[Shot]) -> ShotPoses:
    """The log reaches one of its steps beyond each end, but not across a gap."""
    logged = log.times
    assert logged is not None
    if _counts_frames(log) and len(logged) > 1:
        raise InputError(
            f"its times, 0 to {len(logged) - 1}, may be seconds or frame numbers, and there are "
            f"{len(shots)} frames; give a pose for each frame, or a poses.csv"
        )
    refuse_impossible_speed(logged, poses)
    step = min(np.median(np.diff(logged)), LONGEST_GAP) if len(logged) > 1 else 0
    edges = np.concatenate([[-np.inf], logged, [np.inf]])
    after = np.searchsorted(edges, times)
    nearest = np.minimum(edges[after] - times, times - edges[after - 1])
    gaps = edges[after] - edges[after - 1]
    is_covered = (gaps <= LONGEST_GAP) | (nearest <= np.isinf(gaps) * step + _SAME_INSTANT)
    if not is_covered.any():
        raise InputError(
            f"no pose is near an image in time: the poses run from {logged[0]:.3f} to "
            f"{logged[-1]:.3f} s, and the images from {times.min():.3f} to {times.max():.3f} s. "
            "Put them on one clock (a video's starts at 0), or add the column `frame`"
        )
    world_from_ego = interpolate_poses(logged, poses, times, LONGEST_GAP)
    world_from_ego[~is_covered] = np.nan
    return ShotPoses(times, world_from_ego, _exposures(logged, poses, times, shots))


def _by_row(rows: Array, logged: Array | None, poses: Array, shots: Sequence[Shot]) -> ShotPoses:
    """`rows` are each frame's in the log. Its times, if it has any, replace the images' own."""
    posed = np.flatnonzero(rows != _NO_ROW)
    times = ShotPoses.unknown(shots).times
    world_from_ego = np.full((len(shots), 4, 4), np.nan)
    world_from_ego[posed] = poses[rows[posed]]
    if logged is None:
        logged = times[posed]
        poses = world_from_ego[posed]
    else:
        _refuse_disorder(logged[rows[posed]], [shots[index].name for index in posed])
        times = _spread(np.arange(len(shots)), posed, logged[rows[posed]])
    if np.isnan(times).any():
        return ShotPoses(times, world_from_ego, {})
    refuse_impossible_speed(logged, poses)
    return ShotPoses(times, world_from_ego, _exposures(logged, poses, times, shots))


def _refuse_disorder(times: Array, names: list[str]) -> None:
    for index in np.flatnonzero(np.diff(times) <= 0)[:1]:
        raise InputError(
            f"frame {names[index + 1]} is not later than frame {names[index]}; "
            "name the images in order of time, with one row each"
        )


def _spread(frames: Array, timed: Array, times: Array) -> Array:
    """The times of all frames. Those without one are evenly spaced among the others."""
    if len(timed) == 1:
        return np.where(frames == timed[0], times[0], np.nan)
    interval = np.median(np.diff(times) / np.diff(timed))
    return np.interp(frames, timed, times) + interval * (frames - frames.clip(timed[0], timed[-1]))


def _exposures(
    logged: Array, poses: Array, times: Array, shots: Sequence[Shot]
) -> dict[str, Array]:
    """For the cameras that ever fire at another instant than their frame's."""
    exposures = {}
    for camera in {camera for shot in shots for camera, delay in shot.delays.items() if delay}:
        delays = np.array([shot.delays.get(camera, 0.0) for shot in shots])
        exposures[camera] = interpolate_poses(logged, poses, times + delays, LONGEST_GAP)
    return exposures


def _rows_by_name(frames: list[str], shots: Sequence[Shot]) -> Array:
    """Any camera's image may name the frame. A spreadsheet strips the zeros off a number."""
    stated = [composed(_without_suffix(frame)) for frame in frames]
    names = [[composed(name) for name in _names_of(shot)] for shot in shots]
    numbers = list(map(_number_in, stated))
    own_numbers = [_number_in(own[0]) for own in names]
    rows = _rows_by_key(stated, names)
    if all(None not in each and len(set(each)) == len(each) for each in (numbers, own_numbers)):
        _refuse_other_origin(set(numbers), set(own_numbers))
        by_number = _rows_by_key(numbers, [[number] for number in own_numbers])
        rows = np.where(rows == _NO_ROW, by_number, rows)
    if (rows == _NO_ROW).all():
        raise InputError(
            f"no row names a frame: the first says '{frames[0]}', and the first frame is "
            f"'{shots[0].name}'"
        )
    return rows


def _rows_by_key(keys: Sequence[object], wanted: Sequence[Sequence[object]]) -> Array:
    rows = {key: row for row, key in enumerate(keys)}
    return np.array([next((rows[key] for key in own if key in rows), _NO_ROW) for own in wanted])


def _refuse_other_origin(stated: set[Any], own: set[Any]) -> None:
    """Rows that count from 1 would give every frame its neighbour's pose."""
    if {min(stated), min(own)} == {0, 1} and {n - min(stated) + min(own) for n in stated} == own:
        raise InputError(
            f"its frames count from {min(stated)}, and the images from {min(own)}; renumber them"
        )


def _names_of(shot: Shot) -> list[str]:
    return [shot.name, *(image.stem for image in shot.images.values() if isinstance(image, Path))]


def _without_suffix(frame: str) -> str:
    return Path(frame).stem if Path(frame).suffix.lower() in IMAGE_SUFFIXES else frame


def _number_in(name: str) -> Decimal | None:
    match = _LAST_NUMBER.search(name)
    return Decimal(match[1]) if match else None
