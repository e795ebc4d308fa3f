"""Timing a model on this machine."""

import copy
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.rig import Rig
from bev.io.pictures import write_picture
from bev.liftsplat.model import Model
from bev.liftsplat.virtual_cameras import view_images
from bev.planning import Planner
from bev.sim.textures import grain
from bev.timing import median_milliseconds

_MEAN_LEVEL = 110  # of the example images, out of 255
_CONTRAST = 40  # levels
_SHIFT_PER_CAMERA = 61  # pixels, so that no two cameras show the same
_PLANNING_SPEED = 8.0  # m/s


def example_images(rig: Rig) -> dict[str, Array]:
    """Noise with detail at every scale, as a photograph has."""
    noise = np.stack([grain(), grain().T, grain()[::-1]], axis=-1)
    colours = (_MEAN_LEVEL + _CONTRAST * noise).clip(0, 255).astype(np.uint8)
    images = {}
    for index, name in enumerate(rig):
        shifted = np.roll(colours, _SHIFT_PER_CAMERA * index, axis=1)
        images[name] = cv2.resize(shifted, rig[name].size)
    return images


def bench(model: Model, rig: Rig, seconds: float = 2.0) -> dict[str, float]:
    """Milliseconds a frame, by stage. Each stage is timed for `seconds`."""
    model = copy.copy(model)
    model.allow_photographs = True  # the example images are noise, not the simulator's
    arrays = example_images(rig)
    frustums = model.place(rig, list(rig))
    views = view_images(frustums.virtuals, arrays)
    result = model.predict(arrays, rig)
    planner = Planner()
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{index}.jpg") for index, name in enumerate(rig)}
        for name, path in files.items():
            write_picture(path, arrays[name])
        stages: dict[str, Callable[[], object]] = {
            "network": lambda: model.engine(views, frustums, None),
            "arrays to map": lambda: model.predict(arrays, rig),
            "JPEG files to map": lambda: model.predict(files, rig),
        }
        if any(entry.role != "marking" for entry in result.table):
            stages["map to plan"] = lambda: planner.plan(result, _PLANNING_SPEED)
        return {name: median_milliseconds(work, seconds) for name, work in stages.items()}
