"""One camera's frames in order: a video, a folder of images, or one camera of a dataset's scene."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.camera_files import images_in, visible_entries
from bev.datasets.dataset import Dataset
from bev.datasets.matching import natural_key
from bev.datasets.opening import holds_calibration, import_dataset, open_dataset
from bev.datasets.pairs import is_sequence, timed_frames_of
from bev.errors import InputError, notice, unknown
from bev.io.images import IMAGE_SUFFIXES, ImageSource
from bev.io.outputs import MANIFEST
from bev.io.user_code import names_code


@dataclass(frozen=True)
class Clip:
    """Frames of one camera. `source` is their dataset, their indices in it and the camera."""

    names: list[str]
    images: list[ImageSource]
    times: Array | None  # seconds
    source: tuple[Dataset, Array, str] | None = None

    def every(self, step: int) -> "Clip":
        """Every `step`th frame."""
        times = None if self.times is None else self.times[::step]
        source = None
        if self.source:
            dataset, indices, camera = self.source
            source = (dataset, indices[::step], camera)
        return Clip(self.names[::step], self.images[::step], times, source)


def open_clip(
    path: Path | Dataset, rate: float | None = None, scene: str = "", camera: str = ""
) -> Clip:
    """`rate`, in frames a second, replaces the times that a video or the frames' names give.

    `scene` and `camera` choose from a dataset.
    `FILE.py:NAME` is run, so `path` is what the user typed, and never comes out of a file.
    """
    if isinstance(path, Path) and names_code(path):
        path = import_dataset(path)
    if isinstance(path, Dataset):
        return _of_dataset(open_dataset(path), scene, camera)
    if not path.exists():
        raise InputError(f"{path}: no such video or folder")
    if not is_sequence(path):
        raise InputError(f"{path}: not a video or a folder of frames")
    if path.is_dir() and (camera or (holds_calibration(path) and not images_in(path))):
        return _of_dataset(open_dataset(path), scene, camera)
    frames, times = timed_frames_of(_folder_of_frames(path) if path.is_dir() else path)
    if rate:
        times = np.arange(len(frames)) / rate
    return Clip(list(frames), list(frames.values()), times)


def _may_hold_frames(entry: Path) -> bool:
    if not entry.is_dir() or entry.name.startswith(("depth", "mask")):
        return False
    return any(file.suffix.lower() in IMAGE_SUFFIXES for file in entry.iterdir())


def _folder_of_frames(path: Path) -> Path:
    """The public sets keep the frames in a subfolder, beside one of depth."""
    if images_in(path):
        return path
    folders = list(filter(_may_hold_frames, visible_entries(path)))
    if len(folders) > 1:  # a fit's own folder, with its preview, may lie beside the frames
        folders = [each for each in folders if not (each / MANIFEST).exists()]
    if len(folders) != 1:
        names = ", ".join(sorted((each.name for each in folders), key=natural_key))
        choice = f"; name one of {names}" if folders else ""
        raise InputError(f"{path}: no images in this folder{choice}")
    notice(f"Reading the frames in {folders[0]}.")
    return folders[0]


def _of_dataset(dataset: Dataset, scene: str, camera: str) -> Clip:
    scenes = np.unique(dataset.scenes).tolist()
    if not scene and len(scenes) == 1:
        scene = scenes[0]
    if scene not in scenes:
        raise InputError(f"{dataset.root}: give --scene; {unknown('scene', scene, scenes[:8])}")
    in_scene = np.flatnonzero(dataset.scenes == scene)
    frames = [dataset.frame(index) for index in in_scene]
    rig = frames[0].rig
    if camera not in rig:
        raise InputError(f"{dataset.root}: give --camera; {unknown('camera', camera, rig)}")
    indices = in_scene[[camera in frame.images for frame in frames]]
    frames = [frame for frame in frames if camera in frame.images]
    times = dataset.timeline.times[indices]
    return Clip(
        names=[frame.name for frame in frames],
        images=[frame.images[camera] for frame in frames],
        times=times if np.isfinite(times).all() else None,
        source=(dataset, indices, camera),
    )
