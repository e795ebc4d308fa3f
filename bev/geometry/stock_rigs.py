"""Rigs that need no file."""

import numpy as np

from bev.arrays import Size
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import PINHOLE, Fisheye, Lens
from bev.geometry.poses import mounted
from bev.geometry.rig import Rig

# Position, heading in degrees and focal length at 1600 pixels across, rounded from a nuScenes car.
_RING = {
    "CAM_FRONT_LEFT": ((1.52, 0.49, 1.51), 55, 1266),
    "CAM_FRONT": ((1.70, 0.02, 1.51), 0, 1266),
    "CAM_FRONT_RIGHT": ((1.55, -0.49, 1.50), -56, 1266),
    "CAM_BACK_LEFT": ((1.04, 0.48, 1.59), 109, 1266),
    "CAM_BACK": ((0.03, 0.00, 1.58), 180, 809),
    "CAM_BACK_RIGHT": ((1.01, -0.48, 1.56), -111, 1266),
}
_NUSCENES_SIZE = (1600, 900)
_NUSCENES_CENTRE_ROW = 0.535  # the principal point, as a share of the height
_RING_PITCH = 0.06  # radians down

# Position, and heading in degrees.
_FISHEYES = {
    "front": ((3.3, 0, 0.9), 0),
    "left": ((1.9, 1, 1.1), 90),
    "back": ((-0.9, 0, 1), 180),
    "right": ((1.9, -1, 1.1), -90),
}
_FISHEYE_LENS = Fisheye((0.02, -0.008, 0.0, 0.0))
_FISHEYE_FOV = np.radians(190)
_FISHEYE_PITCH = 0.25  # radians down

SIM_SIZE = (384, 176)


def _centred(
    size: Size, focal: float, pose: np.ndarray, lens: Lens = PINHOLE, row: float = 0.5
) -> Camera:
    intrinsics = intrinsic_matrix(focal, focal, (size[0] - 1) / 2, row * size[1] - 0.5)
    return Camera(size, intrinsics, pose, lens)


def nuscenes_rig() -> Rig:
    """A nominal nuScenes car: what a checkpoint of the original code was trained on."""
    cameras = {}
    for name, (position, yaw, focal) in _RING.items():
        pose = mounted(position, np.radians(yaw))
        cameras[name] = _centred(_NUSCENES_SIZE, focal, pose, row=_NUSCENES_CENTRE_ROW)
    return Rig(cameras)


def ring_rig(size: Size = SIM_SIZE, zoom: float = 1.0, lift: float = 0.0) -> Rig:
    """The simulator's six cameras, laid out as on a nuScenes car and tipped down a little.

    `zoom` scales the focal lengths, and `lift` raises the cameras by so many metres.
    """
    cameras = {}
    for name, (position, yaw, focal) in _RING.items():
        pose = mounted(np.add(position, (0, 0, lift)), np.radians(yaw), _RING_PITCH)
        cameras[name] = _centred(size, zoom * focal * size[0] / _NUSCENES_SIZE[0], pose)
    return Rig(cameras)


def random_rig(rng: np.random.Generator, size: Size = SIM_SIZE) -> Rig:
    """Six cameras all round, with other lenses, heights and angles each time."""
    height = rng.uniform(1.2, 2.1)
    cameras = {}
    for name, ((x, y, _), heading, _) in _RING.items():
        fov = np.radians(rng.uniform(75, 100) if name == "CAM_BACK" else rng.uniform(58, 84))
        position = np.array([x, y, height]) + rng.normal(0, (0.2, 0.1, 0.06))
        yaw = np.radians(heading + rng.normal(0, 3))
        pitch = rng.uniform(0.04, 0.1)
        roll = rng.normal(0, 0.01)
        focal = size[0] / 2 / np.tan(fov / 2)
        cameras[name] = _centred(size, focal, mounted(position, yaw, pitch, roll))
    return Rig(cameras)


def fisheye_rig(size: Size = (800, 480)) -> Rig:
    """Four 190 degree lenses in the grille, mirrors and tailgate, tipped down for parking."""
    cameras = {}
    for name, (position, yaw) in _FISHEYES.items():
        pose = mounted(position, np.radians(yaw), _FISHEYE_PITCH)
        cameras[name] = _centred(size, size[0] / _FISHEYE_FOV, pose, _FISHEYE_LENS)
    return Rig(cameras)
