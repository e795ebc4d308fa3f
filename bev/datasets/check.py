"""Finding what is wrong with a rig or a dataset, without lidar."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.calibration.faults import find_faults
from bev.datasets.dataset import EVERYTHING, Dataset
from bev.datasets.opening import broken_images
from bev.errors import InputError
from bev.io.images import read_image
from bev.io.pictures import write_picture
from bev.structures.frame import Frame
from bev.viz.rig import draw_rig

_PREVIEW_WIDTH = 640  # pixels, at least


@dataclass(frozen=True)
class Findings:
    """A message for each fault, and how many frames were checked."""

    faults: list[str]
    frames: int


def check(dataset: Dataset, picture: Path, index: int = 0, trust_rig: bool = False) -> Findings:
    """Check every image file, and each scene's rig against its first images; draw frame `index`."""
    faults: list[str] = []
    has_any_images = any(map(dataset.has_images, dataset.scenes_of(EVERYTHING)))
    indices = dataset.select(EVERYTHING, images=has_any_images)
    if not 0 <= index < len(indices):
        raise InputError(f"{dataset.root} has frames 0 to {len(indices) - 1}, not {index}")
    _, scene_starts = np.unique(dataset.scenes[indices], return_index=True)
    for first in indices[scene_starts]:
        frame = dataset.frame(first)
        if not trust_rig:
            faults += map(str, find_faults(frame.rig))
        for name, source in frame.images.items():
            try:
                read_image(source, frame.rig[name].size, shrink=8)
            except InputError as error:
                faults.append(str(error))
    faults += broken_images(dataset, indices)
    frame = dataset.frame(indices[index])
    write_picture(picture, draw_rig(_readable_images(frame), frame.rig))
    return Findings(list(dict.fromkeys(faults)), len(indices))


def _readable_images(frame: Frame) -> dict[str, Array]:
    images = {}
    for name, source in frame.images.items():
        width = frame.rig[name].size[0]
        halvings = max((width // _PREVIEW_WIDTH).bit_length() - 1, 0)
        try:
            images[name] = read_image(source, shrink=2**halvings)
        except InputError:
            continue  # already among the faults
    return images
