"""Timing a model on this machine."""

import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Size
from bev.geometry.rig import Rig
from bev.planning import Planner
from bev.runtime.model import Model
from bev.runtime.sights import view_images
from bev.sim.cutouts import cutout_pair, dead_leaves, flying, sideways
from bev.sim.textures import grain
from bev.viz.output import write_picture


def median_milliseconds(work: Callable[[], object], seconds: float = 2.0) -> float:
    """After one call to warm up, over at least three calls."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def example_images(rig: Rig) -> dict[str, Array]:
    """Noise with detail at every scale, as a photograph has."""
    noise = np.stack([grain(), grain().T, grain()[::-1]], axis=-1)
    colours = (110 + 40 * noise).clip(0, 255).astype(np.uint8)
    return {name: cv2.resize(np.roll(colours, 61 * index, axis=1), rig[name].size) for index, name in enumerate(rig)}


def example_pair(size: Size, stereo: bool) -> list[Array]:
    rng = np.random.default_rng(0)
    return list(cutout_pair([dead_leaves(rng) for _ in range(4)], size, sideways if stereo else flying, rng)[:2])


def bench(model: Model, rig: Rig, seconds: float = 2.0) -> dict[str, float]:
    """Milliseconds a frame, by stage."""
    model = copy.copy(model)
    model.allow_photographs = True  # the example images are noise, not the simulator's
    arrays, placement = example_images(rig), model.place(rig, list(rig))
    views, result, planner = view_images(placement.sights, arrays), model.predict(arrays, rig), Planner()
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{index}.jpg") for index, name in enumerate(rig)}
        for name, path in files.items():
            write_picture(path, arrays[name])
        stages: dict[str, Callable[[], object]] = {
            "network": lambda: model.engine(views, placement, None),
            "arrays to map": lambda: model.predict(arrays, rig),
            "JPEG files to map": lambda: model.predict(files, rig),
        }
        if any(entry.role != "marking" for entry in result.table):
            stages["map to plan"] = lambda: planner.plan(result, 8.0)
        return {name: median_milliseconds(work, seconds) for name, work in stages.items()}
