"""Choosing the cheapest clear trajectory of the library."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError
from bev.planning.costs import Weights, cost_terms
from bev.planning.driven import TIMES
from bev.planning.free_space import Blockage, FreeSpace
from bev.planning.goal import Goal
from bev.planning.layers import Layers
from bev.planning.library import Library
from bev.planning.paths import PRESENT_CURVE
from bev.planning.profiles import HARDEST_BRAKING
from bev.planning.route import Route
from bev.planning.seen_space import SeenSpace
from bev.planning.vehicle import Vehicle

MAX_SPEED = 100.0  # m/s
_FACING = np.pi / 4  # radians left to turn at which the vehicle has turned round
_REJOINING_RADII = 4  # turning radii along a route behind, to where the vehicle joins it
_REJOINING_SAMPLES = 40


@dataclass(frozen=True)
class Trajectory:
    """Five seconds of driving, in the ego frame."""

    times: Array  # (waypoints,) seconds from now
    poses: Array  # (waypoints, 3): x, y and yaw of the ego origin
    speeds: Array  # (waypoints,) m/s
    curvatures: Array  # (waypoints,) 1 / metres, positive to the left
    costs: dict[str, float]  # by term, weighted
    clear: bool
    blocked_by: Blockage | None = None  # if it is not clear

    def to_document(self) -> dict[str, Any]:
        """As plain lists and dicts, for JSON."""
        return {
            "trajectory": self.poses[:, :2].round(4).tolist(),
            "times": self.times.round(4).tolist(),
            "yaws": self.poses[:, 2].round(4).tolist(),
            "speeds": self.speeds.round(4).tolist(),
            "clear": self.clear,
            "blocked_by": self.blocked_by and asdict(self.blocked_by),
            "costs": self.costs,
        }


@dataclass(frozen=True)
class Plan:
    """The chosen trajectories, and those that they were chosen from."""

    best: list[Trajectory]  # cheapest first; if nothing is clear, the one that brakes hardest
    candidates: Array  # (n, waypoints, 2): every trajectory within the vehicle's limits
    candidates_clear: Array  # (n,) bool
    # What leaves no room to turn to a goal behind. The plan then halts.
    goal_blocked_by: Blockage | None = None

    @property
    def trajectory(self) -> Trajectory:
        return self.best[0]

    @property
    def clear(self) -> bool:
        return self.trajectory.clear

    @property
    def blocked_by(self) -> Blockage | None:
        return self.trajectory.blocked_by

    @property
    def verdict(self) -> str:
        """Whether it is clear, and if not why, in words."""
        verdict = "Clear"
        if not self.clear:
            verdict = f"NOT CLEAR: braking as hard as allowed. In the way: {self.blocked_by}"
        if self.goal_blocked_by:
            verdict += "\nThe goal cannot be reached: no room to turn round. "
            verdict += f"In the way: {self.goal_blocked_by}"
        return verdict

    def to_document(self) -> dict[str, Any]:
        """As plain lists and dicts, for JSON."""
        return self.trajectory.to_document() | {
            "goal_blocked_by": self.goal_blocked_by and asdict(self.goal_blocked_by),
            "best": [each.to_document() for each in self.best],
        }


@dataclass(frozen=True)
class Planner:
    """Finds the cheapest trajectory that is clear.

    A clear one touches nothing, keeps to the road, and can stop within seen space.
    """

    vehicle: Vehicle = field(default_factory=Vehicle)
    weights: Weights = field(default_factory=Weights)
    # The probability from which a cell is an obstacle, and below which it is not road.
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise InputError(f"the threshold is a probability above 0, not {self.threshold}")

    def plan(
        self,
        scene: Any,
        speed: float,
        yaw_rate: float = 0.0,
        goal: Sequence[float] | None = None,
        route: ArrayLike | None = None,
        top: int = 1,
    ) -> Plan:
        """Plan five seconds ahead.

        Args:
            scene: a `Result`, a mapping of names to layers, `Layers`, or an array of obstacles.
            speed: the present one, in m/s.
            yaw_rate: the present one, in rad/s, positive to the left.
            goal: a point to reach and stop near, (x, y) metres in the ego frame.
            route: a polyline to follow, (n, 2) metres in the ego frame.
            top: how many trajectories `Plan.best` holds at most.
        """
        if not 0 <= speed <= MAX_SPEED or not np.isfinite(yaw_rate):
            raise InputError(
                f"the speed must be 0 to {MAX_SPEED:g} m/s (the planner drives forward), "
                "and the yaw rate finite"
            )
        if goal is not None and (np.shape(goal) != (2,) or not np.isfinite(goal).all()):
            raise InputError("a goal is one point, [x, y], in metres in the ego frame")
        layers = Layers.of(scene)
        vehicle = self.vehicle
        target = None if goal is None else Goal(complex(*goal), vehicle)
        if route is not None and (rejoining := _goal_to_turn_round(route, vehicle)):
            target = rejoining
            route = None
        seen_space = SeenSpace.of(layers, vehicle.footprint)
        library = Library.of(vehicle, speed, yaw_rate, layers.grid.cell, route, target, seen_space)
        space = FreeSpace(layers, seen_space, self.threshold, vehicle, library.paths)
        goal_blockage = _blockage_of_turning(target, library, space) if target else None
        if goal_blockage:
            halting = replace(library.profiles, cruise_speed=0.0)
            library = replace(library, goal=None, profiles=halting)

        clear = _clear_trajectories(library, space)  # (paths, profiles)
        terms = {}
        for name, term in cost_terms(library, layers, space, vehicle).items():
            terms[name] = np.broadcast_to(term * getattr(self.weights, name), clear.shape)
        if clear.any():
            totals = np.sum(list(terms.values()), axis=0)
            cheapest = _cheapest(library, totals, clear, top)
            best = [_trajectory(library, terms, path, profile) for path, profile in cheapest]
        else:
            path = _softest_impact(library, space, seen_space, vehicle)
            best = [_trajectory(library, terms, path, HARDEST_BRAKING, space.blockage(path))]
        candidates = library.waypoints[library.feasible][..., None].view(np.float32)
        return Plan(best, candidates, clear[library.feasible], goal_blockage)


def _goal_to_turn_round(route: ArrayLike, vehicle: Vehicle) -> Goal | None:
    """A point further along a route that leads backward. No offset from it can be driven yet."""
    length = _REJOINING_RADII / vehicle.curvature
    ahead = Route(route, length, length / _REJOINING_SAMPLES, vehicle.footprint.width)
    goal = Goal(complex(ahead.points[-1]), vehicle)
    return goal if ahead.directions[0].real < 0 and goal.is_behind else None


def _clear_trajectories(library: Library, space: FreeSpace) -> Array:
    touches_nothing = space.lengths[:, None] >= library.profiles.distances[:, -1]
    stops_in_sight = space.seen_lengths[:, None] >= library.profiles.stopping_distances
    return library.feasible & touches_nothing & stops_in_sight


def _trajectory(
    library: Library,
    terms: dict[str, Array],
    path: int,
    profile: int,
    blocked_by: Blockage | None = None,
) -> Trajectory:
    poses, speeds, curvatures = library.states(path, profile)
    costs = {name: float(term[path, profile]) for name, term in terms.items()}
    clear = blocked_by is None
    return Trajectory(TIMES.copy(), poses, speeds, curvatures, costs, clear, blocked_by)


def _cheapest(library: Library, costs: Array, clear: Array, count: int) -> list[list[int]]:
    """The [path, profile] of the cheapest clear trajectories."""
    order = np.argsort(costs[clear], kind="stable")
    # Some coincide, such as all that stand still.
    signatures = library.waypoints[clear][order].sum(axis=1).round(3)
    _, firsts = np.unique(signatures, return_index=True)
    distinct = order[np.sort(firsts)]
    return np.argwhere(clear)[distinct[: max(count, 1)]].tolist()


def _softest_impact(
    library: Library, space: FreeSpace, seen_space: SeenSpace | None, vehicle: Vehicle
) -> int:
    """The path to brake along: where the impact comes latest."""
    lengths = np.minimum(space.lengths, space.seen_lengths)
    if seen_space:  # seeing further, into the grid's corner, is no gain
        lengths = lengths.clip(max=seen_space.sight_distance)
    gains = np.where(library.feasible[:, HARDEST_BRAKING], lengths, -np.inf)
    gains[PRESENT_CURVE] += vehicle.footprint.front  # what a swerve must gain to be worth it
    return int(gains.argmax())


def _blockage_of_turning(goal: Goal, library: Library, space: FreeSpace) -> Blockage | None:
    """What stops the most promising path, if the goal is behind and no path gets to face it."""
    if not goal.is_behind:
        return None
    paths = library.paths
    free_lengths = np.minimum(space.lengths, space.seen_lengths)
    is_free = paths.arc_lengths <= free_lengths[:, None]
    _, angles = goal.way_from(paths.positions, paths.directions)  # (paths, samples) left to turn
    least_angles = np.where(is_free, angles, np.inf).min(axis=1)
    turning_round = np.flatnonzero(angles.min(axis=1) < _FACING)
    if least_angles.min() < _FACING or not len(turning_round):
        return None
    return space.blockage(int(turning_round[least_angles[turning_round].argmin()]))
