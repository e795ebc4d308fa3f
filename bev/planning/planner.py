"""Choosing the cheapest clear trajectory of the library."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError
from bev.planning import library
from bev.planning.clearance import FAR, Clearance
from bev.planning.driven import TIMES
from bev.planning.layers import Layers
from bev.planning.library import Paths, Profiles
from bev.planning.route import Route
from bev.planning.vehicle import Vehicle

MAX_SPEED = 100.0
# The next seconds weigh most: what comes later will be planned again.
_URGENCY = np.exp(-TIMES / 2) / np.exp(-TIMES / 2).sum()


_EVENLY = np.full(len(TIMES), 1 / len(TIMES))


@dataclass(frozen=True)
class Weights:
    """Of the cost terms. Standing still on a free road costs `progress`."""

    progress: float = 10.0
    comfort: float = 3.0
    clearance: float = 2.0
    route: float = 1.0  # for each vehicle's width, squared, off the route
    lane: float = 1.5  # for driving on a lane line
    cost_map: float = 2.0
    unseen: float = 0.3  # for the part beyond the grid


@dataclass(frozen=True)
class Trajectory:
    times: Array  # (waypoints,) seconds from now
    poses: Array  # (waypoints, 3): x, y and yaw of the ego origin
    speeds: Array
    curvatures: Array
    costs: dict[str, float]  # by term, weighted
    clear: bool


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
        curvature = float(np.clip(yaw_rate / max(speed, 1e-3), -vehicle.curvature, vehicle.curvature))
        profiles = library.speed_profiles(vehicle, speed)
        length = profiles.distances.max() + vehicle.footprint.front + vehicle.footprint.rear
        spacing = min(layers.grid.cell, 0.27 * vehicle.footprint.width)
        guide = None if route is None else Route(route, length, spacing)
        paths = library.candidate_paths(vehicle, speed, curvature, length, spacing, guide)
        feasible = library.within_limits(vehicle, paths, profiles, curvature)
        room, free_length = self._free_space(layers, paths)
        spare = free_length[:, None] - profiles.distances[:, -1]
        clear = feasible & (spare >= 0)

        samples = profiles.distances[:, 1:] / spacing
        index = np.round(samples).astype(np.intp)
        waypoints = paths.positions[:, index] + paths.directions[:, index] * ((samples - index) * spacing).astype(
            np.float32
        )
        terms = self._terms(layers, paths, profiles, index, room, spare, guide)
        if goal is not None:
            remaining = np.abs(waypoints - complex(*goal)) / max(min(abs(complex(*goal)), length / 2), spacing)
            terms["progress"] = (remaining.mean(axis=2) + remaining[..., -1]) * 2 + (
                remaining[..., -1] - remaining.min(axis=2)
            )
        terms = {name: np.broadcast_to(term * getattr(self.weights, name), clear.shape) for name, term in terms.items()}
        total = np.sum(list(terms.values()), axis=0)

        def trajectory(path: int, profile: int) -> Trajectory:
            along, point = np.arange(paths.headings.shape[1]), waypoints[path, profile]
            yaws, curvatures = (
                np.interp(samples[profile], along, each[path]) for each in (paths.headings, paths.curvatures)
            )
            costs = {name: float(term[path, profile]) for name, term in terms.items()}
            poses = np.column_stack([point.real, point.imag, yaws])
            return Trajectory(
                TIMES.copy(), poses, profiles.speeds[profile, 1:], curvatures, costs, bool(clear[path, profile])
            )

        if clear.any():
            order = np.flatnonzero(clear)[np.argsort(total[clear], kind="stable")]
            # Some coincide, such as all that stand still.
            distinct = np.sort(
                np.unique(waypoints.reshape(-1, len(TIMES))[order].sum(axis=1).round(3), return_index=True)[1]
            )
            best = [trajectory(*divmod(flat, clear.shape[1])) for flat in order[distinct[: max(top, 1)]]]
        else:
            # The impact is softest where it comes latest; a swerve must gain a car's length to be worth it.
            gain = np.where(feasible[:, library.HARDEST_BRAKING], free_length, -np.inf)
            gain[library.PRESENT_CURVE] += vehicle.footprint.front
            best = [trajectory(int(gain.argmax()), library.HARDEST_BRAKING)]
        return Plan(best, waypoints[feasible][..., None].view(np.float32), clear[feasible])

    def _free_space(self, layers: Layers, paths: Paths) -> tuple[Array, Array]:
        """The room at each sample of each path, and how far each path can be driven (negative: not at all)."""
        vehicle, grid = self.vehicle, layers.grid
        room, blocked = np.full(paths.headings.shape, FAR, np.float32), np.zeros(paths.headings.shape, bool)
        slack = 0.1 * vehicle.footprint.width  # the discs stand out from the footprint by less than this
        if layers.obstacles is not None:
            gap = Clearance(layers.obstacles >= self.threshold, grid, vehicle.footprint).at(
                paths.positions, paths.directions
            )
            # A vehicle that stands inside its margin, but touches nothing, may leave if it comes no closer.
            receding = (gap >= gap[0, 0] - 0.01) & ((gap >= 0) | (np.diff(gap, axis=1, prepend=-np.inf) > 0))
            body = vehicle.footprint.cover(np.zeros(3), paths.spacing / 4)
            untouched = gap[0, 0] >= 0 or grid.lookup(layers.obstacles, body, 0).max() < self.threshold
            leaving = np.logical_and.accumulate(receding, axis=1) & untouched
            room, blocked = gap, (gap < vehicle.margin) & ~leaving
        if layers.drivable is not None:
            gap = Clearance(layers.drivable < self.threshold, grid, vehicle.footprint).at(
                paths.positions, paths.directions
            )
            off_road = gap < 0
            # One that stands over the road's edge may drive back, if that takes under two lengths.
            regained = off_road.argmin(axis=1)[:, None]
            soon = regained * paths.spacing < 2 * (vehicle.footprint.front + vehicle.footprint.rear)
            returning = (
                soon
                & (np.arange(gap.shape[1]) < regained)
                & (gap >= gap[0, 0] - slack / 4)
                & (gap[0, 0] > -vehicle.footprint.width / 2)
            )
            room, blocked = np.minimum(room, gap), blocked | (off_road & ~returning)
        return room, np.where(blocked.any(axis=1), (blocked.argmax(axis=1) - 1) * paths.spacing, np.inf)

    def _terms(
        self,
        layers: Layers,
        paths: Paths,
        profiles: Profiles,
        index: Array,
        room: Array,
        spare: Array,
        route: Route | None,
    ) -> dict[str, Array]:
        """Unweighted, each (paths, profiles) or broadcasting to it. `index` is each waypoint's sample."""
        vehicle, grid, speeds = self.vehicle, layers.grid, profiles.speeds[:, 1:]
        width, length = vehicle.footprint.width, vehicle.footprint.front + vehicle.footprint.rear
        cruise = vehicle.wanted_speed(profiles.speeds[0, 0])
        pace = max(cruise, profiles.speeds[0, 0], 0.1)

        def over_time(along_paths: Array, weights: Array = _EVENLY) -> Array:
            """Sum a (paths, samples) quantity over each profile's waypoints."""
            visits = np.zeros((len(index), along_paths.shape[1]), np.float32)
            np.add.at(
                visits,
                (np.arange(len(index))[:, None], index),
                np.broadcast_to(weights, index.shape).astype(np.float32),
            )
            return along_paths.astype(np.float32) @ visits.T

        sideways = over_time(paths.curvatures**2, (speeds**2 / vehicle.lateral_acceleration) ** 2 * _URGENCY)
        lengthways = (library.accelerations(profiles) / vehicle.braking) ** 2 @ _URGENCY
        tightness = over_time(np.clip(1 - room / (0.6 * width), 0, 1) ** 2, (0.3 + speeds / pace) / len(TIMES))
        points = paths.positions[..., None].view(np.float32)
        beyond = grid.cells(points) == grid.count
        terms = {
            "progress": (np.abs(speeds - cruise) / pace) @ _URGENCY,
            "comfort": sideways
            + lengthways
            + (0 if route else 0.1 * over_time(paths.headings**2 + (paths.positions.imag / (4 * length)) ** 2)),
            "clearance": tightness + 2 * np.clip(1 - spare / (0.7 * length), 0, 1),
            "unseen": over_time(beyond),
        }
        if route:
            strayed = np.repeat(route.distance(paths.positions[:, ::3]), 3, axis=1)[:, : beyond.shape[1]]
            terms["route"] = over_time((strayed / width) ** 2)
        if layers.lane is not None:
            terms["lane"] = over_time(grid.lookup(layers.lane, points, 0))
        if layers.cost is not None:
            terms["cost_map"] = over_time(grid.lookup(layers.cost, points, float(layers.cost.max())))
        return terms
