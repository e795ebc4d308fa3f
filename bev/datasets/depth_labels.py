"""Measured depth for training. Whatever its source, it becomes the points that each camera sees."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.fields import read_scalars, write_scalars
from bev.datasets.frame import Dataset, Frame
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.poses import invert, transform

LIDAR = "lidar"
_POINTS_ACROSS = 160  # taken from a map; a view has fewer frustum pixels than that


def write_depth_label(folder: Path, camera: str, frame: str, depth: Array) -> None:
    """Metres along the optical axis, covering the camera's image at any resolution."""
    write_scalars(folder / camera / f"{frame}.png", np.where((depth > 0) & (depth < 255), depth, np.nan))


class DepthLabels:
    """`source` is "lidar", or a folder of CAMERA/FRAME.png (or .pfm), here or in the data's root."""

    def __init__(self, dataset: Dataset, indices: Array, source: str) -> None:
        self._dataset = dataset
        self._folder = None if source == LIDAR else Path(source) if Path(source).is_dir() else dataset.root / source
        tried = indices[:: len(indices) // 500 + 1].tolist()
        labelled = sum(self._has_labels(index) for index in tried)
        if not labelled:
            where = f"{self._folder} has no CAMERA/FRAME.png" if self._folder else f"{dataset.root} has no lidar files"
            raise InputError(f"data.depth: {where} for the training frames; data.depth= (empty) trains without")
        if labelled < len(tried):
            notice(f"Only {labelled / len(tried):.0%} of the training frames have depth from {source}.")

    def points(self, index: int, frame: Frame) -> dict[str, Array]:
        """(n, 3) by camera, in the vehicle's frame at the instant that the camera fired."""
        if self._folder is not None:
            return {name: _points(path, frame.rig[name]) for name, path in self._files(frame).items()}
        if (world := self._dataset.lidar(index)) is None:
            return {}
        return {name: transform(invert(frame.exposure_poses[name]), world) for name in frame.rig}

    def _has_labels(self, index: int) -> bool:
        return bool(self._files(self._dataset.frame(index))) if self._folder else self._dataset.lidar(index) is not None

    def _files(self, frame: Frame) -> dict[str, Path]:
        assert self._folder is not None
        paths = (
            (name, self._folder / name / f"{frame.name}{suffix}") for name in frame.rig for suffix in (".png", ".pfm")
        )
        return {name: path for name, path in paths if path.is_file()}


def _points(path: Path, camera: Camera) -> Array:
    depth = read_scalars(path)
    rows, columns = depth.shape
    if abs(columns / rows * camera.size[1] / camera.size[0] - 1) > 0.06:
        raise InputError(
            f"{path}: {columns} x {rows} is not the shape of the camera's {camera.size[0]} x {camera.size[1]}"
        )
    kept = np.flatnonzero(depth > 0)
    if (surplus := len(kept) / (_POINTS_ACROSS**2 * rows / columns)) > 1:
        step = int(surplus**0.5)
        kept = kept[(kept % columns % step == 0) & (kept // columns % step == 0)]
    rays = camera.resized((columns, rows)).rays(pixel_grid((columns, rows)).reshape(-1, 2)[kept])
    along = rays @ camera.rotation[:, 2]
    return camera.position + (rays * (depth.ravel()[kept] / along)[:, None])[along > 0.05]
