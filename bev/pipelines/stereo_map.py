"""From a stereo pair to an obstacle map and a path, with no bird's-eye-view training."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from bev.arrays import Array
from bev.documents import read_typed
from bev.errors import InputError, unknown
from bev.geometry.camera import pixel_grid
from bev.geometry.footprint import Footprint
from bev.geometry.frustum import SplatTable, frustum_cells
from bev.geometry.grid import Grid
from bev.ops.splat import Table, splat
from bev.planning import Layers, Plan, Planner, Vehicle
from bev.runtime.result import Result
from bev.stereo.disparity import Disparity
from bev.viz.fields import draw_scalars
from bev.viz.panels import side_by_side
from bev.viz.plans import draw_plan, draw_plan_in_image

_COLUMNS = 320  # about this many of the image's are lifted
_PITCH_ERROR = 0.012  # radians by which the road may tilt against the mounting pose
_POINTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Surroundings:
    """The settings of a stereo map, in metres."""

    grid: Grid = field(default_factory=lambda: Grid((-5, 45), (-20, 20), cell=0.25))
    planner: Planner = field(default_factory=Planner)
    step: float = 0.2  # what is lower than this is ground
    headroom: float = 2.2  # what is higher is passed under

    def __post_init__(self) -> None:
        if not 0 < self.step < self.headroom:
            raise InputError("step and headroom are heights in metres, and the step is the lower")


SURROUNDINGS = {
    "car": Surroundings(),
    "robot": Surroundings(
        Grid((-0.5, 4.5), (-2.5, 2.5), cell=0.025),
        Planner(Vehicle(Footprint(0.4, 0.2, 0.3), 0.04, 0.5, 0.5, 1.5, 1.0, curvature=2.5, curvature_rate=5.0)),
        0.04,
        0.6,
    ),
}


def find_surroundings(name: str) -> Surroundings:
    """A preset, or a YAML file whose missing keys are the car's."""
    if name not in SURROUNDINGS and not Path(name).suffix:
        raise unknown("vehicle", name, SURROUNDINGS)
    return SURROUNDINGS.get(name) or read_typed(Path(name), Surroundings)


def stereo_map(found: Disparity, surroundings: Surroundings) -> Result:
    """`obstacle`, `drivable` (ground that was seen, with nothing on it) and `unknown`; they sum to 1."""
    depth, grid = found.depth, surroundings.grid
    assert found.pair is not None
    camera, baseline = found.pair.aligned[0], found.pair.baseline
    if (height := camera.position[2]) <= surroundings.step:
        raise InputError(f"the left camera is {height:g} m above the ground; give its pose with --mount X,Y,Z")
    # Rows are the finer, because on the ground they are what separates one distance from the next.
    across = max(round(camera.size[0] / _COLUMNS), 1)
    down, depths = max(across // 2, 1), np.arange(1, grid.reach / grid.cell + 1, dtype=np.float32) * grid.cell
    lifted = np.s_[down // 2 :: down, across // 2 :: across]
    rays = camera.rays(pixel_grid(camera.size)[lifted])
    rays, depth, sigma = rays / (rays @ camera.rotation[:, 2:]), depth[lifted], found.sigma[lifted]

    above = height + rays[..., 2] * depth
    doubt = surroundings.step + _PITCH_ERROR * depth
    is_ground, is_obstacle = np.abs(above) <= doubt, (above > doubt) & (above < surroundings.headroom)
    kept = (is_ground | is_obstacle) & (depth < 1.5 * depths[-1])
    rays, depth, sigma, is_ground = (each[kept] for each in (rays, depth, sigma, is_ground))
    # A pixel's area: upright for an obstacle, and drawn out along the ground.
    facing = across * down * (depth / camera.focal) ** 2
    areas = np.stack([facing * ~is_ground, facing * depth / height * is_ground], axis=1).astype(np.float32)
    # Ground as unsure as a blank wall or a reflection is not vouched for.
    areas[:, 1] *= 1 / (1 + (sigma / 2) ** 4)
    spread = (sigma + is_ground * down * baseline / height / 2).astype(np.float32)

    totals, focal_baseline = torch.zeros(grid.count, 2), np.float32(camera.focal * baseline)
    edges = torch.from_numpy(focal_baseline / np.append(depths - grid.cell / 2, depths[-1] + grid.cell / 2))
    for part in np.array_split(np.arange(len(rays)), len(rays) * len(depths) // _POINTS_AT_ONCE + 1):
        # The Laplace distribution of the disparity, summed over each depth bin.
        off = (edges.float() - torch.from_numpy(focal_baseline / depth[part, None])) / torch.from_numpy(
            spread[part, None]
        )
        shares = (off.sign() * (1 - (-off.abs()).exp())).diff(dim=1) / -2
        cells = frustum_cells(camera.position[None], rays[None, None, part], depths, grid)
        totals += splat(shares, torch.from_numpy(areas[part]), Table.of(SplatTable.of(cells, grid.count)))
    upright, ground = totals.T.reshape(2, *grid.shape).numpy() / grid.cell**2
    obstacle = 1 - np.exp(-((upright * 4 * grid.cell / surroundings.step) ** 2))
    # Far away, rays are further apart than cells.
    drivable = (1 - np.exp(-4 * cv2.blur(ground, (3, 3)))).clip(0, 1) * (1 - obstacle)
    probs = np.stack([obstacle, drivable, (1 - obstacle - drivable).clip(0, 1)]).astype(np.float32)
    return Result(("obstacle", "drivable", "unknown"), probs, grid)


def blind_start(found: Disparity, surroundings: Surroundings) -> Array:
    """The cells under the vehicle, and straight ahead of it up to the nearest ground in the picture."""
    assert found.pair is not None
    camera, footprint = found.pair.aligned[0], surroundings.planner.vehicle.footprint
    grid, (x, y) = surroundings.grid, np.moveaxis(surroundings.grid.centres(), -1, 0)
    in_view = camera.project(np.stack([x, y, np.zeros_like(x)], axis=-1))[1]
    lane = np.abs(y) < footprint.width + grid.cell
    whole_rows = np.flatnonzero((in_view | ~lane).all(axis=1))
    # Cameras that do not look where the vehicle is going vouch for nothing there.
    nearest = x[whole_rows[0], 0] + 3 * grid.cell if len(whole_rows) else footprint.front
    return lane & (x > footprint.front - footprint.length - footprint.width) & (x < min(nearest, 4 * footprint.length))


def plan_on(
    result: Result, found: Disparity, surroundings: Surroundings, speed: float, goal: tuple[float, float] | None = None
) -> Plan:
    """Unknown ground is not driven on, but for the blind start: without that, no vehicle could move."""
    layers = replace(Layers.of(result), drivable=np.maximum(result["drivable"], blind_start(found, surroundings)))
    return surroundings.planner.plan(layers, speed, goal=goal)


def draw_stereo_plan(found: Disparity, result: Result, plan: Plan) -> Array:
    assert found.pair is not None
    paths = plan.candidates, plan.candidates_clear, plan.trajectory.poses
    images = np.vstack([draw_plan_in_image(found.image, found.pair.aligned[0], *paths), draw_scalars(found.pixels)])
    layers = {name: result[name] for name in ("drivable", "obstacle")}
    return side_by_side([images, draw_plan(layers, result.grid, *paths, max(len(images), 400))])
