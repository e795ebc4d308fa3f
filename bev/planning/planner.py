"""Choosing the cheapest clear trajectory of the library."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError
from bev.planning.costs import Weights, cost_terms
from bev.planning.driven import TIMES
from bev.planning.free_space import free_space
from bev.planning.layers import Layers
from bev.planning.library import HARDEST_BRAKING, PRESENT_CURVE, Library
from bev.planning.vehicle import Vehicle

MAX_SPEED = 100.0


@dataclass(frozen=True)
class Trajectory:
    times: Array  # (waypoints,) seconds from now
    poses: Array  # (waypoints, 3): x, y and yaw of the ego origin
    speeds: Array
    curvatures: Array
    costs: dict[str, float]  # by term, weighted
    clear: bool

    def to_document(self) -> dict[str, Any]:
        timed = {"trajectory": self.poses[:, :2], "times": self.times, "yaws": self.poses[:, 2], "speeds": self.speeds}
        return {name: each.round(4).tolist() for name, each in timed.items()} | {
            "clear": self.clear,
            "costs": self.costs,
        }


@dataclass(frozen=True)
class Plan:
    best: list[Trajectory]  # cheapest first; if nothing is clear, the one that brakes hardest
    candidates: Array  # (n, waypoints, 2): every trajectory within the vehicle's limits
    candidates_clear: Array

    @property
    def trajectory(self) -> Trajectory:
        return self.best[0]

    @property
    def clear(self) -> bool:
        return self.trajectory.clear


@dataclass(frozen=True)
class Planner:
    vehicle: Vehicle = field(default_factory=Vehicle)
    weights: Weights = field(default_factory=Weights)
    threshold: float = 0.5  # the probability from which a cell is an obstacle, and below which it is not road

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
        layers, vehicle = Layers.of(scene), self.vehicle
        library = Library.of(vehicle, speed, yaw_rate, layers.grid.cell, route)
        space = free_space(layers, self.threshold, vehicle, library.paths)
        clear = library.feasible & (space.lengths[:, None] >= library.profiles.distances[:, -1])
        terms = cost_terms(library, layers, space, vehicle, None if goal is None else complex(*goal))
        terms = {name: np.broadcast_to(term * getattr(self.weights, name), clear.shape) for name, term in terms.items()}

        if clear.any():
            order = np.argsort(np.sum(list(terms.values()), axis=0)[clear], kind="stable")
            # Some coincide, such as all that stand still.
            firsts = np.unique(library.waypoints[clear][order].sum(axis=1).round(3), return_index=True)[1]
            chosen = np.argwhere(clear)[order[np.sort(firsts)[: max(top, 1)]]].tolist()
        else:
            # The impact is softest where it comes latest; a swerve must gain a good deal to be worth it.
            gain = np.where(library.feasible[:, HARDEST_BRAKING], space.lengths, -np.inf)
            gain[PRESENT_CURVE] += vehicle.footprint.front
            chosen = [[int(gain.argmax()), HARDEST_BRAKING]]
        best = []
        for path, profile in chosen:
            costs = {name: float(term[path, profile]) for name, term in terms.items()}
            best.append(Trajectory(TIMES.copy(), *library.states(path, profile), costs, bool(clear[path, profile])))
        return Plan(best, library.waypoints[library.feasible][..., None].view(np.float32), clear[library.feasible])
