"""From a stereo pair to an obstacle map and a path, with no bird's-eye-view training."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import torch

from bev.arrays import Array
from bev.calibration.health import CameraWatch, Thumbnail
from bev.errors import InputError, unknown
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.io.documents import read_typed
from bev.io.images import ImageSource, read_image
from bev.liftsplat.frustum import SplatTable, frustum_cells
from bev.liftsplat.splat import Table, splat
from bev.planning import Plan, Planner, Vehicle
from bev.stereo.disparity import Disparity, StereoModel
from bev.stereo.pair import StereoPair
from bev.structures.result import STEREO_LAYERS, Result
from bev.viz.fields import draw_scalars
from bev.viz.panels import side_by_side
from bev.viz.plans import draw_plan, draw_plan_in_image

_COLUMNS = 320  # about this many of the image's are lifted
_PITCH_ERROR = 0.012  # radians by which the road may tilt against the mounting pose
_POINTS_AT_ONCE = 1 << 20
_CAMERAS = ("left", "right")
_RIM_CELLS = 3  # along the picture's lower edge, where too few rays land to vouch for the ground
_UNSURE_SIGMA = 4.0  # pixels
_LEAST_RUN = 100  # a run of doubted columns spans two such parts of the width
_WIDEST_BLIND_RING = 4  # vehicle lengths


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
        Planner(
            Vehicle(
                Footprint(0.4, 0.2, 0.3),
                0.04,
                0.5,
                0.5,
                1.5,
                1.0,
                curvature=2.5,
                curvature_rate=5.0,
            )
        ),
        0.04,
        0.6,
    ),
}


def find_surroundings(name: str) -> Surroundings:
    """A preset, or a YAML file whose missing keys are the car's."""
    if name not in SURROUNDINGS and not Path(name).suffix:
        raise unknown("vehicle", name, SURROUNDINGS)
    return SURROUNDINGS.get(name) or read_typed(Path(name), Surroundings)


class StereoMapper:
    """Maps one stream of pairs. While either camera is black, blinded or frozen, nothing is seen."""

    def __init__(self, model: StereoModel, surroundings: Surroundings) -> None:
        self._model = model
        self._surroundings = surroundings
        self._watch = CameraWatch(edits=False)

    def map(
        self,
        left: ImageSource,
        right: ImageSource,
        pair: StereoPair,
        max_disparity: int | None = None,
        upscale: float | None = None,
    ) -> tuple[Disparity, Result]:
        """The arguments are those of `StereoModel.predict`."""
        first = read_image(left, pair.cameras[0].size)
        second = read_image(right, pair.cameras[1].size)
        found = self._model.predict(first, second, pair, max_disparity, upscale)
        thumbnails = dict(zip(_CAMERAS, map(Thumbnail.of, (first, second)), strict=True))
        if self._watch.working(thumbnails) == _CAMERAS:
            return found, stereo_map(found, self._surroundings)
        grid = self._surroundings.grid
        nothing = np.zeros(grid.shape, np.float32)
        return found, Result(
            STEREO_LAYERS, np.stack([nothing, nothing, 1 - nothing]), grid, blind=nothing
        )


def stereo_map(found: Disparity, surroundings: Surroundings) -> Result:
    """`obstacle`, `drivable` (ground that was seen, with nothing on it) and `unknown`; they sum to 1.

    A cell is `seen` where it is probably an obstacle, or probably drivable.
    """
    depth, grid = found.depth, surroundings.grid
    assert found.pair is not None
    camera, baseline = found.pair.aligned[0], found.pair.baseline
    if (height := camera.position[2]) <= surroundings.step:
        raise InputError(
            f"the left camera is {height:g} m above the ground; give its pose with --mount X,Y,Z"
        )
    # Rows are the finer, because on the ground they are what separates one distance from the next.
    across = max(round(camera.size[0] / _COLUMNS), 1)
    down, depths = (
        max(across // 2, 1),
        np.arange(1, grid.reach / grid.cell + 1, dtype=np.float32) * grid.cell,
    )
    lifted = np.s_[down // 2 :: down, across // 2 :: across]
    rays = camera.rays(pixel_grid(camera.size)[lifted])
    rays, depth, sigma = rays / (rays @ camera.rotation[:, 2:]), depth[lifted], found.sigma[lifted]

    above = height + rays[..., 2] * depth
    doubt = surroundings.step + _PITCH_ERROR * depth
    is_ground, is_obstacle = (
        np.abs(above) <= doubt,
        (above > doubt) & (above < surroundings.headroom),
    )
    kept = (is_ground | is_obstacle) & (depth < 1.5 * depths[-1])
    rays, depth, sigma, is_ground = (each[kept] for each in (rays, depth, sigma, is_ground))
    # A pixel's area: upright for an obstacle, and drawn out along the ground.
    facing = across * down * (depth / camera.focal) ** 2
    areas = np.stack([facing * ~is_ground, facing * depth / height * is_ground], axis=1).astype(
        np.float32
    )
    # Ground as unsure as a blank wall or a reflection is not vouched for.
    areas[:, 1] *= 1 / (1 + (sigma / 2) ** 4)
    spread = (sigma + is_ground * down * baseline / height / 2).astype(np.float32)

    totals, focal_baseline = torch.zeros(grid.count, 2), np.float32(camera.focal * baseline)
    edges = torch.from_numpy(
        focal_baseline / np.append(depths - grid.cell / 2, depths[-1] + grid.cell / 2)
    )
    for part in np.array_split(
        np.arange(len(rays)), len(rays) * len(depths) // _POINTS_AT_ONCE + 1
    ):
        # The Laplace distribution of the disparity, summed over each depth bin.
        off = (
            edges.float() - torch.from_numpy(focal_baseline / depth[part, None])
        ) / torch.from_numpy(spread[part, None])
        shares = (off.sign() * (1 - (-off.abs()).exp())).diff(dim=1) / -2
        cells = frustum_cells(camera.position[None], rays[None, None, part], depths, grid)
        totals += splat(
            shares, torch.from_numpy(areas[part]), Table.of(SplatTable.of(cells, grid.count))
        )
    upright, ground = totals.T.reshape(2, *grid.shape).numpy() / grid.cell**2
    obstacle = 1 - np.exp(-((upright * 4 * grid.cell / surroundings.step) ** 2))
    # Far away, rays are further apart than cells.
    drivable = (1 - np.exp(-4 * cv2.blur(ground, (3, 3)))).clip(0, 1) * (1 - obstacle)
    probs = np.stack([obstacle, drivable, (1 - obstacle - drivable).clip(0, 1)]).astype(np.float32)
    return Result(
        STEREO_LAYERS, probs, grid, blind=_too_near(found, camera, surroundings), cameras=_CAMERAS
    )


def _too_near(found: Disparity, camera: Camera, surroundings: Surroundings) -> Array:
    """The ground that lies below the picture, and all that is as near to the camera as that, at any bearing.

    Where the picture's lower edge shows anything but ground, that may be the top of something that stands there,
    so those bearings are left unseen.
    """
    grid = surroundings.grid
    offsets = grid.centres() - camera.position[:2]
    distances = np.linalg.norm(offsets, axis=-1)
    pixels, in_view = camera.project_rays(
        np.dstack([offsets, np.full(grid.shape, -camera.position[2])])
    )
    # Cameras that look at no ground nearby vouch for none.
    widest = _WIDEST_BLIND_RING * surroundings.planner.vehicle.footprint.length
    nearest = distances[in_view].min(initial=np.inf)
    if nearest > widest:
        return np.zeros(grid.shape, bool)
    width, height = camera.size
    columns = np.nan_to_num(pixels[..., 0], nan=-1).round()
    is_ahead = (columns >= 0) & (columns < width)
    below = is_ahead & (pixels[..., 1] > height - 0.5)
    rim = np.ones((2 * _RIM_CELLS + 1, 2 * _RIM_CELLS + 1), np.uint8)
    below = cv2.dilate(below.view(np.uint8), rim).view(bool)
    doubted = (
        is_ahead
        & _doubted_columns(found, camera, surroundings)[columns.clip(0, width - 1).astype(int)]
    )
    return ((distances < nearest) | (below & (distances < widest))) & ~doubted


def _doubted_columns(found: Disparity, camera: Camera, surroundings: Surroundings) -> Array:
    """(width,) bool: the runs of columns whose lowest pixel is over the ground, or of unsure depth."""
    width, height = camera.size
    columns = np.arange(width)
    rows = height - 1 - np.isfinite(found.pixels[::-1]).argmax(axis=0)
    rays = camera.rays(np.stack([columns, rows], axis=-1))
    depth = found.depth[rows, columns]
    above = camera.position[2] + depth * rays[:, 2] / (rays @ camera.rotation[:, 2])
    doubted = (above > surroundings.step + _PITCH_ERROR * depth) | (
        found.sigma[rows, columns] > _UNSURE_SIGMA
    )
    doubted &= columns > found.pixels[rows, columns]  # further left, the right camera has no view
    run = np.ones((1, 2 * (width // _LEAST_RUN) + 1), np.uint8)
    return cv2.morphologyEx(doubted[None].view(np.uint8), cv2.MORPH_OPEN, run)[0].view(bool)


def plan_on(
    result: Result,
    found: Disparity,
    surroundings: Surroundings,
    speed: float,
    goal: tuple[float, float] | None = None,
) -> Plan:
    """The plan that `bev plan` gives for the saved map, with the same settings."""
    return surroundings.planner.plan(result, speed, goal=goal)


def draw_stereo_plan(found: Disparity, result: Result, plan: Plan) -> Array:
    assert found.pair is not None
    paths = plan.candidates, plan.candidates_clear, plan.trajectory.poses
    images = np.vstack(
        [draw_plan_in_image(found.image, found.pair.aligned[0], *paths), draw_scalars(found.pixels)]
    )
    return side_by_side(
        [images, draw_plan(dict(result), result.grid, *paths, max(len(images), 400))]
    )
