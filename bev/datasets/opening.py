"""Telling the kinds of dataset apart."""

from pathlib import Path

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.nuscenes import NuScenes, find_tables
from bev.datasets.recordings import Recordings
from bev.errors import InputError
from bev.geometry.rig import Rig
from bev.io.images import check_image_file
from bev.threads import thread_map


def open_dataset(path: str | Path, rig: Rig | None = None) -> Dataset:
    """A nuScenes-layout root, a recording, or a folder of recordings."""
    path = Path(path)
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    if not (tables := find_tables(path)):
        return Recordings(path, rig)
    if rig is not None:
        raise InputError(
            f"{path} is in the nuScenes layout, which holds its own calibration; leave out --rig"
        )
    return NuScenes(*tables)


def holds_calibration(path: Path) -> bool:
    return bool(find_tables(path)) or any([*path.glob("rig.yaml"), *path.glob("*/rig.yaml")])


def broken_images(dataset: Dataset, indices: Array) -> list[str]:
    """A message for each image of these frames that is missing or cut off."""

    def faults(index: int) -> list[str]:
        messages = []
        for source in dataset.frame(index).images.values():
            try:
                if isinstance(source, Path):
                    check_image_file(source)
            except InputError as error:
                messages.append(str(error))
        return messages

    return [message for messages in thread_map(faults, indices) for message in messages]


def refuse_broken_images(dataset: Dataset, indices: Array) -> None:
    if messages := broken_images(dataset, indices):
        more = (
            f" ({len(messages) - 1} more are broken; `bev check` lists them)"
            if len(messages) > 1
            else ""
        )
        raise InputError(messages[0] + more)
