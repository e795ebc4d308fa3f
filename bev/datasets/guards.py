"""Which names each kind of input would read, so that a command writes none of them."""

import unicodedata
from functools import partial
from pathlib import Path

import numpy as np

from bev.datasets.clips import Clip
from bev.datasets.dataset import Dataset
from bev.datasets.nuscenes import NuScenes
from bev.datasets.recordings import LABEL_FOLDERS, Recordings
from bev.io.images import IMAGE_SUFFIXES
from bev.io.inputs import Inputs, Parts
from bev.io.user_code import code_file
from bev.io.video import VIDEO_SUFFIXES

_SETTINGS = {"rig.yaml", "splits.json", "poses.csv"}


def guard_frames(inputs: Inputs, *paths: Path | None) -> None:
    """Each is an image, a video, or a folder whose images are frames."""
    for path in paths:
        if path and path.is_dir():
            inputs.reserve(path, _is_image)
        else:
            inputs.add(path)


def guard_clip(inputs: Inputs, path: Path, clip: Clip) -> None:
    """The frames may lie in a subfolder; an image in `path` itself would be read in their place."""
    if clip.source:
        inputs.add(code_file(path))
        guard_dataset(inputs, clip.source[0])
    elif path.is_dir():
        first = clip.images[0]
        guard_frames(inputs, path, first.parent if isinstance(first, Path) else None)
    else:
        inputs.add(path)


def guard_dataset(inputs: Inputs, dataset: Dataset) -> None:
    """Its files, and the places where more cameras, frames, labels or settings would be found."""
    inputs.add(dataset.root)
    if not isinstance(dataset, NuScenes | Recordings):
        _guard_files(inputs, dataset)
        return
    scenes, firsts = np.unique(dataset.scenes, return_index=True)
    frames = [dataset.frame(index) for index in firsts]
    homes = [dataset.root]
    if isinstance(dataset, Recordings):
        homes += [each for each in dataset.root.iterdir() if each.resolve().name in scenes]
        cameras = {_folded(name) for frame in frames for name in frame.rig}
        for home in homes:
            _guard_recording(inputs, home, cameras)
    for home in homes:
        inputs.reserve(home, _is_setting)
    image_folders = {file.parent for frame in frames for file in frame.image_files}
    guard_frames(inputs, *(image_folders - set(homes)))


def _guard_files(inputs: Inputs, dataset: Dataset) -> None:
    """A dataset of the user's own may keep its images anywhere, and find them by any pattern."""
    folders: set[Path] = set()
    for index in range(len(dataset)):
        files = dataset.frame(index).image_files
        inputs.add(*files)
        folders.update(file.parent for file in files)
    guard_frames(inputs, *(folder for folder in folders if not _is_home(folder, dataset)))


def _is_home(folder: Path, dataset: Dataset) -> bool:
    return folder.resolve() in (Path.cwd(), dataset.root.resolve())


def _guard_recording(inputs: Inputs, folder: Path, cameras: set[str]) -> None:
    reads = partial(_is_in_recording, cameras)
    inputs.reserve(folder, reads)
    # Each on its own too, since it may be a link to another place.
    for entry in [*folder.glob("[!.]*"), *folder.glob("labels/[!.]*")]:
        if entry.is_dir() and reads(entry.relative_to(folder).parts):
            inputs.reserve(entry, lambda parts: len(parts) == 1)


def _is_in_recording(cameras: set[str], parts: Parts) -> bool:
    name = _folded(parts[0])
    if name in LABEL_FOLDERS:
        return True
    if name in cameras:
        return len(parts) <= 2
    return Path(name).stem in cameras and Path(name).suffix in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}


def _is_image(parts: Parts) -> bool:
    return len(parts) == 1 and Path(parts[0]).suffix.lower() in IMAGE_SUFFIXES


def _is_setting(parts: Parts) -> bool:
    return len(parts) == 1 and _folded(parts[0]) in _SETTINGS


def _folded(name: str) -> str:
    """As the disks of Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()
