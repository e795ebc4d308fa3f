"""The calibration files of public datasets: KITTI, Middlebury, DDAD and WoodScape."""

import re
from pathlib import Path

import numpy as np

from bev.calibration.fields import Document, centre_of, image_size, numbers, scalars, unsupported
from bev.calibration.partial_camera import EGO, PartialCamera
from bev.errors import InputError, concerning
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import invert, make_pose
from bev.geometry.rig import checked_pose

_KITTI_PROJECTION = re.compile(r"P(_rect_0)?\d")
_WOODSCAPE_FRAME_NUMBER = re.compile(r"^\d+_")


def read_kitti(document: Document, path: Path, raw: bool) -> list[PartialCamera]:
    """The rectified cameras of any of KITTI's sets, or the `raw` ones of calib_cam_to_cam.txt."""
    cameras = []
    for key in filter(_KITTI_PROJECTION.fullmatch, document):
        number = key.removeprefix("P").removeprefix("_rect_")
        if raw:
            cameras.append(_kitti_raw(document, number, path))
            continue
        projection = numbers(document, key, 3, 4)
        pose = make_pose(np.eye(3), centre_of(projection))
        size_key = f"S_rect_{number}"
        size = numbers(document, size_key, 2) if size_key in document else None
        cameras.append(
            PartialCamera(f"image_{number}", projection[:, :3], size, pose=pose, frame=str(path))
        )
    return cameras


def _kitti_raw(document: Document, number: str, path: Path) -> PartialCamera:
    if f"K_{number}" not in document:
        raise InputError("this KITTI file holds only rectified cameras; leave out --raw")
    rotation = numbers(document, f"R_{number}", 3, 3)
    translation = numbers(document, f"T_{number}", 3)
    return PartialCamera(
        name=f"image_{number}",
        intrinsics=numbers(document, f"K_{number}", 3, 3),
        size=numbers(document, f"S_{number}", 2),
        lens="radtan",
        distortion=numbers(document, f"D_{number}"),
        pose=invert(make_pose(rotation, translation)),
        frame=str(path),
    )


def read_middlebury(document: Document, path: Path) -> list[PartialCamera]:
    """The rectified pair of a calib.txt."""
    baseline = numbers(document, "baseline", 1)[0] / 1000  # from millimetres
    size = image_size(document)
    cameras = []
    for key, name, x in [("cam0", "left", 0.0), ("cam1", "right", baseline)]:
        intrinsics = numbers(document, key, 3, 3)
        pose = make_pose(np.eye(3), (x, 0, 0))
        cameras.append(PartialCamera(name, intrinsics, size, pose=pose, frame=str(path)))
    return cameras


def read_ddad(document: Document) -> list[PartialCamera]:
    """A scene's cameras, placed on the vehicle."""
    cameras = []
    sensors = zip(document["names"], document["intrinsics"], document["extrinsics"], strict=True)
    for name, optics, mount in sensors:
        if not float(optics["fx"]):  # the lidar is listed too
            continue
        translation = scalars(mount["translation"], "x", "y", "z")
        pose = checked_pose(translation, scalars(mount["rotation"], "qw", "qx", "qy", "qz"))
        intrinsics = intrinsic_matrix(*scalars(optics, "fx", "fy", "cx", "cy"))
        cameras.append(PartialCamera(name, intrinsics, pose=pose, frame=EGO))
    return cameras


def read_woodscape(document: Document, path: Path) -> list[PartialCamera]:
    """One fisheye, placed on the vehicle. Its radius in pixels is k1 t + ... + k4 t^4."""
    optics = document["intrinsic"]
    mount = document["extrinsic"]
    with concerning("WoodScape"):
        if optics.get("model", "radial_poly") != "radial_poly":
            raise unsupported(optics["model"])
        if "k5" in optics:
            raise InputError("the polynomial must be of order 4")
        focal, aspect_ratio = scalars(optics, "k1", "aspect_ratio")
        if not focal > 0:
            raise InputError("`k1` must be positive")
        quaternion_xyzw = numbers(mount, "quaternion", 4)
        # WoodScape's own reader takes any length, and the tools that refine its poses rely on it.
        quaternion_xyzw /= np.linalg.norm(quaternion_xyzw) or 1
        pose = checked_pose(numbers(mount, "translation", 3), np.roll(quaternion_xyzw, 1))
    size = scalars(optics, "width", "height")
    centre = (size - 1) / 2 + scalars(optics, "cx_offset", "cy_offset")
    camera = PartialCamera(
        name=str(document.get("name") or _WOODSCAPE_FRAME_NUMBER.sub("", path.stem)),
        intrinsics=intrinsic_matrix(focal, focal * aspect_ratio, *centre),
        size=size,
        lens="radial_poly",
        distortion=scalars(optics, "k2", "k3", "k4") / focal,
        pose=pose,
        frame=EGO,
    )
    return [camera]
