"""OpenCV's FileStorage. It has no fixed names: matrices are known by their form and their order."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.calibration.fields import (
    FORMATS,
    Document,
    centre_of,
    image_size,
    numbers,
    opencv_lens,
    plain,
    reading,
)
from bev.calibration.partial_camera import PartialCamera
from bev.errors import InputError, notice
from bev.geometry.poses import IDENTITY, invert, is_rigid, make_pose

_DISTORTION = re.compile(r"^d\d*$|^d[_lr]|dist")
_ROTATION = re.compile(r"r|rot|rotation(matrix)?")
_TRANSLATION = re.compile(r"t|trans|translation(vector)?")


@dataclass
class Storage:
    """The entries of one file, or of several that complete each other."""

    path: Path
    document: Document

    @property
    def arrays(self) -> dict[str, Array]:
        """The entries that are numbers, flat."""
        arrays = {}
        for key in self.document:
            try:
                arrays[str(key)] = numbers(self.document, key)
            except (InputError, KeyError):
                continue  # a date or a comment
        return arrays

    @property
    def matrices(self) -> list[Array]:
        """The camera matrices, in order."""
        return [value.reshape(3, 3) for value in self.arrays.values() if _is_camera_matrix(value)]

    @property
    def motion_keys(self) -> tuple[str, str] | None:
        """The names of R and T, if both are there."""
        rotations = [key for key in self.arrays if _ROTATION.fullmatch(plain(key))]
        translations = [key for key in self.arrays if _TRANSLATION.fullmatch(plain(key))]
        return (rotations[0], translations[0]) if rotations and translations else None


def read_storages(storages: list[Storage]) -> dict[Path, list[PartialCamera]]:
    """The cameras of each file. A file with only R and T joins two cameras of the others."""
    extrinsics = []
    optics: list[Storage] = []
    for storage in storages:
        if storage.motion_keys and not storage.matrices:
            extrinsics.append(storage)
        elif optics and optics[-1].document.keys().isdisjoint(storage.document):
            optics[-1] = Storage(optics[-1].path, {**optics[-1].document, **storage.document})
        else:
            optics.append(storage)

    cameras: dict[Path, list[PartialCamera]] = {}
    unpaired = []
    for storage in optics:
        with reading(storage.path):
            found = _cameras(storage)
            cameras.setdefault(storage.path, []).extend(found)
            if len(found) == 2 and (storage.motion_keys or not extrinsics):
                _join(found[0], found[1], storage)
                continue
        unpaired += found
        if storage.motion_keys:
            notice(f"{storage.path}: R and T are not used, as the file holds only one camera.")

    if extrinsics and len(unpaired) != 2 * len(extrinsics):
        raise InputError(
            f"{extrinsics[0].path}: R and T join two cameras, but the other OpenCV files hold "
            f"{len(unpaired)} without them; name the left camera's file, the right one's, and this"
        )
    for left, right, storage in zip(unpaired[::2], unpaired[1::2], extrinsics, strict=False):
        with reading(storage.path):
            _join(left, right, storage)
    return cameras


def _is_camera_matrix(values: Array) -> bool:
    """Whether these are the nine values of a K, with a principal point."""
    return len(values) == 9 and values[[3, 6, 7, 8]].tolist() == [0, 0, 0, 1] and values[2] != 0


def _cameras(storage: Storage) -> list[PartialCamera]:
    matrices = storage.matrices
    distortions = [
        values
        for key, values in storage.arrays.items()
        if len(values) >= 4 and _DISTORTION.search(key.lower())
    ]
    if not 1 <= len(matrices) == len(distortions) <= 2:
        raise InputError(
            f"found {len(matrices)} camera matrices and {len(distortions)} distortion vectors; "
            f"expected one or two of each, in a file of {FORMATS}"
        )
    size = image_size(storage.document)
    cameras = []
    for matrix, distortion in zip(matrices, distortions, strict=True):
        lens = opencv_lens(storage.document, distortion)
        cameras.append(PartialCamera(storage.path.stem, matrix, size, lens, distortion))
    return cameras


def _join(first: PartialCamera, second: PartialCamera, storage: Storage) -> None:
    """Name and pose the two cameras, in the order in which cv2.stereoCalibrate took them."""
    second.pose = invert(_second_from_first(storage))
    names = ["left", "right"]
    if first.name != second.name and "right" in first.name.lower():
        if second.pose[0, 3] > 0:
            raise InputError(
                f"T puts '{second.name}' to the right of '{first.name}'; "
                "name the left camera's file first"
            )
        names.reverse()

    for camera, name, key in zip((first, second), names, ("P1", "P2"), strict=True):
        camera.name = name
        camera.frame = str(storage.path)
        camera.in_metres = False
        if camera.size is None:
            camera.size = image_size(storage.document)
        if len(storage.arrays.get(key, ())) == 12 and "R1" in storage.document:
            projection = numbers(storage.document, key, 3, 4)  # of cv2.stereoRectify
            camera.rectified = replace(
                camera,
                intrinsics=projection[:, :3],
                lens="pinhole",
                distortion=np.zeros(0),
                pose=make_pose(np.eye(3), centre_of(projection)),
            )


def _second_from_first(storage: Storage) -> Array:
    if keys := storage.motion_keys:
        rotation_key, translation_key = keys
        if len(storage.arrays[rotation_key]) == 3:
            rotation, _ = cv2.Rodrigues(storage.arrays[rotation_key])
        else:
            rotation = numbers(storage.document, rotation_key, 3, 3)
        pose = make_pose(rotation, numbers(storage.document, translation_key, 3))
        if not is_rigid(pose):
            raise InputError(
                f"`{rotation_key}` and `{translation_key}` are not a rotation and a translation"
            )
        return pose

    # Or projections K [R | T] of the unrectified cameras.
    projections = [
        value.reshape(3, 4)
        for key, value in storage.arrays.items()
        if "proj" in key.lower() and len(value) == 12
    ]
    poses = [
        np.vstack([np.linalg.solve(matrix, projection), IDENTITY[3]])
        for matrix, projection in zip(storage.matrices, projections, strict=False)
    ]
    if len(poses) != 2 or not all(map(is_rigid, poses)):
        raise InputError("two cameras, but no `R` and `T`; also name the file with the extrinsics")
    return poses[1] @ invert(poses[0])
