"""Time planning beside plain NumPy loops on one core, and the simulator on all."""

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

SPEED = 8.0  # m/s
# Speed, acceleration and yaw rate.
LOWEST_STATE = (2, -1, -0.2)
HIGHEST_STATE = (12, 1, 0.2)


def plain_shoot(cost: Array, paths: Array, grid: Grid) -> list[float]:
    return [cost.ravel()[grid.cells(path).clip(max=grid.count - 1)].sum() for path in paths]


def plain_sweep(blocked: Array, poses: Array, grid: Grid) -> list[np.bool_]:
    """Footprints at the waypoints only: less than `Clearance.swept` checks."""
    flat = np.append(blocked, False)
    return [flat[grid.cells(Footprint().cover(each, grid.cell))].any() for each in poses]


def true_map(world: World) -> Result:
    frame = Frame("", {}, ring_rig(), world.world_from_ego)
    annotations = Annotations(world.scene().boxes(), world.map)
    labels = draw_labels(frame, annotations, class_table(), Grid(), PROTOCOLS["exact"])
    return Result(DEFAULT_CLASSES, labels.astype(np.float32))


def time_trajectories(result: Result, count: int, rng: np.random.Generator) -> None:
    grid = result.grid
    blocked = (result["vehicle"] > 0) | (result["drivable"] == 0)
    cost = rng.random(grid.shape, np.float32)
    states = rng.uniform(LOWEST_STATE, HIGHEST_STATE, (count, 3))
    paths = np.array([extrapolate(*state) for state in states], np.float32)
    steps = np.gradient(paths, axis=1)
    poses = np.dstack([paths, np.arctan2(steps[..., 1], steps[..., 0])])

    times = side_by_side(lambda: plain_shoot(cost, paths, grid), lambda: shoot(cost, paths, grid))
    print_row(f"{count} trajectories as points", *times)
    times = side_by_side(
        lambda: plain_sweep(blocked, poses, grid), lambda: Clearance(blocked, grid).swept(poses)
    )
    print_row(f"{count} with swept footprints, distance map included", *times)


def time_planning(world: World) -> None:
    result = true_map(world)
    rng = np.random.default_rng(0)
    print("| Work | Plain loop | bev | Ratio |\n|---|---|---|---|")
    time_trajectories(result, 1000, rng)
    time_trajectories(result, 10_000, rng)
    offered = len(Planner().plan(result, SPEED).candidates)
    milliseconds = median_milliseconds(lambda: Planner().plan(result, SPEED))
    print(f"A whole plan at {SPEED:g} m/s, {offered} drivable trajectories: {milliseconds:.1f} ms")


def time_simulator(world: World) -> None:
    milliseconds = median_milliseconds(lambda: observe(world, ring_rig()))
    print(f"Simulator, one process: {1000 / milliseconds:.1f} frames a second")
    simulation = Simulation(scenes=10, frames=20)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        simulate(Path(folder), simulation)
        rate = simulation.scenes * simulation.frames / (time.perf_counter() - start)
    print(f"`bev simulate`, files written: {rate:.1f} frames a second")


def main() -> None:
    world = World(0)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    time_planning(world)
    cv2.setNumThreads(threads)
    time_simulator(world)


if __name__ == "__main__":
    main()
