"""Measured depth for training. Whatever its source, it becomes the points that each camera sees."""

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
_MOST_DAMAGED = (
    0.25  # of the scans. With more, the format is wrong, and those that seem sound are not
)


def write_depth_label(folder: Path, camera: str, frame: str, depth: Array) -> None:
    """Metres along the optical axis, covering the camera's image at any resolution."""
    write_scalars(
        folder / camera / f"{frame}.png", np.where((depth > 0) & (depth < 255), depth, np.nan)
    )


class DepthLabels:
    """`source` is "lidar", or a folder of CAMERA/FRAME.png (or .pfm), here or in the data's root."""

    def __init__(self, dataset: Dataset, indices: Array, source: str) -> None:
        self._dataset = dataset
        self._damaged: set[int] = set()
        self._folder = (
            None
            if source == LIDAR
            else Path(source)
            if Path(source).is_dir()
            else dataset.root / source
        )
        tried = indices[:: len(indices) // _FRAMES_TRIED + 1].tolist()
        labelled = self._count_labelled(tried)
        if not labelled:
            where = (
                f"{self._folder} has no CAMERA/FRAME.png"
                if self._folder
                else f"{dataset.root} has no lidar files"
            )
            raise InputError(
                f"data.depth: {where} for the training frames; data.depth= (empty) trains without"
            )
        if labelled < len(tried):
            notice(
                f"Only {labelled / len(tried):.0%} of the training frames have depth from {source}."
            )

    def points(self, index: int, frame: Frame) -> dict[str, Array]:
        """(n, 3) by camera, in the vehicle's frame at the instant that the camera fired."""
        if self._folder is not None:
            return {
                name: _points(path, frame.rig[name]) for name, path in self._files(frame).items()
            }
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
        if len(faults) > max(_MOST_DAMAGED * (sound + len(faults)), 1) or (faults and not sound):
            raise InputError(
                f"data.depth: {faults[0]} ({len(faults)} of {sound + len(faults)} scans tried are faulty)"
            )
        return sound

    def _files(self, frame: Frame) -> dict[str, Path]:
        assert self._folder is not None
        paths = (
            (name, self._folder / name / f"{frame.name}{suffix}")
            for name in frame.rig
            for suffix in (".png", ".pfm")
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
