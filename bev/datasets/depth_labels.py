"""Measured depth for training. Whatever its source, it becomes the points that each camera sees."""

from itertools import product
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.poses import invert, transform
from bev.io.fields import read_scalars, write_scalars
from bev.structures.frame import Frame

LIDAR = "lidar"
_POINTS_ACROSS = 160  # taken from a map; a view has fewer frustum pixels than that
_FRAMES_TRIED = 500
# A share of the scans. With more, the format is wrong, and those that seem sound are not.
_MOST_DAMAGED = 0.25
_FARTHEST = 255  # metres, which is all that a 16-bit PNG holds
_ASPECT_TOLERANCE = 0.06
_LEAST_COSINE = 0.05  # with the optical axis; depth along it says little of a wider ray


def write_depth_label(folder: Path, camera: str, frame: str, depth: Array) -> None:
    """Metres along the optical axis, covering the camera's image at any resolution."""
    is_valid = (depth > 0) & (depth < _FARTHEST)
    write_scalars(folder / camera / f"{frame}.png", np.where(is_valid, depth, np.nan))


class DepthLabels:
    """The measured depth of a dataset's frames, of which `indices` must have some.

    `source` is "lidar", or a folder of CAMERA/FRAME.png (or .pfm), here or in the data's root.
    """

    def __init__(self, dataset: Dataset, indices: Array, source: str) -> None:
        self._dataset = dataset
        self._damaged: set[int] = set()
        self._folder: Path | None = None
        lack = f"{dataset.root} has no lidar files"
        if source != LIDAR:
            self._folder = Path(source) if Path(source).is_dir() else dataset.root / source
            lack = f"{self._folder} has no CAMERA/FRAME.png"
        tried = indices[:: len(indices) // _FRAMES_TRIED + 1].tolist()
        share = self._count_labelled(tried) / len(tried)
        if not share:
            raise InputError(
                f"data.depth: {lack} for the training frames; data.depth= (empty) trains without"
            )
        if share < 1:
            notice(f"Only {share:.0%} of the training frames have depth from {source}.")

    def points(self, index: int, frame: Frame) -> dict[str, Array]:
        """(n, 3) by camera, in the vehicle's frame at the instant that the camera fired."""
        if self._folder is not None:
            files = self._files(frame)
            return {name: _points(path, frame.rig[name]) for name, path in files.items()}
        try:
            world = self._dataset.lidar(index)
        except InputError as error:  # one damaged scan does not end a run
            if index not in self._damaged:
                notice(f"{error}. Training on that frame without depth.")
            self._damaged.add(index)
            return {}
        if world is None:
            return {}
        poses = {name: frame.exposure_poses.get(name, frame.world_from_ego) for name in frame.rig}
        return {name: transform(invert(pose), world) for name, pose in poses.items()}

    def _count_labelled(self, indices: list[int]) -> int:
        if self._folder:
            return sum(bool(self._files(self._dataset.frame(index))) for index in indices)
        sound = 0
        faults = []
        for index in indices:
            try:
                sound += self._dataset.lidar(index) is not None
            except InputError as error:
                faults.append(error)
        scans = sound + len(faults)
        if len(faults) > max(_MOST_DAMAGED * scans, 1) or (faults and not sound):
            raise InputError(
                f"data.depth: {faults[0]} ({len(faults)} of {scans} scans tried are faulty)"
            )
        return sound

    def _files(self, frame: Frame) -> dict[str, Path]:
        assert self._folder is not None
        files = {}
        for camera, suffix in product(frame.rig, (".png", ".pfm")):
            path = self._folder / camera / f"{frame.name}{suffix}"
            if path.is_file():
                files[camera] = path
        return files


def _points(path: Path, camera: Camera) -> Array:
    """(n, 3) in the ego frame, from a depth map; a dense one is thinned to a lattice."""
    depth = read_scalars(path)
    rows, columns = depth.shape
    width, height = camera.size
    if abs(columns / rows * height / width - 1) > _ASPECT_TOLERANCE:
        raise InputError(
            f"{path}: {columns} x {rows} is not the shape of the camera's {width} x {height}"
        )
    kept = np.flatnonzero(depth > 0)
    surplus = len(kept) / (_POINTS_ACROSS**2 * rows / columns)
    if surplus > 1:
        step = int(surplus**0.5)
        row, column = np.divmod(kept, columns)
        kept = kept[(row % step == 0) & (column % step == 0)]
    pixels = pixel_grid((columns, rows)).reshape(-1, 2)[kept]
    rays = camera.resized((columns, rows)).rays(pixels)
    cosines = rays @ camera.rotation[:, 2]
    offsets = rays * (depth.ravel()[kept] / cosines)[:, None]
    return camera.position + offsets[cosines > _LEAST_COSINE]
