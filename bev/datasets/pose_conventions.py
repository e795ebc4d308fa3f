"""Whose poses a log holds, and which way is up, judged by how a vehicle moves.

A vehicle stays upright and travels along its x axis. A reading of the log under which it does not
is wrong, and another under which it does names the cause.
"""

from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.poses_file import PoseLog
from bev.errors import InputError, notice, unknown
from bev.geometry.poses import BODY_FROM_OPTICAL, IDENTITY, invert, make_pose
from bev.geometry.rig import Rig

_EGO = "ego"
_STEEPEST = 35.0  # degrees of tilt; no road is steeper
_TILTED_SHARE = 0.05  # of the poses, which may be outliers
_MOST_SLIP = 25.0  # degrees between the heading and the travel
_MOST_CLIMB = 45.0  # degrees between the vehicle's own floor and the travel
_TIE = 5.0  # degrees of misfit, within which two readings are as good
_LEAST_STEP = 0.25  # metres; the direction of a shorter step is noise
_FASTEST = 120.0  # metres a second
_MOST_JUDGED = 2000  # poses
_ORIGIN_TOLERANCE = 0.05
_TRUST = f"If the poses are right, add the line `# pose of: {_EGO}`"


class _Motion(NamedTuple):
    """How the body of some poses moves. Angles are degrees; travel's are 0 if there is none."""

    tilt: float  # of its z axis from the world's, but for outliers
    slip: float  # the mean angle of the travel from its x axis, forwards or backwards
    climb: float  # the mean angle of the travel from its x-y plane
    reverses: bool  # more than it goes forwards
    moves: bool

    @classmethod
    def of(cls, poses: Array) -> "_Motion":
        poses = poses[:: len(poses) // _MOST_JUDGED + 1]
        tilt = float(np.quantile(_degrees(poses[:, 2, 2]), 1 - _TILTED_SHARE))
        stops = [poses[0]]
        for pose in poses:
            if np.linalg.norm(pose[:3, 3] - stops[-1][:3, 3]) > _LEAST_STEP:
                stops.append(pose)
        if len(stops) == 1:
            return cls(tilt, 0.0, 0.0, reverses=False, moves=False)
        path = np.array(stops)
        # In a bend, a step runs midway between the headings at its two ends.
        midway = path[:-1, :3, :3] + path[1:, :3, :3]
        steps = np.einsum("nij,ni->nj", midway, np.diff(path[:, :3, 3], axis=0))
        ahead, _, up = steps.T / np.maximum(np.linalg.norm(steps, axis=1), np.finfo(float).eps)
        slip = float(_degrees(np.abs(ahead)).mean())
        climb = 90 - float(_degrees(np.abs(up)).mean())
        return cls(tilt, slip, climb, reverses=bool(ahead.mean() < 0), moves=True)

    @property
    def is_upright(self) -> bool:
        return self.tilt < _STEEPEST

    @property
    def is_driving(self) -> bool:
        """Upright and forwards, as far as it moves at all."""
        return self.is_upright and self.slip < _MOST_SLIP and not self.reverses

    @property
    def misfit(self) -> float:
        return self.tilt + self.slip


def ego_poses_in(log: PoseLog, rig: Rig, source: str) -> Array:
    """(rows, 4, 4) `world_from_ego`, with z up. `source` names the file in notices."""
    subject = log.subject
    if subject not in ("", _EGO, *rig):
        raise unknown("`# pose of:`", subject, [_EGO, *rig])
    if not subject and log.is_tum:
        subject = _camera_that_fits(log.poses, rig)
        if subject:
            notice(f"{source}: reading it as the path of the camera '{subject}', in metres.")
    if subject not in ("", _EGO):
        return _of_camera(log.poses, rig[subject].ego_from_camera)

    motion = _Motion.of(log.poses)
    if not motion.is_upright or not (subject or motion.is_driving):
        _refuse_mistakes(log, motion)
        direction = "backwards" if motion.slip < _MOST_SLIP else "sideways"
        notice(f"{source}: by these poses, the vehicle mostly moves {direction}; its x is ahead.")
    return log.poses


def refuse_impossible_speed(times: Array, poses: Array) -> None:
    """Millimetres, or a clock in another unit."""
    if len(times) > 1:
        speed = np.median(np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1) / np.diff(times))
        if speed > _FASTEST:
            raise InputError(
                f"the vehicle would move at {speed:.0f} m/s; give x, y and z in metres, "
                "and time in seconds"
            )


def _degrees(cosines: Array) -> Array:
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def _of_camera(world_from_camera: Array, ego_from_camera: Array) -> Array:
    """A world that is not upright, such as the first camera's frame, is replaced.

    The new one starts at the first ego pose, and its z is the vehicle's own on average.
    """
    poses = world_from_camera @ invert(ego_from_camera)
    if _Motion.of(poses).is_upright:
        return poses
    up = poses[:, :3, 2].mean(axis=0)
    left = np.cross(up, poses[0, :3, 0])
    axes = np.column_stack([np.cross(left, up), left, up])
    return invert(make_pose(axes / np.linalg.norm(axes, axis=0), poses[0, :3, 3])) @ poses


def _camera_that_fits(poses: Array, rig: Rig) -> str:
    """The camera whose path this is, or "" if it is no better as a camera's than as the ego's."""
    starts_at_origin = np.allclose(poses[0], IDENTITY, atol=_ORIGIN_TOLERANCE)
    poses = poses[:: len(poses) // _MOST_JUDGED + 1]
    misfits = {}
    for name, camera in rig.items():
        mount = camera.ego_from_camera
        if starts_at_origin or _Motion.of(poses @ invert(mount)).is_upright:
            motion = _Motion.of(_of_camera(poses, mount))
            if motion.is_driving:
                misfits[name] = motion.misfit
    as_ego = _Motion.of(poses)
    if as_ego.is_upright:
        misfits = {_EGO: as_ego.misfit} | misfits
    best = [name for name, misfit in misfits.items() if misfit <= min(misfits.values()) + _TIE]
    if not best or best == [_EGO] or (_EGO in best and not as_ego.reverses):
        return ""
    if len(best) > 1:
        raise InputError(
            f"this may be the path of {' or '.join(best)}; "
            f"say whose in a first line such as `# pose of: {best[0]}`"
        )
    return best[0]


def _refuse_mistakes(log: PoseLog, motion: _Motion) -> None:
    """Returns if the vehicle may really move like that, as in reverse or on omni wheels."""
    poses = log.poses
    reordered = log._replace(quaternions=np.roll(log.quaternions, -1 if log.is_tum else 1, axis=1))
    order = "wxyz, where TUM's are xyzw" if log.is_tum else "xyzw, in the columns of wxyz"
    as_optical = poses @ invert(BODY_FROM_OPTICAL)
    readings = {f"the quaternions are {order}": reordered.poses}
    if not motion.is_upright or motion.slip >= _MOST_SLIP:  # in reverse, an inverse fits too
        readings["the poses are inverted (ego_from_world)"] = invert(poses)
    camera = "they are a camera's (x right, y down, z ahead), which `# pose of: CAMERA` declares"
    is_optical = _Motion.of(as_optical).is_driving or (
        motion.moves and _Motion.of(_of_camera(poses, BODY_FROM_OPTICAL)).is_driving
    )
    causes = [cause for cause, each in readings.items() if _Motion.of(each).is_driving]
    if is_optical:
        causes.append(camera)

    if not motion.is_upright:
        fault = f"the vehicle would be tilted by {motion.tilt:.0f} degrees"
    elif motion.climb > _MOST_CLIMB:
        fault = "the vehicle would move along its own z axis"
    elif causes:
        fault = f"the vehicle would move {'backwards' if motion.slip < _MOST_SLIP else 'sideways'}"
    else:
        return
    advice = (
        "give the ego's poses (x ahead, y left, z up) in a world with z up, "
        "or declare a camera's by a line `# pose of: CAMERA`"
    )
    if causes:
        advice = "that is explained if " + ", or if ".join(causes)
    raise InputError(f"{fault}; {advice}" + (f". {_TRUST}" if motion.is_upright else ""))
