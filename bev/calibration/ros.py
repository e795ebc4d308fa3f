"""ROS's camera_info: as a message, as `topic echo` prints it, and in the calibrator's files.

K and D describe `image_raw`. R turns that camera into the one of `image_rect`, which P describes.
All four are for the whole sensor, of which `roi` and `binning` make the image (REP 104).
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.calibration.convert import complete_camera
from bev.calibration.fields import (
    Document,
    centre_of,
    image_size,
    numbers,
    opencv_lens,
    reading,
    scalars,
)
from bev.calibration.partial_camera import PartialCamera
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, intrinsic_matrix, resizing
from bev.geometry.poses import IDENTITY, invert, is_rigid, make_pose

# The names of K, D, R and P in messages of ROS 1 and 2, and in files.
_KEYS = {
    "K": ("K", "k", "camera_matrix"),
    "D": ("D", "d", "distortion_coefficients"),
    "R": ("R", "r", "rectification_matrix"),
    "P": ("P", "p", "projection_matrix"),
}
_OST_KEYS = {
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "width": "width",
    "height": "height",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
_OST_SECTION = re.compile(rf"({'|'.join(_OST_KEYS)})\s*\n([-+.,\deE\s]+)")
_LEAST_CENTRE = 0.45  # of a sensor's side: its optical centre is no nearer to the corner


@dataclass
class CameraInfo:
    """One camera_info, for the pixels of the images that it comes with.

    Attributes:
        raw: the camera of `image_raw`, not yet posed.
        rotation: R, 3 x 3 `rectified_from_raw`.
        projection: P, 3 x 4; None where it is left out.
        path: the file that it is from.
    """

    raw: PartialCamera
    rotation: Array
    projection: Array | None
    path: Path

    @property
    def is_overwritten(self) -> bool:
        """Whether P holds K R, as the calibrator writes it for a pair of fisheyes."""
        return self.projection is not None and bool(np.tril(self.projection[:, :3], -1).any())

    def rectified(self) -> PartialCamera | None:
        """The camera of `image_rect`, not yet posed; None if P does not describe one."""
        if self.projection is None or self.is_overwritten:
            return None
        return PartialCamera(self.raw.name, self.projection[:, :3], self.raw.size)


def camera_from_info(info: Document, rectified: bool) -> Camera:
    """The camera of a CameraInfo message's images, posed in the frame of the raw camera.

    Args:
        info: the message's fields by their names, with `roi` as a mapping too.
        rectified: whether the images are those of `image_rect`.
    """
    with reading("camera_info"):
        found = read_info(info, "", Path())
        if not rectified:
            return complete_camera(found.raw, IDENTITY)
        camera = replace(found.raw, rectified=found.rectified()).of_rectified_images()
        return complete_camera(camera, invert(make_pose(found.rotation, np.zeros(3))))


def is_camera_info(document: Document) -> bool:
    """Whether this has the fields of a message, or of the calibrator's YAML."""
    if "projection_matrix" in document:
        return True
    names_model = "distortion_model" in document or "camera_model" in document
    return names_model and all(_key(document, letter) in document for letter in "KD")


def read_info(document: Document, name: str, path: Path) -> CameraInfo:
    """From the fields of a message, or of the calibrator's YAML."""
    intrinsics = numbers(document, _key(document, "K"), 3, 3)
    if not intrinsics.any():
        raise InputError("K is all zeros, so this camera is not calibrated; calibrate it first")
    distortion = numbers(document, _key(document, "D"))
    rotation = _optional(document, "R", 3, 3)
    if rotation is None:
        rotation = np.eye(3)
    if not is_rigid(make_pose(rotation, np.zeros(3))):
        raise InputError(f"`{_key(document, 'R')}` is not a rotation; one camera's is the identity")
    lens = opencv_lens(document, distortion)
    raw = PartialCamera(name, intrinsics, image_size(document), lens, distortion)
    raw.may_be_fisheye = len(distortion) == 4
    if raw.size is not None and not raw.size.any():
        raw.size = None
    info = CameraInfo(raw, rotation, _optional(document, "P", 3, 4), path)
    _apply_window(info, document)
    _apply_binning(info, document)
    return info


def read_ost(text: str, path: Path) -> list[CameraInfo]:
    """The one or two cameras of an ost.txt, which names no distortion model."""
    infos = []
    for part in text.split("[image]")[1:]:
        document = {_OST_KEYS[title]: body for title, body in _OST_SECTION.findall(part)}
        name = re.findall(r"\[(?:.*/)?(.+)\]", part)[0]
        infos.append(read_info(document, name, path))
    return infos


def posed_cameras(infos: list[CameraInfo]) -> list[PartialCamera]:
    """The raw cameras, with those of each stereo pair posed in its rectified frame."""
    frames = [_frame(info, by_folder=len(infos) > 2) for info in infos]
    cameras = []
    for info, frame in zip(infos, frames, strict=True):
        group = [other for other, its in zip(infos, frames, strict=True) if its == frame]
        with reading(info.path):
            centre = _centre(info, group)
        rectified = info.rectified()
        if rectified:
            rectified = replace(rectified, pose=make_pose(np.eye(3), centre), frame=frame)
        pose = make_pose(info.rotation, centre)
        cameras.append(replace(info.raw, pose=pose, frame=frame, rectified=rectified))
    return cameras


def _key(document: Document, letter: str) -> str:
    return next((key for key in _KEYS[letter] if key in document), _KEYS[letter][-1])


def _optional(document: Document, letter: str, *shape: int) -> Array | None:
    """None for a matrix that is absent, or that a driver has left at zero."""
    key = _key(document, letter)
    if key not in document or not numbers(document, key).any():
        return None
    return numbers(document, key, *shape)


def _pair_of(document: Document, first: str, second: str) -> Array:
    return scalars({first: 0, second: 0, **document}, first, second)


def _shifted(matrix: Array, offset: Array) -> Array:
    return intrinsic_matrix(1, 1, *-offset) @ matrix


def _apply_window(info: CameraInfo, document: Document) -> None:
    raw = info.raw
    roi = document.get("roi")
    if not roi or raw.size is None:
        return
    offset = _pair_of(roi, "x_offset", "y_offset")
    size = _pair_of(roi, "width", "height")
    size = np.where(size > 0, size, raw.size)

    # Some drivers state the window's size for the sensor's, and move P, or both K and P, to it.
    states_sensor = (offset + size <= raw.size).all()
    is_moved = (raw.intrinsics[:2, 2] < _LEAST_CENTRE * (offset + size))[offset > 0].any()
    if states_sensor or not is_moved:
        raw.intrinsics = _shifted(raw.intrinsics, offset)
    if info.projection is not None:
        apart = info.projection[:2, 2] - raw.intrinsics[:2, 2]
        if states_sensor or np.linalg.norm(apart - offset) < np.linalg.norm(apart):
            info.projection = _shifted(info.projection, offset)
    raw.size = size


def _apply_binning(info: CameraInfo, document: Document) -> None:
    binning = np.maximum(_pair_of(document, "binning_x", "binning_y"), 1)  # 0 stands for 1
    binned_from_full = resizing(*1 / binning)
    info.raw.intrinsics = binned_from_full @ info.raw.intrinsics
    if info.raw.size is not None:
        info.raw.size = info.raw.size // binning
    if info.projection is not None:
        info.projection = binned_from_full @ info.projection


def _frame(info: CameraInfo, by_folder: bool) -> str:
    """A name that the cameras of a pair share, as they do their rectified focal length."""
    if info.projection is None:
        return ""
    folder = info.path.parent if by_folder else ""
    if info.is_overwritten:
        return f"{folder} fisheye pair"
    return f"{folder} {info.projection[[0, 1, 1], [0, 1, 2]].round(3).tolist()}"


def _centre(info: CameraInfo, group: list[CameraInfo]) -> Array:
    """(3,) metres, in the rectified frame of the group's first camera."""
    if info.projection is None or not info.projection[:, 3].any():
        return np.zeros(3)
    if not info.is_overwritten:
        return centre_of(info.projection)
    if len(group) > 2:
        raise InputError("cannot tell which fisheyes are pairs; keep each pair in its own folder")
    if len(group) == 1:
        return np.zeros(3)
    centre = -info.projection[:, 3] / min(map(_rectified_focal, group))
    notice(
        f"{info.path}: ROS's calibrator leaves out a fisheye pair's rectified focal length. With "
        f"its `scale` slider at 0, the baseline is {np.linalg.norm(centre):.4f} m; measure yours."
    )
    return centre


def _rectified_focal(info: CameraInfo) -> float:
    """The focal length that cv2.fisheye.stereoRectify finds for one camera; it takes the lesser."""
    raw = info.raw
    if raw.size is None or len(raw.distortion) != 4:
        raise InputError("P is not a rectified camera's, K [I | t]; calibrate the pair again")
    size = (round(raw.size[0]), round(raw.size[1]))
    matrix = cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(
        raw.intrinsics, raw.distortion, size, info.rotation, balance=0
    )
    return float(matrix[1, 1])
