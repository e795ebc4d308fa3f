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


@dataclass(frozen=True)
class Weights:
    """Of the cost terms. Standing still on a free road costs `progress`."""

    progress: float = 10.0
    comfort: float = 3.0
    clearance: float = 2.0
    route: float = 1.0  # about the square of the distance from it, in vehicle widths
    lane: float = 1.5  # for driving on a lane line
    cost_map: float = 2.0
    unseen: float = 0.3  # for the part beyond the grid, on a map that does not state what was seen

    def __post_init__(self) -> None:
        for entry in fields(self):
            if not 0 <= getattr(self, entry.name) < np.inf:
                raise InputError(f"the weight of {entry.name} must be a finite number, 0 or more")


def cost_terms(
    library: Library, layers: Layers, space: FreeSpace, vehicle: Vehicle
) -> dict[str, Array]:
    """Unweighted, by the names of `Weights`; each broadcasts to (paths, profiles)."""
    paths, profiles, footprint, grid = (
        library.paths,
        library.profiles,
        vehicle.footprint,
        layers.grid,
    )
    speed, speeds = profiles.speeds[0, 0], profiles.speeds[:, 1:]
    cruise = profiles.cruise_speed
    pace, points = max(cruise, speed, 0.1), paths.positions[..., None].view(np.float32)

    goal = library.goal
    progress = (
        np.abs(profiles.intended_speeds[:, 1:] - cruise) / pace @ _URGENTLY
        if goal is None
        else _short_of(goal, library)
    )
    comfort = library.over_time(
        paths.curvatures**2, (speeds**2 / vehicle.lateral_acceleration) ** 2 * _URGENTLY
    )
    comfort += (np.diff(profiles.intended_speeds) / STEP_SECONDS / vehicle.braking) ** 2 @ _URGENTLY
    if library.route is None:  # with nothing to follow, straight on is best
        comfort += 0.1 * library.over_time(
            paths.headings**2 + (paths.positions.imag / footprint.length / 4) ** 2, _EVENLY
        )
    tightness = np.clip(1 - space.room / (AMPLE_ROOM * footprint.width), 0, 1) ** 2
    left_over = space.lengths[:, None] - profiles.distances[:, -1]
    clearance = library.over_time(tightness, (0.3 + speeds / pace) * _EVENLY)
    clearance += 2 * np.clip(1 - left_over / (0.7 * footprint.length), 0, 1)

    along_paths = {"unseen": grid.cells(points) == grid.count}
    if library.route is not None:
        driven = paths.spacing * np.arange(0, points.shape[1], 3)
        strayed = library.route.distance(paths.positions[:, ::3], driven)
        strayed = np.repeat(strayed, 3, axis=1)[:, : points.shape[1]]
        along_paths["route"] = (strayed / footprint.width + 0.5) ** 2 - 0.25
    if layers.lane is not None:
        along_paths["lane"] = grid.lookup(layers.lane, points, 0)
    if layers.cost is not None:
        along_paths["cost_map"] = grid.lookup(layers.cost, points, float(layers.cost.max()))
    averaged = {name: library.over_time(values, _EVENLY) for name, values in along_paths.items()}
    return {"progress": progress, "comfort": comfort, "clearance": clearance, **averaged}


def _short_of(goal: Goal, library: Library) -> Array:
    """Get there soon, end there, and do not drive past it."""
    paths = library.paths
    ways = goal.way_from(paths.positions, paths.directions)[0]
    detours = library.at_waypoints(ways - np.abs(paths.positions - goal.point))
    reach = library.profiles.distances.max() / 2
    remaining = (np.abs(library.waypoints - goal.point) + detours) / max(
        min(ways[0, 0], reach), paths.spacing
    )
    return 2 * remaining.mean(axis=2) + 3 * remaining[..., -1] - remaining.min(axis=2)
