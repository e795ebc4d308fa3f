"""KITTI's calibration files, images and scans, in the ego frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from bev.arrays import Array, Size
from bev.errors import InputError, concerning
from bev.geometry.camera import Camera
from bev.geometry.poses import invert, is_rigid, make_pose, transform
from bev.io.documents import read_text
from bev.io.images import IMAGE_SUFFIXES

LABELLED_CAMERA = 2  # the left colour camera
# The lidar is on the car's centre line, 1.73 m above the road and 0.81 m ahead of the inertial
# unit, which is over the rear axle.
_LIDAR_IN_EGO = (0.81, 0.0, 1.73)
_OWN_ROOF = 2.5  # metres; nearer lidar returns are of the vehicle itself
_POINT_BYTES = 16  # x, y, z and reflectance, as float32


@dataclass(frozen=True)
class CalibrationFile:
    """Lines of `key: numbers`."""

    path: Path
    fields: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> "CalibrationFile":
        fields = {}
        for line in read_text(path).splitlines():
            key, _, numbers = line.partition(":")
            key = key.strip()
            if key and key in fields:
                raise InputError(f"{path}: '{key}' is given twice")
            fields[key] = numbers
        return cls(path, fields)

    def matrix(self, key: str, *shape: int) -> Array:
        if key not in self.fields:
            raise InputError(f"{self.path} has no '{key}'; is it KITTI's calibration, and whole?")
        with concerning(f"{self.path}: {key}"):
            return parse_numbers(self.fields[key].split(), int(np.prod(shape))).reshape(shape)

    def pose(self, key: str, translation: str = "") -> Array:
        """(4, 4), from a 3 x 4 matrix, or from a rotation and the key of its translation."""
        if translation:
            pose = make_pose(self.matrix(key, 3, 3), self.matrix(translation, 3))
        else:
            pose = np.vstack([self.matrix(key, 3, 4), (0, 0, 0, 1)])
        return self._rigid(key, pose)

    def rotation(self, key: str) -> Array:
        """(4, 4), from a 3 x 3 matrix."""
        return self._rigid(key, make_pose(self.matrix(key, 3, 3), np.zeros(3)))

    def _rigid(self, key: str, pose: Array) -> Array:
        if not is_rigid(pose):
            raise InputError(f"{self.path}: {key} does not hold a rotation")
        return pose


@dataclass(frozen=True)
class Mounts:
    """Where the sensors are, each as 4 x 4. `rectified` is the frame of rectified camera 0."""

    ego_from_imu: Array
    ego_from_lidar: Array
    ego_from_rectified: Array

    @classmethod
    def of(cls, lidar_from_imu: Array, rectified_from_lidar: Array) -> "Mounts":
        """The ego has the inertial unit's axes, and its origin on the road."""
        ego_from_lidar = make_pose(lidar_from_imu[:3, :3].T, _LIDAR_IN_EGO)
        ego_from_rectified = ego_from_lidar @ invert(rectified_from_lidar)
        return cls(ego_from_lidar @ lidar_from_imu, ego_from_lidar, ego_from_rectified)

    def camera(self, file: CalibrationFile, key: str, size: Size) -> Camera:
        """The camera of a projection P = K [I | t], which stands at -t in the rectified frame."""
        projection = file.matrix(key, 3, 4)
        intrinsics = projection[:, :3]
        if (np.diag(intrinsics) <= 0).any() or np.tril(intrinsics, -1).any():
            raise InputError(f"{file.path}: {key} is not the projection of a rectified camera")
        position = -np.linalg.solve(intrinsics, projection[:, 3])
        with concerning(f"{file.path}: {key}"):
            pose = self.ego_from_rectified @ make_pose(np.eye(3), position)
            return _shared(Camera(size, intrinsics, pose))


@lru_cache(maxsize=64)
def _shared(camera: Camera) -> Camera:
    """Thousands of frames have a few cameras between them."""
    return camera


def parse_numbers(words: list[str], count: int) -> Array:
    """(count,) finite numbers."""
    if len(words) != count:
        raise InputError(f"expected {count} numbers, not {len(words)}")
    try:
        numbers = np.array(words, np.float64)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not np.isfinite(numbers).all():
        raise InputError("a number is NaN or infinite")
    return numbers


def images_by_stem(folder: Path) -> dict[str, Path]:
    """A folder's images, in order; none if there is no such folder."""
    images: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            continue
        # Much code for KITTI converts its images, and leaves the JPEGs beside the originals.
        if path.stem not in images or path.suffix.lower() == ".png":
            images[path.stem] = path
    return images


def read_velodyne(path: Path, world_from_lidar: Array) -> Array | None:
    """(n, 3) points in the world, if there is such a scan."""
    if not path.is_file() or not path.stat().st_size:
        return None
    if path.stat().st_size % _POINT_BYTES:
        raise InputError(f"{path}: not four float32 numbers a point; copy it again")
    points = np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]
    points = points[np.isfinite(points).all(axis=1)]
    return transform(world_from_lidar, points[np.hypot(points[:, 0], points[:, 1]) > _OWN_ROOF])
