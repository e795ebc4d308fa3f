"""Rigid transforms as 4 x 4 matrices, named `a_from_b`."""

import numpy as np
from numpy.typing import ArrayLike
from pyquaternion import Quaternion

from bev.arrays import Array, frozen

IDENTITY = frozen(np.eye(4))
# A camera (x right, y down, z forward) that looks along its body's x axis (x forward, y left, z up).
BODY_FROM_OPTICAL = frozen([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def rotation_matrices(quaternions_wxyz: ArrayLike) -> Array:
    """(..., 4) -> (..., 3, 3). pyquaternion takes one at a time, and a board has no SciPy."""
    quaternions = np.asarray(quaternions_wxyz, dtype=np.float64)
    unit = quaternions / np.linalg.norm(quaternions, axis=-1, keepdims=True)
    cross = np.zeros((*unit.shape[:-1], 3, 3))
    cross[..., (2, 0, 1), (1, 2, 0)] = unit[..., 1:]
    cross[..., (1, 2, 0), (2, 0, 1)] = -unit[..., 1:]
    return np.eye(3) + 2 * unit[..., :1, None] * cross + 2 * cross @ cross


def quaternion_wxyz(pose: Array) -> list[float]:
    quaternion = Quaternion(matrix=pose[:3, :3], atol=1e-4).normalised.elements
    return (quaternion if quaternion[0] >= 0 else -quaternion).tolist()


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> Array:
    """(..., 3, 3) and (..., 3) -> (..., 4, 4)."""
    pose = np.zeros((*np.shape(rotation)[:-2], 4, 4))
    pose[..., :3, :3] = rotation
    pose[..., :3, 3] = translation
    pose[..., 3, 3] = 1
    return pose


def turn(axis: int, angle: ArrayLike) -> Array:
    """Right-handed rotations about x (0), y (1) or z (2): (...) -> (..., 4, 4)."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    pose = np.broadcast_to(IDENTITY, (*np.shape(angle), 4, 4)).copy()
    pose[..., first, first] = pose[..., second, second] = np.cos(angle)
    pose[..., second, first] = np.sin(angle)
    pose[..., first, second] = -np.sin(angle)
    return pose


def random_turn(degrees: float, rng: np.random.Generator) -> Array:
    """With this deviation about each axis."""
    roll, pitch, yaw = np.radians(rng.normal(0, degrees, 3))
    return turn(2, yaw) @ turn(1, pitch) @ turn(0, roll)


def planar_pose(x: ArrayLike, y: ArrayLike, yaw: ArrayLike, z: ArrayLike = 0.0) -> Array:
    pose = turn(2, yaw)
    pose[..., 0, 3], pose[..., 1, 3], pose[..., 2, 3] = x, y, z
    return pose


def mounted(position: ArrayLike, yaw: float, pitch: float = 0.0, roll: float = 0.0) -> Array:
    """`ego_from_camera` of a camera turned left by `yaw`, down by `pitch` and clockwise by `roll`."""
    pose = turn(2, yaw) @ turn(1, pitch) @ turn(0, roll) @ BODY_FROM_OPTICAL
    pose[:3, 3] = position
    return pose


def invert(pose: Array) -> Array:
    rotation = np.swapaxes(pose[..., :3, :3], -1, -2)
    return make_pose(rotation, -(rotation @ pose[..., :3, 3:])[..., 0])


def transform(pose: Array, points: Array) -> Array:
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
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        return False
    rotation = pose[:3, :3]
    error = max(
        np.abs(rotation @ rotation.T - IDENTITY[:3, :3]).max(), np.abs(pose[3] - IDENTITY[3]).max()
    )
    return bool(error < 1e-3 and np.linalg.det(rotation) > 0)
