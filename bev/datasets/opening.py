"""Telling the kinds of dataset apart."""

import inspect
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.bags import find_bags, open_bag
from bev.datasets.camera_files import is_camera_file
from bev.datasets.dataset import Dataset
from bev.datasets.kitti import open_kitti
from bev.datasets.nuscenes import NuScenes, find_tables
from bev.datasets.recordings import Recordings, rig_file_for
from bev.datasets.validation import check_frame, check_scenes
from bev.errors import InputError, concerning
from bev.geometry.rig import Rig
from bev.io.images import check_image_file
from bev.io.user_code import import_object, names_code
from bev.threads import thread_map


def open_dataset(data: str | Path | Dataset, rig: Rig | None = None) -> Dataset:
    """The frames of a nuScenes-layout root, a bag, a KITTI folder, recordings or one video.

    A `Dataset` is returned as it is. `rig` replaces a recording's `rig.yaml`, or a bag's
    calibration. No text makes this run any code, so it is safe for a path out of a config.
    """
    if isinstance(data, Dataset):
        if rig is not None:
            raise InputError(f"{data.root} holds its own calibration; leave out --rig")
        _check_subclass(data)
        return data
    if not isinstance(data, str | Path):
        raise InputError(f"data must be a path or an instance of bev.Dataset, not {data!r}")
    path = Path(data)
    if names_code(path):
        raise InputError(f"{path}: no such folder; only a command's own data may name code")
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    layout = find_tables(path) if path.is_dir() else None
    if layout is None:
        return _open_other(path, rig)
    if rig is not None:
        raise InputError(
            f"{path} is in the nuScenes layout, which holds its own calibration; leave out --rig"
        )
    return NuScenes(layout.root, layout.tables)


def _open_other(path: Path, rig: Rig | None) -> Dataset:
    for opener in (open_bag, open_kitti):
        dataset = opener(path, rig)
        if dataset is not None:
            return dataset
    if not path.is_dir() and not is_camera_file(path):
        raise InputError(f"{path}: not a folder, a video, an image or a bag (.bag, .mcap, .db3)")
    return Recordings(path, rig)


def import_dataset(reference: str | Path) -> Dataset:
    """Run the user's `FILE.py:NAME`: a `Dataset`, or a class or a function that makes one."""
    found = import_object(reference)
    if callable(found) and not isinstance(found, Dataset):
        if inspect.isabstract(found):
            raise InputError(f"{reference}: define {', '.join(sorted(found.__abstractmethods__))}")
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise InputError(
                f"{reference}: {error}; name a function without arguments that makes the dataset"
            ) from None
        found = found()
    if not isinstance(found, Dataset):
        raise InputError(f"{reference} gives {type(found).__name__}, not a bev.Dataset")
    return found


def _check_subclass(dataset: Dataset) -> None:
    """Find attributes that shadow the base class's, and take a root and scenes of plain types."""
    name = type(dataset).__name__
    for method, _ in inspect.getmembers(Dataset, inspect.isfunction):
        if not callable(getattr(dataset, method)):
            raise InputError(f"{name}.{method} hides a method of bev.Dataset; rename it")
    if not isinstance(dataset.root, Path):
        vars(dataset)["root"] = Path(dataset.root)
    if not isinstance(dataset.scenes, np.ndarray):
        vars(dataset)["scenes"] = np.array(dataset.scenes, object).astype(str)
    if not len(dataset) or dataset.scenes.shape != (len(dataset),):
        raise InputError(f"{name}.scenes must name the scene of each frame; or rename it")
    with concerning(dataset.root):
        check_scenes(dataset.scenes.tolist())
    with concerning(f"{dataset.root}: frame(0)"):
        check_frame(dataset.frame(0))


def holds_calibration(path: Path) -> bool:
    """Whether the data at `path` needs no rig to be given."""
    if names_code(path) or (path.is_dir() and find_tables(path)):
        return True
    if is_camera_file(path):
        return rig_file_for(path).is_file()
    if any([*path.glob("rig.yaml"), *path.glob("*/rig.yaml")]):
        return True
    return bool(find_bags(path)) or open_kitti(path, None) is not None


def broken_images(dataset: Dataset, indices: Array) -> list[str]:
    """A message for each image of these frames that is missing or cut off."""

    def faults(files: list[Path]) -> list[str]:
        messages = []
        for file in files:
            try:
                check_image_file(file)
            except InputError as error:
                messages.append(str(error))
        return messages

    # The frames are made in this thread: a user's dataset need not be safe in several.
    files = [dataset.frame(index).image_files for index in indices]
    return [message for messages in thread_map(faults, files) for message in messages]


def refuse_broken_images(dataset: Dataset, indices: Array) -> None:
    """Stop at the start of a long job, and not in the middle."""
    messages = broken_images(dataset, indices)
    if len(messages) > 1:
        more = f"{len(messages) - 1} more are broken; `bev check` lists them"
        raise InputError(f"{messages[0]} ({more})")
    if messages:
        raise InputError(messages[0])
