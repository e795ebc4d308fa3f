"""One camera's frames in order: a video, a folder of images, or one camera of a dataset's scene."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.matching import natural_key
from bev.datasets.opening import holds_calibration, open_dataset
from bev.datasets.pairs import frames_of, is_sequence
from bev.datasets.recordings import images_in, visible_entries
from bev.errors import InputError, notice, unknown
from bev.io.images import IMAGE_SUFFIXES, ImageSource
from bev.io.outputs import MANIFEST
from bev.io.video import Video


@dataclass(frozen=True)
class Clip:
    names: list[str]
    images: list[ImageSource]
    times: Array | None  # seconds
    source: tuple[Dataset, Array, str] | None = (
        None  # the dataset, the frames' indices in it, and the camera
    )

    def every(self, step: int) -> "Clip":
        times = None if self.times is None else self.times[::step]
        source = self.source and (self.source[0], self.source[1][::step], self.source[2])
        return Clip(self.names[::step], self.images[::step], times, source)


def open_clip(path: Path, rate: float | None = None, scene: str = "", camera: str = "") -> Clip:
    if not path.exists() or not is_sequence(path):
        raise InputError(
            f"{path}: {'not a video or a folder of frames' if path.exists() else 'no such video or folder'}"
        )
    if path.is_dir() and (camera or (holds_calibration(path) and not images_in(path))):
        return _of_dataset(open_dataset(path), scene, camera)
    frames = frames_of(_folder_of_frames(path) if path.is_dir() else path)
    rate = rate or (None if path.is_dir() else Video(path).rate)
    times = np.arange(len(frames)) / rate if rate else None
    if times is None and all(
        name.count(".") == 1 and name.replace(".", "").isdecimal() for name in frames
    ):
        frames = dict(sorted(frames.items(), key=lambda entry: float(entry[0])))
        times = np.array(
            [float(name) for name in frames]
        )  # named for their time, as in the TUM sets
    return Clip(list(frames), list(frames.values()), times)


def _folder_of_frames(path: Path) -> Path:
    """The public sets keep the frames in a subfolder, beside one of depth."""
    if images_in(path):
        return path
    folders = [
        each
        for each in visible_entries(path)
        if each.is_dir() and not each.name.startswith(("depth", "mask"))
    ]
    folders = [
        each
        for each in folders
        if any(file.suffix.lower() in IMAGE_SUFFIXES for file in each.iterdir())
    ]
    if len(folders) > 1:  # a fit's own folder, with its preview, may lie beside the frames
        folders = [each for each in folders if not (each / MANIFEST).exists()]
    if len(folders) != 1:
        names = ", ".join(sorted((each.name for each in folders), key=natural_key))
        raise InputError(
            f"{path}: no images in this folder" + (f"; name one of {names}" if folders else "")
        )
    notice(f"Reading the frames in {folders[0]}.")
    return folders[0]


def _of_dataset(dataset: Dataset, scene: str, camera: str) -> Clip:
    scenes = np.unique(dataset.scenes).tolist()
    if (scene := scene or (scenes[0] if len(scenes) == 1 else "")) not in scenes:
        raise InputError(f"{dataset.root}: give --scene; {unknown('scene', scene, scenes[:8])}")
    frames = {
        index: dataset.frame(index) for index in np.flatnonzero(dataset.scenes == scene).tolist()
    }
    if camera not in (rig := next(iter(frames.values())).rig):
        raise InputError(f"{dataset.root}: give --camera; {unknown('camera', camera, rig)}")
    frames = {index: frame for index, frame in frames.items() if camera in frame.images}
    indices, track = np.array(list(frames)), dataset.ego_poses()
    names, images = (
        [each.name for each in frames.values()],
        [each.images[camera] for each in frames.values()],
    )
    return Clip(names, images, track[0][indices] if track else None, (dataset, indices, camera))
