"""What makes one clear trajectory better than another."""

from dataclasses import dataclass, fields

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.planning.driven import STEP_SECONDS, TIMES
from bev.planning.free_space import AMPLE_ROOM, FreeSpace
from bev.planning.goal import Goal
from bev.planning.layers import Layers
from bev.planning.library import Library
from bev.planning.vehicle import Vehicle

_EVENLY = np.full(len(TIMES), 1 / len(TIMES))
# The next seconds weigh most: what comes later will be planned again.
_URGENTLY = np.exp(-TIMES / 2) / np.exp(-TIMES / 2).sum()
_LEAST_SPEED_SCALE = 0.1  # m/s
_STRAIGHT_ON = 0.1  # the share of comfort that goes to keeping straight, without a route
_TIGHTNESS_AT_REST = 0.3  # what little room costs when standing; speed adds up to 1
_STOPPING_GAP = 0.7  # vehicle lengths that a trajectory should leave before what ends its path
_ROUTE_STEP = 3  # samples between those whose distance from the route is measured


@dataclass(frozen=True)
class Weights:
    """Of the cost terms. Standing still on a free road costs `progress`."""

    progress: float = 10.0
    comfort: float = 3.0
    clearance: float = 2.0
    route: float = 1.0  # about the square of the distance from it, in vehicle widths
    lane: float = 1.5  # for driving on a lane line
    cost_map: float = 2.0
    unseen: float = 0.3  # for the part beyond the grid, on a map without `seen`

    def __post_init__(self) -> None:
        for entry in fields(self):
            if not 0 <= getattr(self, entry.name) < np.inf:
                raise InputError(f"the weight of {entry.name} must be a finite number, 0 or more")


def cost_terms(
    library: Library, layers: Layers, space: FreeSpace, vehicle: Vehicle
) -> dict[str, Array]:
    """Unweighted, by the names of `Weights`; each broadcasts to (paths, profiles)."""
    terms = {
        "progress": _progress(library),
        "comfort": _comfort(library, vehicle),
        "clearance": _clearance(library, space, vehicle),
    }
    for name, along_paths in _ground_costs(library, layers, vehicle).items():
        terms[name] = library.over_time(along_paths, _EVENLY)
    return terms


def _speed_scale(library: Library) -> float:
    profiles = library.profiles
    present_speed = profiles.speeds[0, 0]
    return max(profiles.cruise_speed, present_speed, _LEAST_SPEED_SCALE)


def _progress(library: Library) -> Array:
    if library.goal is not None:
        return _short_of(library.goal, library)
    profiles = library.profiles
    speed_errors = np.abs(profiles.intended_speeds[:, 1:] - profiles.cruise_speed)
    return speed_errors / _speed_scale(library) @ _URGENTLY  # (profiles,)


def _short_of(goal: Goal, library: Library) -> Array:
    """Get there soon, end there, and do not drive past it."""
    paths = library.paths
    ways, _ = goal.way_from(paths.positions, paths.directions)  # (paths, samples) metres
    detours = library.at_waypoints(ways - np.abs(paths.positions - goal.point))
    half_range = library.profiles.distances.max() / 2
    scale = max(min(ways[0, 0], half_range), paths.spacing)
    remaining = (np.abs(library.waypoints - goal.point) + detours) / scale
    return 2 * remaining.mean(axis=2) + 3 * remaining[..., -1] - remaining.min(axis=2)


def _comfort(library: Library, vehicle: Vehicle) -> Array:
    """The squares of the lateral (v^2 * curvature) and forward accelerations, over their limits."""
    paths = library.paths
    profiles = library.profiles
    lateral = profiles.speeds[:, 1:] ** 2 / vehicle.lateral_acceleration
    forward = np.diff(profiles.intended_speeds) / STEP_SECONDS / vehicle.braking
    cost = library.over_time(paths.curvatures**2, lateral**2 * _URGENTLY)
    cost += forward**2 @ _URGENTLY
    if library.route is None:  # with nothing to follow, straight on is best
        aside = paths.positions.imag / vehicle.footprint.length / 4
        cost += _STRAIGHT_ON * library.over_time(paths.headings**2 + aside**2, _EVENLY)
    return cost


def _clearance(library: Library, space: FreeSpace, vehicle: Vehicle) -> Array:
    """For passing close to something, more so at speed, and for ending close to it."""
    profiles = library.profiles
    footprint = vehicle.footprint
    tightness = np.clip(1 - space.room / (AMPLE_ROOM * footprint.width), 0, 1) ** 2
    relative_speeds = profiles.speeds[:, 1:] / _speed_scale(library)
    passing = library.over_time(tightness, (_TIGHTNESS_AT_REST + relative_speeds) * _EVENLY)
    gaps = space.lengths[:, None] - profiles.distances[:, -1]  # (paths, profiles) metres
    return passing + 2 * np.clip(1 - gaps / (_STOPPING_GAP * footprint.length), 0, 1)


def _ground_costs(library: Library, layers: Layers, vehicle: Vehicle) -> dict[str, Array]:
    """The terms that depend on the place alone, each (paths, samples)."""
    paths = library.paths
    grid = layers.grid
    points = paths.positions[..., None].view(np.float32)  # (paths, samples, 2)
    samples = points.shape[1]
    costs = {"unseen": grid.cells(points) == grid.count}
    if library.route is not None:
        driven = paths.spacing * np.arange(0, samples, _ROUTE_STEP)
        strayed = library.route.distance(paths.positions[:, ::_ROUTE_STEP], driven)
        strayed = np.repeat(strayed, _ROUTE_STEP, axis=1)[:, :samples]
        # d^2 + d, in widths: the linear part pulls the last little way too.
        costs["route"] = (strayed / vehicle.footprint.width + 0.5) ** 2 - 0.25
    if layers.lane is not None:
        costs["lane"] = grid.lookup(layers.lane, points, 0)
    if layers.cost is not None:
        costs["cost_map"] = grid.lookup(layers.cost, points, float(layers.cost.max()))
    return costs
