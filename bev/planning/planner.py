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
from bev.planning.library import HARDEST_BRAKING, PRESENT_CURVE, Library
from bev.planning.seen_space import SeenSpace
from bev.planning.vehicle import Vehicle

MAX_SPEED = 100.0
_FACING = np.pi / 4  # radians left to turn at which the vehicle has turned round


@dataclass(frozen=True)
class Trajectory:
    """Five seconds of driving, in the ego frame."""

    times: Array  # (waypoints,) seconds from now
    poses: Array  # (waypoints, 3): x, y and yaw of the ego origin
    speeds: Array
    curvatures: Array
    costs: dict[str, float]  # by term, weighted
    clear: bool
    blocked_by: Blockage | None = None  # if it is not clear

    def to_document(self) -> dict[str, Any]:
        timed = {
            "trajectory": self.poses[:, :2],
            "times": self.times,
            "yaws": self.poses[:, 2],
            "speeds": self.speeds,
        }
        return {name: each.round(4).tolist() for name, each in timed.items()} | {
            "clear": self.clear,
            "blocked_by": self.blocked_by and asdict(self.blocked_by),
            "costs": self.costs,
        }


@dataclass(frozen=True)
class Plan:
    """The chosen trajectories, and those that they were chosen from."""

    best: list[Trajectory]  # cheapest first; if nothing is clear, the one that brakes hardest
    candidates: Array  # (n, waypoints, 2): every trajectory within the vehicle's limits
    candidates_clear: Array
    goal_blocked_by: Blockage | None = (
        None  # what leaves no room to turn to a goal behind; the plan then halts
    )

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
        lines = [
            "Clear"
            if self.clear
            else f"NOT CLEAR: braking as hard as allowed. In the way: {self.blocked_by}"
        ]
        if self.goal_blocked_by:
            lines.append(
                f"The goal cannot be reached: no room to turn round. In the way: {self.goal_blocked_by}"
            )
        return "\n".join(lines)

    def to_document(self) -> dict[str, Any]:
        return self.trajectory.to_document() | {
            "goal_blocked_by": self.goal_blocked_by and asdict(self.goal_blocked_by),
            "best": [each.to_document() for each in self.best],
        }


@dataclass(frozen=True)
class Planner:
    """Finds the cheapest trajectory that touches nothing, keeps to the road and can stop in seen space."""

    vehicle: Vehicle = field(default_factory=Vehicle)
    weights: Weights = field(default_factory=Weights)
    threshold: float = (
        0.5  # the probability from which a cell is an obstacle, and below which it is not road
    )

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
        """`scene` is anything that `Layers.of` takes. `goal` is a point and `route` a polyline, in the ego frame."""
        if not 0 <= speed <= MAX_SPEED or not np.isfinite(yaw_rate):
            raise InputError(
                f"the speed must be 0 to {MAX_SPEED:g} m/s (the planner drives forward), and the yaw rate finite"
            )
        if goal is not None and (np.shape(goal) != (2,) or not np.isfinite(goal).all()):
            raise InputError("a goal is one point, [x, y], in metres in the ego frame")
        layers = Layers.of(scene)
        vehicle = self.vehicle
        target = None if goal is None else Goal(complex(*goal), vehicle)
        seen_space = SeenSpace.of(layers, vehicle.footprint)
        library = Library.of(vehicle, speed, yaw_rate, layers.grid.cell, route, target, seen_space)
        space = FreeSpace(layers, seen_space, self.threshold, vehicle, library.paths)
        goal_blockage = _blockage_of_turning(target, library, space) if target else None
        if goal_blockage:
            library = replace(
                library, goal=None, profiles=replace(library.profiles, cruise_speed=0.0)
            )

        clear = library.feasible & (space.lengths[:, None] >= library.profiles.distances[:, -1])
        clear &= space.seen_lengths[:, None] >= library.profiles.stopping_distances
        terms = cost_terms(library, layers, space, vehicle)
        terms = {
            name: np.broadcast_to(term * getattr(self.weights, name), clear.shape)
            for name, term in terms.items()
        }
        if clear.any():
            chosen = _cheapest(library, np.sum(list(terms.values()), axis=0), clear, top)
            blockage = None
        else:
            path = _softest_impact(library, space, seen_space, vehicle)
            chosen = [[path, HARDEST_BRAKING]]
            blockage = space.blockage(path)
        best = []
        for path, profile in chosen:
            costs = {name: float(term[path, profile]) for name, term in terms.items()}
            best.append(
                Trajectory(
                    TIMES.copy(), *library.states(path, profile), costs, blockage is None, blockage
                )
            )
        candidates = library.waypoints[library.feasible][..., None].view(np.float32)
        return Plan(best, candidates, clear[library.feasible], goal_blockage)


def _cheapest(library: Library, costs: Array, clear: Array, count: int) -> list[list[int]]:
    """The [path, profile] of the cheapest clear trajectories."""
    order = np.argsort(costs[clear], kind="stable")
    # Some coincide, such as all that stand still.
    firsts = np.unique(library.waypoints[clear][order].sum(axis=1).round(3), return_index=True)[1]
    return np.argwhere(clear)[order[np.sort(firsts)[: max(count, 1)]]].tolist()


def _softest_impact(
    library: Library, space: FreeSpace, seen_space: SeenSpace | None, vehicle: Vehicle
) -> int:
    """The path to brake along: where the impact comes latest. A swerve must gain a good deal to be worth it."""
    lengths = np.minimum(space.lengths, space.seen_lengths)
    if seen_space:  # seeing further, into the grid's corner, is no gain
        lengths = lengths.clip(max=seen_space.sight_distance)
    gains = np.where(library.feasible[:, HARDEST_BRAKING], lengths, -np.inf)
    gains[PRESENT_CURVE] += vehicle.footprint.front
    return int(gains.argmax())


def _blockage_of_turning(goal: Goal, library: Library, space: FreeSpace) -> Blockage | None:
    """What stops the most promising path, if the goal is behind and no path gets round to face it."""
    if not goal.is_behind:
        return None
    paths = library.paths
    free_lengths = np.minimum(space.lengths, space.seen_lengths)
    is_free = paths.spacing * np.arange(paths.headings.shape[1]) <= free_lengths[:, None]
    turns = goal.way_from(paths.positions, paths.directions)[1]
    least_turns = np.where(is_free, turns, np.inf).min(axis=1)
    turning_round = np.flatnonzero(turns.min(axis=1) < _FACING)
    if least_turns.min() < _FACING or not len(turning_round):
        return None
    return space.blockage(int(turning_round[least_turns[turning_round].argmin()]))
