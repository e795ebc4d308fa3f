"""The trajectories on offer: every path, driven at every speed profile, from the vehicle's present state."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError
from bev.planning.driven import TIMES
from bev.planning.goal import Goal
from bev.planning.route import Route
from bev.planning.seen_space import SeenSpace
from bev.planning.vehicle import Vehicle

HARDEST_BRAKING = 0  # the profile's index
PRESENT_CURVE = 0  # the path's index
_MOST_SAMPLES = 20_000
_GENTLE_BRAKING = 0.4  # of the vehicle's hardest
_HOLD_SECONDS = 0.75  # at least, for which the cruise speed is held before braking for the end of the seen space


@dataclass(frozen=True)
class Profiles:
    """Speeds and distances are (profiles, 1 + waypoints), and start at the present."""

    speeds: Array
    distances: Array
    intended_speeds: (
        Array  # without the braking for the end of the seen space, which the next plan will put off
    )
    stopping_distances: Array  # (profiles,): to a standstill, braking hard from the last waypoint
    cruise_speed: float


@dataclass(frozen=True)
class Paths:
    """All are (paths, samples), `spacing` metres apart along each path, and start at the ego."""

    spacing: float
    headings: Array
    directions: Array  # complex
    positions: Array  # complex: x + iy
    curvatures: Array


@dataclass(frozen=True)
class Library:
    paths: Paths
    profiles: Profiles
    feasible: Array  # (paths, profiles)
    route: Route | None
    goal: Goal | None

    @classmethod
    def of(
        cls,
        vehicle: Vehicle,
        speed: float,
        yaw_rate: float,
        cell: float,
        route: ArrayLike | None = None,
        goal: Goal | None = None,
        seen_space: SeenSpace | None = None,
    ) -> "Library":
        footprint = vehicle.footprint
        # Nearly at rest, a yaw rate is mostly noise, and there is time to turn the wheels anyway.
        curvature = yaw_rate / speed if speed > 0.05 * vehicle.wanted_speed(speed) else 0.0
        curvature = float(np.clip(curvature, -vehicle.curvature, vehicle.curvature))
        profiles = speed_profiles(
            vehicle, speed, seen_space.sight_distance if seen_space else math.inf
        )
        length = profiles.distances.max()
        if seen_space:
            length = max(
                profiles.stopping_distances.max(), seen_space.ring_depth + 2 * footprint.length
            )
        if goal and goal.is_behind:
            length = max(length, 2 * math.pi / vehicle.curvature)
        length += footprint.length
        spacing = min(cell, 0.27 * footprint.width)
        if length / spacing > _MOST_SAMPLES:
            raise InputError(
                f"five seconds at this speed cross over {_MOST_SAMPLES} cells; set a lower cruise_speed"
            )
        guide = None if route is None else Route(route, length, spacing, footprint.width)
        paths = candidate_paths(vehicle, speed, curvature, length, spacing, guide, goal)
        return cls(paths, profiles, within_limits(vehicle, paths, profiles, curvature), guide, goal)

    @cached_property
    def _nearest_samples(self) -> Array:
        return np.round(self.profiles.distances[:, 1:] / self.paths.spacing).astype(np.intp)

    @cached_property
    def waypoints(self) -> Array:
        """(paths, profiles, waypoints), complex."""
        samples = self._nearest_samples
        onward = (self.profiles.distances[:, 1:] - samples * self.paths.spacing).astype(np.float32)
        return (
            self.paths.positions.take(samples, axis=1)
            + self.paths.directions.take(samples, axis=1) * onward
        )

    def at_waypoints(self, along_paths: Array) -> Array:
        """(paths, samples) -> (paths, profiles, waypoints)."""
        return along_paths.take(self._nearest_samples, axis=1)

    def over_time(self, along_paths: Array, weights: Array) -> Array:
        """(paths, samples) -> (paths, profiles): the weighted sum at each profile's waypoints."""
        samples = self._nearest_samples
        visits = np.zeros((len(samples), along_paths.shape[1]))
        np.add.at(
            visits,
            (np.arange(len(samples))[:, None], samples),
            np.broadcast_to(weights, samples.shape),
        )
        return along_paths @ visits.T

    def states(self, path: int, profile: int) -> tuple[Array, Array, Array]:
        """One trajectory's poses, speeds and curvatures."""
        paths, points, distances = (
            self.paths,
            self.waypoints[path, profile],
            self.profiles.distances[profile, 1:],
        )
        along = paths.spacing * np.arange(paths.headings.shape[1])
        yaws, curvatures = (
            np.interp(distances, along, each[path]) for each in (paths.headings, paths.curvatures)
        )
        return (
            np.column_stack([points.real, points.imag, yaws]),
            self.profiles.speeds[profile, 1:],
            curvatures,
        )


def speed_profiles(vehicle: Vehicle, speed: float, sight_distance: float = math.inf) -> Profiles:
    """Stop; or change to some speed, then hold it or brake gently. An obstacle ahead picks how soon.

    Each brakes in time to stop within `sight_distance`, if the vehicle still can.
    """
    fine = np.linspace(0, TIMES[-1], 10 * len(TIMES) + 1)
    stops = speed - vehicle.braking * np.array([1, 0.75, 0.55, 0.4, 0.28, 0.18])[:, None] * fine
    # The speed v at which holding it, then braking, takes the whole sight distance: v t + v^2 / 2b.
    lag = vehicle.braking * _HOLD_SECONDS
    cruise = min(
        vehicle.wanted_speed(speed), math.sqrt(lag**2 + 2 * vehicle.braking * sight_distance) - lag
    )
    targets = np.append(cruise * np.array([1, 0.75, 0.5, 0.3, 0.12]), min(speed, cruise))
    gentle = _GENTLE_BRAKING * vehicle.braking
    changes = np.clip(targets[:, None], speed - gentle * fine, speed + vehicle.acceleration * fine)
    holds = [
        changes[:, None, round(second / fine[1])] - gentle * (fine - second)
        for second in (0.75, 1.5, 2.5)
    ]
    then_stop = [
        np.where(fine < second, changes, hold)
        for second, hold in zip((0.75, 1.5, 2.5), holds, strict=True)
    ]
    intended = np.maximum(np.concatenate([stops, changes, *then_stop]), 0)
    speeds = intended
    if sight_distance < math.inf:
        fastest = max(speed, cruise)
        needed = fastest**2 / (2 * max(sight_distance - 2 * fastest * _HOLD_SECONDS, 1e-6))
        speeds = _stopping_within(
            sight_distance, speeds, fine, min(max(needed, gentle), vehicle.braking)
        )
    distances = _distances(speeds, fine)
    stopping_distances = distances[:, -1] + speeds[:, -1] ** 2 / (2 * vehicle.braking)
    return Profiles(
        speeds[:, ::10], distances[:, ::10], intended[:, ::10], stopping_distances, cruise
    )


def _distances(speeds: Array, times: Array) -> Array:
    return (np.cumsum(speeds, axis=1) - (speeds + speeds[:, :1]) / 2) * times[1]


def _stopping_within(distance: float, speeds: Array, times: Array, braking: float) -> Array:
    """(profiles, times) speeds, each cut short by braking from the last instant that stops it within `distance`."""
    too_late = _distances(speeds, times) + speeds**2 / (2 * braking) > distance
    last = (too_late.argmax(axis=1) - 1).clip(0)[:, None]
    braked = np.take_along_axis(speeds, last, axis=1) - braking * (times - times[last])
    is_braking = too_late.any(axis=1, keepdims=True) & (times > times[last])
    return np.where(is_braking, braked.clip(0, speeds), speeds)


def candidate_paths(
    vehicle: Vehicle,
    speed: float,
    curvature: float,
    length: float,
    spacing: float,
    route: Route | None,
    goal: Goal | None,
) -> Paths:
    s = spacing * np.arange(math.ceil(length / spacing) + 4)
    # How far a manoeuvre takes: longer at speed, and never less than the turning radius allows.
    scale = max(1.6 * speed, 1.6 / vehicle.curvature)
    sharpest = (
        min(vehicle.curvature, vehicle.lateral_acceleration / max(0.75 * speed, 1e-3) ** 2) * 0.95
    )
    levels = np.linspace(-1, 1, 9 if route else 15)
    ramp = max(0.35 * scale, 1.2 * speed * (sharpest + abs(curvature)) / vehicle.curvature_rate)
    blend = np.cumsum(np.clip(s / ramp, 0, 1)) * spacing
    arcs = curvature * s + (sharpest * levels * np.abs(levels) - curvature)[:, None] * blend
    headings = [curvature * s[None], 2.0 * np.tanh(arcs / 2.0)]
    if route is None:
        headings.append(0.5 * np.tanh(arcs[::2] / 0.5))
    if goal and goal.is_behind:
        # The tightest turns are out of reach at speed, but they still tell whether there is room.
        bends = np.array([0.95 * vehicle.curvature, sharpest, 0.6 * sharpest])
        headings.append(_turns_to(goal.final_headings(), bends, curvature, blend, s))
    reference = route or Route([[0, 0], [1, 0]], length, spacing, vehicle.footprint.width)
    lane = 2 * vehicle.footprint.width
    offsets = lane * np.array([0, -0.1, 0.1, -0.25, 0.25, -0.55, 0.55, -1, 1, -1.4, 1.4])
    headings.append(_shifts(reference, offsets, scale * np.array([0.8, 1.3, 2.2]), curvature, s))
    heading = np.concatenate(headings).astype(np.float32)
    directions = np.cos(heading) + 1j * np.sin(heading)
    positions = (np.cumsum(directions, axis=1) - (directions + 1) / 2) * np.float32(spacing)
    return Paths(spacing, heading, directions, positions, np.gradient(heading, spacing, axis=1))


def _turns_to(
    final_headings: Array, bends: Array, curvature: float, blend: Array, s: Array
) -> Array:
    """Headings of the paths that turn at each of the curvatures `bends`, and straighten at each final heading."""
    finals = final_headings[:, None, None]
    arcs = curvature * s + (np.sign(finals) * bends[:, None] - curvature) * blend
    limits = np.abs(finals).clip(1)
    return (arcs / (1 + (arcs / limits) ** 8) ** (1 / 8)).reshape(-1, len(s))


def _shifts(route: Route, offsets: Array, lengths: Array, curvature: float, s: Array) -> Array:
    """Headings of the paths that ease from the ego's pose and curvature to each offset beside the route."""
    aside, lean = (-route.points[0] / route.directions[0]).imag, -np.angle(route.directions[0])
    bend = curvature - np.angle(route.directions[1] / route.directions[0]) / route.spacing
    reach = lengths[:, None, None]
    u = np.minimum(route.spacing * np.arange(len(route.points)) / reach, 1)
    # Quintic Hermite terms, for the change of offset, the first slope and the first curvature.
    lateral = aside + (offsets[:, None] - aside) * u**3 * (10 - 15 * u + 6 * u**2)
    lateral += (
        (np.tan(np.clip(lean, -1, 1)) * (1 + 3 * u) + bend * reach * u / 2)
        * reach
        * u
        * (1 - u) ** 3
    )
    steps = np.diff(route.points + 1j * route.directions * lateral.reshape(-1, len(route.points)))
    sizes = np.abs(steps)
    turned = np.cumsum(
        np.angle(steps * np.conj(np.column_stack([np.ones(len(steps)), steps[:, :-1]]))), axis=1
    )
    middles = np.cumsum(sizes, axis=1) - sizes / 2
    return np.array(
        [
            np.interp(s, np.append(0, at), np.append(0, angles))
            for at, angles in zip(middles, turned, strict=True)
        ]
    )


def within_limits(vehicle: Vehicle, paths: Paths, profiles: Profiles, curvature: float) -> Array:
    """(paths, profiles): whether the steering, its rate and the grip suffice, at every sample driven."""
    s = paths.spacing * np.arange(paths.headings.shape[1])
    speeds = np.array(
        [
            np.interp(s, at, speed)
            for at, speed in zip(profiles.distances, profiles.speeds, strict=True)
        ]
    )
    speeds = np.where(
        s <= profiles.distances[:, -1:] + paths.spacing, np.maximum(speeds, 1e-3), 0
    ).astype(np.float32)
    bends = np.abs(paths.curvatures)
    rates = np.abs(np.diff(paths.curvatures, axis=1, prepend=np.float32(curvature))) / paths.spacing
    fastest = np.minimum(
        np.sqrt(vehicle.lateral_acceleration / (bends + 1e-9)),
        vehicle.curvature_rate / (rates + 1e-9),
    )
    fastest[bends > vehicle.curvature * 1.001] = 0
    feasible = (speeds[None] <= fastest[:, None].astype(np.float32)).all(axis=2)
    feasible[PRESENT_CURVE, HARDEST_BRAKING] = True  # always there to fall back on
    return feasible
