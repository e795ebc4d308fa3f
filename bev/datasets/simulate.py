"""Writing simulated drives as a dataset."""

import math
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread

import cv2
import numpy as np

from bev.datasets import nuscenes_writer
from bev.datasets.bags.finding import BAG_SUFFIXES, require_rosbags
from bev.datasets.nuscenes_writer import Records
from bev.datasets.simulated import KEYFRAME_SECONDS, drive
from bev.errors import InputError, notice
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import planar_pose, transform_planar
from bev.geometry.rig import Rig
from bev.geometry.stock_rigs import random_rig, ring_rig
from bev.io.files import new_folder
from bev.io.output_kinds import Kind
from bev.io.outputs import Output, plain_name
from bev.progress import progress
from bev.sim.world import World

MAX_FRAMES = 200  # a scene; the ground's raster grows with the square of a drive's length
_HOLD_OUT_ONE_IN = 5
_BAG = Kind("bag")


@dataclass(frozen=True)
class Simulation:
    """What to simulate. Each scene is another town."""

    scenes: int = 10
    frames: int = 20
    seed: int = 0
    rig: Rig | None = None
    vary_rig: bool = False  # another random rig in every scene
    depth: bool = False  # also write depth labels

    def scene_name(self, index: int) -> str:
        return f"sim-{self.seed}-{index:04}"


def simulate(out: Path, job: Simulation) -> None:
    """The last fifth of the scenes is the split `sim_val`; the rest is `sim_train`.

    A name that ends in .mcap, .bag or .db3 gets a bag of one scene, without labels.
    """
    if job.scenes < 1 or not 1 <= job.frames <= MAX_FRAMES or job.seed < 0:
        raise InputError(
            f"give at least one scene, 1 to {MAX_FRAMES} frames a scene, and a seed of 0 or more"
        )
    for name in job.rig or ():
        plain_name(name, "camera")
    if is_bag_name(out):
        _simulate_bag(out, job)
        return
    if job.rig and any(camera.lens != PINHOLE for camera in job.rig.values()):
        notice(
            "The nuScenes tables hold no lens distortion: "
            "bev reads it from rig.yaml, other tools will not."
        )
    with new_folder(out, last=nuscenes_writer.VERSION) as draft:
        workers = min(cv2.getNumThreads(), job.scenes)
        pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker)
        try:
            scenes = pool.map(partial(_write_scene, draft, job), range(job.scenes))
            rows = progress(scenes, "Simulating", job.scenes)
            nuscenes_writer.write_tables(draft, rows, _splits(job))
        finally:
            pool.shutdown(cancel_futures=True)
        if not job.vary_rig:
            (job.rig or ring_rig()).save(draft / "rig.yaml")


def is_bag_name(out: Path) -> bool:
    """Whether `simulate` writes a bag there."""
    return out.suffix.lower() in BAG_SUFFIXES


def _simulate_bag(out: Path, job: Simulation) -> None:
    if job.scenes != 1 or job.depth:
        raise InputError(f"{out}: a bag holds one scene and no depth; give a folder for more")
    require_rosbags(out)
    from bev.datasets.bags.writer import write_bag

    if os.path.lexists(out):
        raise InputError(f"{out} exists; give a new name")
    with Output() as output:
        draft = output.file(out, _BAG)
        frames = (frame for frame, _ in drive(*_town(job, 0), job.frames))
        write_bag(draft, progress(frames, "Simulating", job.frames))


def _splits(job: Simulation) -> dict[str, list[str]]:
    names = [job.scene_name(index) for index in range(job.scenes)]
    if job.scenes == 1:
        return {"sim_train": names}
    held_out = max(job.scenes // _HOLD_OUT_ONE_IN, 1)
    return {"sim_train": names[:-held_out], "sim_val": names[-held_out:]}


def _start_worker() -> None:
    cv2.setNumThreads(1)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would otherwise outlive a killed command, and go on writing."""
    parent = parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _town(job: Simulation, index: int) -> tuple[World, Rig]:
    world = World((job.seed, index), job.frames * KEYFRAME_SECONDS)
    if job.vary_rig:
        return world, random_rig(np.random.default_rng((job.seed, index, 1)))
    return world, job.rig or ring_rig()


def _write_scene(root: Path, job: Simulation, index: int) -> Records:
    world, rig = _town(job, index)
    # All scenes share one map, each on a plot of its own.
    plot = 2 * (450 + 6 * job.frames)  # metres
    row, column = divmod(index, math.isqrt(job.scenes))
    map_from_world = planar_pose((row + 0.5) * plot, (column + 0.5) * plot, 0.0)
    outlines = [transform_planar(map_from_world, street.outline()) for street in world.plan.streets]
    lines = [
        (transform_planar(map_from_world, line), is_centre)
        for line, is_centre in world.plan.lane_lines
    ]
    name = job.scene_name(index)
    frames = drive(world, rig, job.frames, scene=name)
    rows = nuscenes_writer.write_scene(root, name, frames, map_from_world, job.depth)
    return {**rows, **nuscenes_writer.map_records(name, outlines, lines)}
