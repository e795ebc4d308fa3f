"""Time planning beside plain NumPy loops on one core, and the simulator on all. Prints milliseconds."""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.simulate import Simulation, simulate
from bev.datasets.simulated import observe
from bev.geometry.grid import Grid
from bev.geometry.stock_rigs import ring_rig
from bev.planning import Clearance, Footprint, Planner, shoot
from bev.planning.baselines import extrapolate
from bev.sim.world import World
from bev.structures.classes import DEFAULT_CLASSES, class_table
from bev.structures.frame import Annotations, Frame
from bev.structures.result import Result
from bev.timing import median_milliseconds
from tools.timing import print_row, side_by_side


def plain_shoot(cost: Array, paths: Array, grid: Grid) -> list[float]:
    return [cost.ravel()[grid.cells(path).clip(max=grid.count - 1)].sum() for path in paths]


def plain_sweep(blocked: Array, poses: Array, grid: Grid) -> list[np.bool_]:
    """Footprints at the waypoints only: less than `Clearance.swept` checks."""
    flat = np.append(blocked, False)
    return [flat[grid.cells(Footprint().cover(each, grid.cell))].any() for each in poses]


def main() -> None:
    world, grid, rng = World(0), Grid(), np.random.default_rng(0)
    frame, truth = (
        Frame("", {}, ring_rig(), world.world_from_ego),
        Annotations(world.scene().boxes(), world.map),
    )
    result = Result(
        DEFAULT_CLASSES,
        draw_labels(frame, truth, class_table(), grid, PROTOCOLS["exact"]).astype(np.float32),
    )
    blocked, cost = (
        (result["vehicle"] > 0) | (result["drivable"] == 0),
        rng.random(grid.shape, np.float32),
    )
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    print("| Work | Plain loop | bev | Ratio |\n|---|---|---|---|")

    def rows(count: int) -> None:
        paths = np.array(
            [extrapolate(*state) for state in rng.uniform((2, -1, -0.2), (12, 1, 0.2), (count, 3))],
            np.float32,
        )
        steps = np.gradient(paths, axis=1)
        poses = np.dstack([paths, np.arctan2(steps[..., 1], steps[..., 0])])
        times = side_by_side(
            lambda: plain_shoot(cost, paths, grid), lambda: shoot(cost, paths, grid)
        )
        print_row(f"{count} trajectories as points", *times)
        times = side_by_side(
            lambda: plain_sweep(blocked, poses, grid), lambda: Clearance(blocked, grid).swept(poses)
        )
        print_row(f"{count} with swept footprints, distance map included", *times)

    rows(1000)
    rows(10_000)
    offered, whole = (
        len(Planner().plan(result, 8.0).candidates),
        median_milliseconds(lambda: Planner().plan(result, 8.0)),
    )
    print(f"A whole plan at 8 m/s, {offered} drivable trajectories: {whole:.1f} ms")

    cv2.setNumThreads(threads)
    print(
        f"Simulator, one process: {1000 / median_milliseconds(lambda: observe(world, ring_rig())):.1f} frames a second"
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        simulate(Path(folder), Simulation(scenes=10, frames=20))
        print(
            f"`bev simulate`, files written: {200 / (time.perf_counter() - start):.1f} frames a second"
        )


if __name__ == "__main__":
    main()
