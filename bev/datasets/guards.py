"""Which names each kind of input would read, so that a command writes none of them."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from bev.datasets.camera_files import LABEL_FOLDERS, has_cameras
from bev.datasets.clips import Clip
from bev.datasets.dataset import Dataset
from bev.datasets.nuscenes import NuScenes
from bev.datasets.poses_file import POSES_FILES
from bev.datasets.recordings import Recording, Recordings, rig_file_for
from bev.io.images import IMAGE_SUFFIXES
from bev.io.inputs import Inputs, Parts
from bev.io.names import entry_named, folded
from bev.io.user_code import code_file
from bev.io.video import VIDEO_SUFFIXES

_SETTINGS = {"rig.yaml", "splits.json", *POSES_FILES}


def guard_frames(inputs: Inputs, *paths: Path | None) -> None:
    """Each is an image, a video, or a folder whose images are frames."""
    for path in paths:
        if path and path.is_dir():
            inputs.reserve(path, partial(_has_suffix, IMAGE_SUFFIXES))
        else:
            inputs.add(path)


def guard_names(inputs: Inputs, *paths: Path) -> None:
    """Each is an input, or would be read as one if it were there, as a bag's settings are."""
    inputs.add(*paths)
    for path in paths:
        if not path.exists():
            inputs.reserve(path.parent, partial(_is_under, path.name))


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
    inputs.add(dataset.root, *dataset.frame(0).rig.mask_files)
    input_files = getattr(dataset, "input_files", None)
    if callable(input_files):
        _guard_listed(inputs, dataset, list(map(Path, input_files())))
    elif isinstance(dataset, Recordings):
        for recording in dataset.recordings:
            _guard_recording(inputs, recording)
    elif isinstance(dataset, NuScenes):
        _, firsts = np.unique(dataset.scenes, return_index=True)
        folders = {file.parent for index in firsts for file in dataset.frame(index).image_files}
        guard_frames(inputs, *(folders - {dataset.root}))
    else:
        _guard_files(inputs, dataset)
        return
    if dataset.root.is_dir():
        inputs.reserve(dataset.root, _is_setting)


def _guard_listed(inputs: Inputs, dataset: Dataset, paths: list[Path]) -> None:
    """A new file in or just below a listed folder would be read, if it is like those there."""
    guard_names(inputs, *paths)
    folders = [path for path in paths if path.is_dir() and not _is_home(path, dataset)]
    folders += [inner for folder in folders for inner in folder.iterdir() if inner.is_dir()]
    for folder in folders:
        suffixes = {entry.suffix.lower() for entry in folder.iterdir()} - {""}
        inputs.reserve(folder, partial(_has_suffix, suffixes))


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


def _guard_recording(inputs: Inputs, recording: Recording) -> None:
    folder = recording.path
    inputs.add(rig_file_for(folder), *recording.given_rig.mask_files)
    if not folder.is_dir():
        return
    reads = partial(_is_in_recording, set(map(folded, recording.given_rig)))
    inputs.reserve(folder, reads)
    inputs.reserve(folder, _is_setting)
    labels = entry_named(folder, "labels")
    # Each on its own too, since it may be a link to another place.
    for entry in [*folder.glob("[!.]*"), *(labels.glob("[!.]*") if labels else ())]:
        if entry.is_dir() and reads(entry.relative_to(folder).parts):
            inputs.reserve(entry, lambda parts: len(parts) == 1)
    if not has_cameras(folder, recording.given_rig):  # the folder is its one camera's
        guard_frames(inputs, folder)


def _is_in_recording(cameras: set[str], parts: Parts) -> bool:
    name = folded(parts[0])
    if name in LABEL_FOLDERS:
        return True
    if name in cameras:
        return len(parts) <= 2
    return Path(name).stem in cameras and Path(name).suffix in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}


def _is_under(name: str, parts: Parts) -> bool:
    return parts[0] == name


def _has_suffix(suffixes: Collection[str], parts: Parts) -> bool:
    return len(parts) == 1 and Path(parts[0]).suffix.lower() in suffixes


def _is_setting(parts: Parts) -> bool:
    return len(parts) == 1 and folded(parts[0]) in _SETTINGS
