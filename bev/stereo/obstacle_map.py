"""From a stereo pair to an obstacle map and a path, with no bird's-eye-view training.

This is lift and splat with measured depth. A pixel's depth distribution is the Laplace distribution
of its disparity, and its two features are the areas of obstacle and of ground that it shows.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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
from bev.viz.panels import side_by_side, stacked, titled
from bev.viz.plans import draw_plan, draw_plan_in_image

_COLUMNS = 320  # about this many of the image's are lifted
_PITCH_ERROR = 0.012  # radians by which the road may tilt against the mounting pose
_POINTS_AT_ONCE = 1 << 20
_CAMERAS = ("left", "right")
_RIM_CELLS = 3  # along the picture's lower edge, where too few rays land to vouch for the ground
_UNCERTAIN_SIGMA = 4.0  # pixels
_GROUND_SIGMA = 2  # pixels of sigma at which ground counts for half
_LEAST_RUN = 100  # a run of doubted columns spans two such parts of the width
_WIDEST_BLIND_RING = 4  # vehicle lengths


@dataclass(frozen=True)
class MapSettings:
    """The settings of a stereo map, in metres."""

    grid: Grid = field(default_factory=lambda: Grid((-5, 45), (-20, 20), cell=0.25))
    planner: Planner = field(default_factory=Planner)
    step: float = 0.2  # what is lower than this is ground
    headroom: float = 2.2  # what is higher is passed under

    def __post_init__(self) -> None:
        if not 0 < self.step < self.headroom:
            raise InputError("step and headroom are heights in metres, and the step is the lower")


_ROBOT = Vehicle(
    Footprint(0.4, 0.2, 0.3),
    margin=0.04,
    cruise_speed=0.5,
    acceleration=0.5,
    braking=1.5,
    lateral_acceleration=1.0,
    curvature=2.5,
    curvature_rate=5.0,
)
PRESETS = {
    "car": MapSettings(),
    "robot": MapSettings(
        Grid((-0.5, 4.5), (-2.5, 2.5), cell=0.025), Planner(_ROBOT), step=0.04, headroom=0.6
    ),
}


def find_map_settings(name: str) -> MapSettings:
    """A preset, or a YAML file whose missing keys are the car's."""
    if name not in PRESETS and not Path(name).suffix:
        raise unknown("vehicle", name, PRESETS)
    return PRESETS.get(name) or read_typed(Path(name), MapSettings)


class StereoMapper:
    """Maps one stream of pairs. While a camera is black, blinded or frozen, nothing is seen."""

    def __init__(self, model: StereoModel, settings: MapSettings) -> None:
        self._model = model
        self._settings = settings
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
        left = read_image(left, pair.cameras[0].size)
        right = read_image(right, pair.cameras[1].size)
        disparity = self._model.predict(left, right, pair, max_disparity, upscale)
        thumbnails = {"left": Thumbnail.of(left), "right": Thumbnail.of(right)}
        if self._watch.working(thumbnails) == _CAMERAS:
            return disparity, stereo_map(disparity, self._settings)
        grid = self._settings.grid
        nothing = np.zeros(grid.shape, np.float32)
        all_unknown = np.stack([nothing, nothing, 1 - nothing])
        return disparity, Result(STEREO_LAYERS, all_unknown, grid, blind=nothing)


class _Lifted(NamedTuple):
    """The pixels that show an obstacle or the ground."""

    rays: Array  # (n, 3) in the ego frame, one metre long along the optical axis
    disparities: Array  # (n,) in pixels, and 0 at infinity
    sigmas: Array  # (n,): the scales of their Laplace distributions
    areas: Array  # (n, 2): square metres of upright obstacle, and of ground


def stereo_map(disparity: Disparity, settings: MapSettings) -> Result:
    """`obstacle`, `drivable` (ground that was seen, with nothing on it) and `unknown`.

    They sum to 1. A cell is `seen` where it is probably an obstacle, or probably drivable.
    """
    if disparity.pair is None:
        raise InputError("a map needs the pair's calibration")
    grid = settings.grid
    camera = disparity.pair.aligned[0]
    if camera.position[2] <= settings.step:
        raise InputError(
            f"the left camera is {camera.position[2]:g} m above the ground; "
            "give its pose with --mount X,Y,Z"
        )
    depths = np.arange(1, grid.radius / grid.cell + 1, dtype=np.float32) * grid.cell
    lifted = _lift(disparity, disparity.pair, settings, furthest=1.5 * depths[-1])
    upright, ground = _splat(lifted, disparity.pair, depths, grid) / grid.cell**2

    obstacle = 1 - np.exp(-((upright * 4 * grid.cell / settings.step) ** 2))
    # Far away, rays are further apart than cells.
    drivable = (1 - np.exp(-4 * cv2.blur(ground, (3, 3)))).clip(0, 1) * (1 - obstacle)
    probs = np.stack([obstacle, drivable, (1 - obstacle - drivable).clip(0, 1)]).astype(np.float32)
    blind = _blind_ring(disparity, camera, settings)
    return Result(STEREO_LAYERS, probs, grid, blind=blind, cameras=_CAMERAS)


def _lift(
    disparity: Disparity, pair: StereoPair, settings: MapSettings, furthest: float
) -> _Lifted:
    camera = pair.aligned[0]
    height = camera.position[2]
    # Rows are the finer, because on the ground they are what separates one distance from the next.
    across = max(round(camera.size[0] / _COLUMNS), 1)
    down = max(across // 2, 1)
    chosen = np.s_[down // 2 :: down, across // 2 :: across]
    rays = camera.rays(pixel_grid(camera.size)[chosen])
    rays = rays / (rays @ camera.rotation[:, 2:])
    depth = disparity.depth[chosen]
    sigma = disparity.sigma[chosen]

    above = height + rays[..., 2] * depth  # metres over the ground
    tolerance = settings.step + _PITCH_ERROR * depth
    is_ground = np.abs(above) <= tolerance
    is_obstacle = (above > tolerance) & (above < settings.headroom)
    kept = (is_ground | is_obstacle) & (depth < furthest)
    rays, depth, sigma, is_ground = (each[kept] for each in (rays, depth, sigma, is_ground))

    # A pixel's area: upright for an obstacle, and drawn out along the ground.
    facing = across * down * (depth / camera.focal) ** 2
    upright = np.where(is_ground, 0, facing)
    flat = np.where(is_ground, facing * depth / height, 0)
    areas = np.stack([upright, flat], axis=1).astype(np.float32)
    # Ground as uncertain as a blank wall or a reflection is not vouched for.
    areas[:, 1] *= 1 / (1 + (sigma / _GROUND_SIGMA) ** 4)
    # On the ground, a pixel also spans the disparities of the rows that it stands for.
    sigmas = sigma + np.where(is_ground, down * pair.baseline / height / 2, 0)
    disparities = np.float32(camera.focal * pair.baseline) / depth
    return _Lifted(rays, disparities, sigmas.astype(np.float32), areas)


def _splat(lifted: _Lifted, pair: StereoPair, depths: Array, grid: Grid) -> Array:
    """(2, rows, columns): the expected areas of obstacle and of ground in each cell."""
    camera = pair.aligned[0]
    edge_depths = np.append(depths - grid.cell / 2, depths[-1] + grid.cell / 2)
    edges = torch.from_numpy(np.float32(camera.focal * pair.baseline) / edge_depths).float()
    count = len(lifted.rays)
    totals = torch.zeros(grid.count, 2)
    for part in np.array_split(np.arange(count), count * len(depths) // _POINTS_AT_ONCE + 1):
        # The Laplace distribution's CDF at the bins' edges is 1/2 + sign(z) (1 - exp(-|z|)) / 2.
        z = edges - torch.from_numpy(lifted.disparities[part, None])
        z = z / torch.from_numpy(lifted.sigmas[part, None])
        depth_probs = (z.sign() * (1 - (-z.abs()).exp())).diff(dim=1) / -2
        cells = frustum_cells(camera.position[None], lifted.rays[None, None, part], depths, grid)
        table = Table.of(SplatTable.of(cells, grid.count))
        totals += splat(depth_probs, torch.from_numpy(lifted.areas[part]), table)
    return totals.T.reshape(2, *grid.shape).numpy()


def _blind_ring(disparity: Disparity, camera: Camera, settings: MapSettings) -> Array:
    """The ground below the picture, and all that is as near to the camera, at any bearing.

    Where the picture's lower edge shows anything but ground, that may be the top of something that
    stands there, so those bearings are left unseen.
    """
    grid = settings.grid
    offsets = grid.centres() - camera.position[:2]
    distances = np.linalg.norm(offsets, axis=-1)
    to_ground = np.dstack([offsets, np.full(grid.shape, -camera.position[2])])
    pixels, in_view = camera.project_rays(to_ground)
    # Cameras that look at no ground nearby vouch for none.
    widest = _WIDEST_BLIND_RING * settings.planner.vehicle.footprint.length
    nearest = distances[in_view].min(initial=np.inf)
    if nearest > widest:
        return np.zeros(grid.shape, bool)

    width, height = camera.size
    columns = np.nan_to_num(pixels[..., 0], nan=-1).round()
    is_ahead = (columns >= 0) & (columns < width)
    below = is_ahead & (pixels[..., 1] > height - 0.5)
    rim = np.ones((2 * _RIM_CELLS + 1, 2 * _RIM_CELLS + 1), np.uint8)
    below = cv2.dilate(below.view(np.uint8), rim).view(bool)
    doubted_columns = _doubted_columns(disparity, camera, settings)
    doubted = is_ahead & doubted_columns[columns.clip(0, width - 1).astype(int)]
    return ((distances < nearest) | (below & (distances < widest))) & ~doubted


def _doubted_columns(disparity: Disparity, camera: Camera, settings: MapSettings) -> Array:
    """(width,) bool: runs of columns whose lowest pixel is over the ground, or is uncertain."""
    width, height = camera.size
    columns = np.arange(width)
    rows = height - 1 - np.isfinite(disparity.pixels[::-1]).argmax(axis=0)
    rays = camera.rays(np.stack([columns, rows], axis=-1))
    depth = disparity.depth[rows, columns]
    above = camera.position[2] + depth * rays[:, 2] / (rays @ camera.rotation[:, 2])
    is_raised = above > settings.step + _PITCH_ERROR * depth
    is_uncertain = disparity.sigma[rows, columns] > _UNCERTAIN_SIGMA
    in_right_view = columns > disparity.pixels[rows, columns]
    doubted = (is_raised | is_uncertain) & in_right_view
    run = np.ones((1, 2 * (width // _LEAST_RUN) + 1), np.uint8)
    return cv2.morphologyEx(doubted[None].view(np.uint8), cv2.MORPH_OPEN, run)[0].view(bool)


def draw_stereo_plan(disparity: Disparity, result: Result, plan: Plan) -> Array:
    """The plan in the left image, above the disparity; and beside them, on the map."""
    assert disparity.pair is not None
    paths = (plan.candidates, plan.candidates_clear, plan.trajectory.poses)
    in_image = draw_plan_in_image(disparity.image, disparity.pair.aligned[0], *paths)
    images = stacked({"Left image": in_image, "Disparity": draw_scalars(disparity.pixels)})
    on_map = draw_plan(dict(result), result.grid, *paths, max(len(images), 400))
    return side_by_side([images, titled(on_map, "Map")])
