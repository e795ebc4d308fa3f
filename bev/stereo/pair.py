"""A calibrated pair of cameras, and its rectified form."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array, Size
from bev.calibration.convert import assemble_rig
from bev.calibration.formats import EGO, read_calibration
from bev.errors import InputError, concerning, notice
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import BODY_FROM_OPTICAL, invert, make_pose
from bev.geometry.rig import Rig
from bev.geometry.views import Resampler


class StereoPair:
    """`rectified` are two pinhole cameras in which a point has the same row, and no disparity at infinity."""

    def __init__(self, left: Camera, right: Camera) -> None:
        self.cameras = left, right
        self.baseline = float(np.linalg.norm(right.position - left.position))
        across = (right.position - left.position) / max(self.baseline, 1e-12)
        if not across @ left.rotation[:, 0] > 0.3:
            raise InputError(
                "the second camera is not to the right of the first; swap them with --cameras"
            )
        down = np.cross(left.rotation[:, 2] + right.rotation[:, 2], across)
        down /= np.linalg.norm(down)
        rotation, focal = (
            np.column_stack([across, down, np.cross(across, down)]),
            (left.focal + right.focal) / 2,
        )
        # The middle of the two pictures stays in the middle.
        middle = sum(each.rays((np.array(each.size) - 1) / 2) for each in self.cameras) @ rotation
        centre = (np.array(left.size) - 1) / 2 - focal * middle[:2] / middle[2]
        intrinsics = intrinsic_matrix(focal, focal, *centre)
        first, second = (
            Camera(left.size, intrinsics, make_pose(rotation, each.position))
            for each in self.cameras
        )
        self.rectified = first, second

    @classmethod
    def load(
        cls,
        paths: str | Path | Sequence[str | Path],
        size: Size | None = None,
        cameras: Sequence[str] = (),
        unit: str = "",
        lens: str = "",
    ) -> "StereoPair":
        """From a rig file, or the files that `bev rig` reads. `size` is for a file that states none."""
        files = [Path(path) for path in ([paths] if isinstance(paths, (str, Path)) else paths)]
        found = read_calibration(files)
        with concerning(files[0]):
            if len(found) < 2 or len({camera.frame for camera in found}) > 1 or not found[0].frame:
                raise InputError(
                    "this is not the calibration of two cameras together; name both files if there are two"
                )
            unstated = size if any(camera.size is None for camera in found) else None
            mounts = [] if found[0].frame == EGO else [BODY_FROM_OPTICAL]
            rig = assemble_rig(found, mounts, size=unstated, lens=lens, unit=unit)
            names = list(cameras) or _usual_pair(rig)
            rig.subset(names)
            return cls(rig[names[0]], rig[names[1]])

    def mounted(self, ego_from_left: Array) -> "StereoPair":
        move = ego_from_left @ invert(self.cameras[0].ego_from_camera)
        return StereoPair(self.cameras[0].moved(move), self.cameras[1].moved(move))

    @cached_property
    def aligned(self) -> tuple[Camera, Camera]:
        """The cameras of dense matching: the raw ones if their rows line up already, else the rectified ones."""
        left, right = self.cameras
        differences = np.abs(left.intrinsics - right.intrinsics).ravel()[[0, 1, 4, 5]]
        is_plain = (
            left.lens == right.lens == PINHOLE
            and left.size == right.size
            and differences.max() < 0.05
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
        """Of a disparity between the aligned images, whose principal points may differ."""
        left, right = (camera.intrinsics for camera in self.aligned)
        return float(self.baseline * left[0, 0]) / np.maximum(
            disparity + float(right[0, 2] - left[0, 2]), 1e-3
        )

    def rectify_pixels(self, side: int, pixels: Array) -> Array:
        """Of the left (0) or the right (1) image."""
        return self.rectified[side].project_rays(self.cameras[side].rays(pixels))[0]

    def triangulate(self, pixel: Array, disparity: float) -> Array:
        """The point in the rectified left camera's frame; its depth is baseline x focal / disparity."""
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
