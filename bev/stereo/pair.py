"""A calibrated pair of cameras, and its rectified form."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array, Size
from bev.calibration.convert import assemble_rig
from bev.calibration.formats import read_calibration
from bev.calibration.partial_camera import EGO
from bev.errors import InputError, concerning, notice
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import BODY_FROM_OPTICAL, invert, make_pose
from bev.geometry.rig import Rig
from bev.geometry.views import Resampler

_LEAST_ABREAST = 0.3  # the cosine between the baseline and the left camera's rightward axis
_SAME_PIXELS = 0.05  # intrinsics that differ by less are equal
_LEAST_DISPARITY = 1e-3  # pixels; it keeps depth finite


class StereoPair:
    """Two posed cameras, the second to the right of the first.

    Attributes:
        cameras: The raw ones, left and right.
        baseline: Metres between their centres.
        rectified: Two pinhole cameras at the same places, in which a point has the same row, and
            no disparity at infinity.
    """

    def __init__(self, left: Camera, right: Camera) -> None:
        self.cameras = (left, right)
        self.baseline = float(np.linalg.norm(right.position - left.position))
        across = (right.position - left.position) / max(self.baseline, 1e-12)
        if not across @ left.rotation[:, 0] > _LEAST_ABREAST:
            raise InputError(
                "the second camera is not to the right of the first; swap them with --cameras"
            )
        down = np.cross(left.rotation[:, 2] + right.rotation[:, 2], across)
        down /= np.linalg.norm(down)
        rotation = np.column_stack([across, down, np.cross(across, down)])

        # The middle of the two pictures stays in the middle.
        focal = (left.focal + right.focal) / 2
        middle = sum(each.rays((np.array(each.size) - 1) / 2) for each in self.cameras) @ rotation
        centre = (np.array(left.size) - 1) / 2 - focal * middle[:2] / middle[2]
        intrinsics = intrinsic_matrix(focal, focal, *centre)
        self.rectified = (
            Camera(left.size, intrinsics, make_pose(rotation, left.position)),
            Camera(left.size, intrinsics, make_pose(rotation, right.position)),
        )

    @classmethod
    def load(
        cls,
        paths: str | Path | Sequence[str | Path],
        size: Size | None = None,
        cameras: Sequence[str] = (),
        unit: str = "",
        lens: str = "",
        rectified: bool = False,
    ) -> "StereoPair":
        """From a rig file, or the files that `bev rig` reads.

        Args:
            size: The images', for a file that states none.
            cameras: The names of the left and the right camera, if the file has more.
            unit: "m", "cm" or "mm", if the file does not say.
            lens: "radtan" or "fisheye", if the file is silent or wrong.
            rectified: Whether the images are rectified already, as ROS's `image_rect` is.
        """
        if isinstance(paths, (str, Path)):
            paths = [paths]
        files = [Path(path) for path in paths]
        found = read_calibration(files, rectified=rectified, size=size)
        with concerning(files[0]):
            if len(found) < 2 or len({camera.frame for camera in found}) > 1 or not found[0].frame:
                raise InputError(
                    "this is not the calibration of two cameras together; "
                    "name both files if there are two"
                )
            unstated = size if any(camera.size is None for camera in found) else None
            mounts = [] if found[0].frame == EGO else [BODY_FROM_OPTICAL]
            rig = assemble_rig(found, mounts, size=unstated, lens=lens, unit=unit)
            names = list(cameras) or _usual_pair(rig)
            rig.subset(names)
            return cls(rig[names[0]], rig[names[1]])

    def mounted(self, ego_from_left: Array) -> "StereoPair":
        """The same pair, moved so that the left camera has this pose on the vehicle."""
        move = ego_from_left @ invert(self.cameras[0].ego_from_camera)
        return StereoPair(self.cameras[0].moved(move), self.cameras[1].moved(move))

    @cached_property
    def aligned(self) -> tuple[Camera, Camera]:
        """The cameras of dense matching: the raw ones if their rows line up, else `rectified`."""
        left, right = self.cameras
        # Of fx, the skew, fy and cy. Only cx may differ.
        differences = np.abs(left.intrinsics - right.intrinsics).ravel()[[0, 1, 4, 5]]
        is_plain = (
            left.lens == right.lens == PINHOLE
            and left.size == right.size
            and differences.max() < _SAME_PIXELS
        )
        # KITTI's rectified cameras are millimetres off one line.
        is_abreast = (right.position - left.position) @ left.rotation[:, 0] > 0.9999 * self.baseline
        is_parallel = np.abs(left.rotation - right.rotation).max() < 1e-5
        return self.cameras if is_plain and is_abreast and is_parallel else self.rectified

    @cached_property
    def _resamplers(self) -> list[Resampler]:
        return [
            Resampler(*cameras, shrink=1)
            for cameras in zip(self.cameras, self.aligned, strict=True)
        ]

    @cached_property
    def seen(self) -> Array:
        """Which pixels of the aligned left image come from the raw one."""
        return self._resamplers[0](np.full(self.cameras[0].size[::-1], 255, np.uint8)) > 127

    def align(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Raw images -> those of the `aligned` cameras."""
        return self._resamplers[0](left), self._resamplers[1](right)

    def depth(self, disparity: Array) -> Array:
        """Metres, from the aligned images: baseline * fx / (disparity + right cx - left cx)."""
        left, right = (camera.intrinsics for camera in self.aligned)
        from_infinity = disparity + float(right[0, 2] - left[0, 2])
        return float(self.baseline * left[0, 0]) / np.maximum(from_infinity, _LEAST_DISPARITY)

    def rectify_pixels(self, side: int, pixels: Array) -> Array:
        """Of the left (0) or the right (1) image."""
        return self.rectified[side].project_rays(self.cameras[side].rays(pixels))[0]

    def triangulate(self, pixel: Array, disparity: float) -> Array:
        """The point in the rectified left camera's frame, at depth baseline * focal / disparity."""
        camera = self.rectified[0]
        return np.append(pixel - camera.intrinsics[:2, 2], camera.focal) * self.baseline / disparity


def _usual_pair(rig: Rig) -> list[str]:
    names = list(rig)
    if {"left", "right"} <= set(names):
        return ["left", "right"]
    if len(names) == 2:
        return names
    if len(names) == 4 and all(name.startswith("image_") for name in names):
        notice(f"Taking KITTI's colour cameras, {names[2]} and {names[3]}; --cameras picks others.")
        return names[2:]
    raise InputError(f"give --cameras LEFT RIGHT, from {', '.join(names)}")
