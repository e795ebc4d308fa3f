"""Rigid transforms as 4 x 4 matrices, named `a_from_b`."""

import numpy as np
from numpy.typing import ArrayLike
from pyquaternion import Quaternion

from bev.arrays import Array, frozen

IDENTITY = frozen(np.eye(4))
# A camera (x right, y down, z forward) that looks ahead from a body (x forward, y left, z up).
BODY_FROM_OPTICAL = frozen([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
_RIGID_TOLERANCE = 1e-3


def rotation_matrices(quaternions_wxyz: ArrayLike) -> Array:
    """(..., 4) -> (..., 3, 3). pyquaternion takes one at a time, and a board has no SciPy."""
    quaternions = np.asarray(quaternions_wxyz, dtype=np.float64)
    unit = quaternions / np.linalg.norm(quaternions, axis=-1, keepdims=True)
    # R = I + 2 w [v] + 2 [v]^2, where [v] is the cross-product matrix of the vector part.
    cross = np.zeros((*unit.shape[:-1], 3, 3))
    cross[..., (2, 0, 1), (1, 2, 0)] = unit[..., 1:]
    cross[..., (1, 2, 0), (2, 0, 1)] = -unit[..., 1:]
    return np.eye(3) + 2 * unit[..., :1, None] * cross + 2 * cross @ cross


def quaternion_wxyz(pose: Array) -> list[float]:
    """The pose's rotation, with w not negative."""
    quaternion = Quaternion(matrix=pose[:3, :3], atol=1e-4).normalised.elements
    return (quaternion if quaternion[0] >= 0 else -quaternion).tolist()


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> Array:
    """(..., 3, 3) and (..., 3) -> (..., 4, 4)."""
    pose = np.zeros((*np.shape(rotation)[:-2], 4, 4))
    pose[..., :3, :3] = rotation
    pose[..., :3, 3] = translation
    pose[..., 3, 3] = 1
    return pose


def axis_rotation(axis: int, angle: ArrayLike) -> Array:
    """Right-handed rotations, in radians, about x (0), y (1) or z (2): (...) -> (..., 4, 4)."""
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    pose = np.broadcast_to(IDENTITY, (*np.shape(angle), 4, 4)).copy()
    pose[..., first, first] = np.cos(angle)
    pose[..., second, second] = np.cos(angle)
    pose[..., second, first] = np.sin(angle)
    pose[..., first, second] = -np.sin(angle)
    return pose


def euler_rotation(yaw: float, pitch: float, roll: float) -> Array:
    """4 x 4: about z, then the new y, then the new x. Radians."""
    return axis_rotation(2, yaw) @ axis_rotation(1, pitch) @ axis_rotation(0, roll)


def random_rotation(degrees: float, rng: np.random.Generator) -> Array:
    """4 x 4, with this standard deviation about each axis."""
    roll, pitch, yaw = np.radians(rng.normal(0, degrees, 3))
    return euler_rotation(yaw, pitch, roll)


def planar_pose(x: ArrayLike, y: ArrayLike, yaw: ArrayLike, z: ArrayLike = 0.0) -> Array:
    """(..., 4, 4) level poses, in the shape of `yaw`."""
    pose = axis_rotation(2, yaw)
    pose[..., 0, 3] = x
    pose[..., 1, 3] = y
    pose[..., 2, 3] = z
    return pose


def mounted(position: ArrayLike, yaw: float, pitch: float = 0.0, roll: float = 0.0) -> Array:
    """`ego_from_camera` of a camera turned left, down and clockwise by these radians."""
    pose = euler_rotation(yaw, pitch, roll) @ BODY_FROM_OPTICAL
    pose[:3, 3] = position
    return pose


def invert(pose: Array) -> Array:
    """(..., 4, 4) `a_from_b` -> `b_from_a`."""
    rotation = np.swapaxes(pose[..., :3, :3], -1, -2)
    return make_pose(rotation, -(rotation @ pose[..., :3, 3:])[..., 0])


def transform(pose: Array, points: Array) -> Array:
    """Move (..., 3) points."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def transform_planar(pose: Array, points: Array) -> Array:
    """Move (..., 2) points that lie on z = 0."""
    return points @ pose[:2, :2].T + pose[:2, 3]


def yaw_of(pose: Array) -> Array:
    return np.arctan2(pose[..., 1, 0], pose[..., 0, 0])


def levelled(pose: Array) -> Array:
    """The same position and heading, without pitch and roll."""
    return planar_pose(pose[..., 0, 3], pose[..., 1, 3], yaw_of(pose), pose[..., 2, 3])


def is_rigid(pose: Array) -> bool:
    """Whether this is a 4 x 4 rotation and translation, to within rounding."""
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        return False
    rotation = pose[:3, :3]
    rotation_error = np.abs(rotation @ rotation.T - IDENTITY[:3, :3]).max()
    last_row_error = np.abs(pose[3] - IDENTITY[3]).max()
    is_mirrored = np.linalg.det(rotation) <= 0
    return bool(max(rotation_error, last_row_error) < _RIGID_TOLERANCE and not is_mirrored)


def interpolate_poses(times: ArrayLike, poses: Array, at: ArrayLike, reach: float = 0.0) -> Array:
    """(n,) rising times, their (n, 4, 4) poses and (m,) times -> (m, 4, 4).

    Positions follow straight lines, and rotations the shortest arc (slerp). Beyond either end, the
    motion goes on for `reach`, in the unit of the times, and then stops.
    """
    times = np.asarray(times, np.float64)
    at = np.clip(np.asarray(at, np.float64), times[0] - reach, times[-1] + reach)
    after = np.minimum(np.maximum(np.searchsorted(times, at), 1), len(times) - 1)
    before = np.maximum(after - 1, 0)
    span = times[after] - times[before]
    share = np.divide(at - times[before], span, out=np.zeros_like(at), where=span > 0)[:, None]

    start = poses[before]
    end = poses[after]
    turn = _quaternions(start[:, :3, :3].swapaxes(1, 2) @ end[:, :3, :3])
    half_angle = np.arctan2(np.linalg.norm(turn[:, 1:], axis=1, keepdims=True), turn[:, :1])
    # sin(share * half_angle) / sin(half_angle), in a form that holds without a turn too
    scale = share * np.sinc(share * half_angle / np.pi) / np.sinc(half_angle / np.pi)
    part_of_turn = rotation_matrices(np.hstack([np.cos(share * half_angle), scale * turn[:, 1:]]))
    positions = start[:, :3, 3] + share * (end[:, :3, 3] - start[:, :3, 3])
    return make_pose(start[:, :3, :3] @ part_of_turn, positions)


def _quaternions(rotations: Array) -> Array:
    """(n, 3, 3) -> (n, 4) wxyz, with w not negative, from the largest row of 4 q q^T."""
    transposed = rotations.swapaxes(1, 2)
    trace = np.trace(rotations, axis1=1, axis2=2)
    outer = np.empty((len(rotations), 4, 4))
    outer[:, 0, 0] = 1 + trace
    outer[:, 0, 1:] = (rotations - transposed)[:, (2, 0, 1), (1, 2, 0)]
    outer[:, 1:, 0] = outer[:, 0, 1:]
    outer[:, 1:, 1:] = rotations + transposed + (1 - trace)[:, None, None] * np.eye(3)
    rows = outer[np.arange(len(outer)), outer.diagonal(axis1=1, axis2=2).argmax(axis=1)]
    return rows / np.copysign(np.linalg.norm(rows, axis=1, keepdims=True), rows[:, :1])
