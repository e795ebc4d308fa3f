"""The trajectories on offer: every candidate path, driven at every speed profile."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError
from bev.planning.goal import Goal
from bev.planning.paths import PRESENT_CURVE, Paths, candidate_paths
from bev.planning.profiles import HARDEST_BRAKING, Profiles, speed_profiles
from bev.planning.route import Route
from bev.planning.seen_space import SeenSpace
from bev.planning.vehicle import Vehicle

_MOST_SAMPLES = 20_000
_WIDEST_SPACING = 0.27  # vehicle widths between a path's samples
_NEARLY_AT_REST = 0.05  # of the wanted speed
_CURVATURE_TOLERANCE = 1.001


@dataclass(frozen=True)
class Library:
    """A trajectory is a pair of indices: a path and a profile."""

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
        """For a vehicle at this speed and yaw rate, on a map with cells of `cell` metres."""
        footprint = vehicle.footprint
        curvature = _present_curvature(vehicle, speed, yaw_rate)
        sight_distance = seen_space.sight_distance if seen_space else math.inf
        profiles = speed_profiles(vehicle, speed, sight_distance)

        length = profiles.distances.max()
        if seen_space:
            out_of_the_ring = seen_space.ring_depth + 2 * footprint.length
            length = max(profiles.stopping_distances.max(), out_of_the_ring)
        if goal and goal.is_behind:
            length = max(length, 2 * math.pi / vehicle.curvature)
        length += footprint.length
        spacing = min(cell, _WIDEST_SPACING * footprint.width)
        if length / spacing > _MOST_SAMPLES:
            raise InputError(
                f"five seconds at this speed cross over {_MOST_SAMPLES} cells; "
                "set a lower cruise_speed"
            )

        guide = None if route is None else Route(route, length, spacing, footprint.width)
        paths = candidate_paths(vehicle, speed, curvature, length, spacing, guide, goal)
        return cls(paths, profiles, within_limits(vehicle, paths, profiles, curvature), guide, goal)

    @cached_property
    def _nearest_samples(self) -> Array:
        """(profiles, waypoints): the sample of any path that is nearest each waypoint."""
        return np.round(self.profiles.distances[:, 1:] / self.paths.spacing).astype(np.intp)

    @cached_property
    def waypoints(self) -> Array:
        """(paths, profiles, waypoints), complex."""
        samples = self._nearest_samples
        onward = (self.profiles.distances[:, 1:] - samples * self.paths.spacing).astype(np.float32)
        positions = self.at_waypoints(self.paths.positions)
        return positions + self.at_waypoints(self.paths.directions) * onward

    def at_waypoints(self, along_paths: Array) -> Array:
        """(paths, samples) -> (paths, profiles, waypoints)."""
        return along_paths.take(self._nearest_samples, axis=1)

    def over_time(self, along_paths: Array, weights: Array) -> Array:
        """(paths, samples) -> (paths, profiles): the weighted sum at each profile's waypoints."""
        samples = self._nearest_samples
        profiles = np.arange(len(samples))[:, None]
        visits = np.zeros((len(samples), along_paths.shape[1]))  # (profiles, samples)
        np.add.at(visits, (profiles, samples), np.broadcast_to(weights, samples.shape))
        return along_paths @ visits.T

    def states(self, path: int, profile: int) -> tuple[Array, Array, Array]:
        """One trajectory's (waypoints, 3) poses, and its (waypoints,) speeds and curvatures."""
        paths = self.paths
        points = self.waypoints[path, profile]
        distances = self.profiles.distances[profile, 1:]
        yaws = np.interp(distances, paths.arc_lengths, paths.headings[path])
        curvatures = np.interp(distances, paths.arc_lengths, paths.curvatures[path])
        poses = np.column_stack([points.real, points.imag, yaws])
        return poses, self.profiles.speeds[profile, 1:], curvatures


def _present_curvature(vehicle: Vehicle, speed: float, yaw_rate: float) -> float:
    # Nearly at rest, a yaw rate is mostly noise, and there is time to turn the wheels anyway.
    if speed <= _NEARLY_AT_REST * vehicle.wanted_speed(speed):
        return 0.0
    return float(np.clip(yaw_rate / speed, -vehicle.curvature, vehicle.curvature))


def within_limits(vehicle: Vehicle, paths: Paths, profiles: Profiles, curvature: float) -> Array:
    """(paths, profiles): whether the steering, its rate and the grip suffice all the way."""
    # Each profile's speed at each sample, and 0 at those that it does not get to.
    arc_lengths = paths.arc_lengths
    pairs = zip(profiles.distances, profiles.speeds, strict=True)
    speeds = np.array([np.interp(arc_lengths, distances, along) for distances, along in pairs])
    is_driven = arc_lengths <= profiles.distances[:, -1:] + paths.spacing
    speeds = np.where(is_driven, np.maximum(speeds, 1e-3), 0).astype(np.float32)

    # Each path's speed limit at each sample: v^2 k <= grip, and v dk/ds <= the steering's rate.
    bends = np.abs(paths.curvatures)
    changes = np.diff(paths.curvatures, axis=1, prepend=np.float32(curvature))
    rates = np.abs(changes) / paths.spacing
    grip_limits = np.sqrt(vehicle.lateral_acceleration / (bends + 1e-9))
    steering_limits = vehicle.curvature_rate / (rates + 1e-9)
    limits = np.minimum(grip_limits, steering_limits).astype(np.float32)
    limits[bends > vehicle.curvature * _CURVATURE_TOLERANCE] = 0

    feasible = (speeds[None] <= limits[:, None]).all(axis=2)
    feasible[PRESENT_CURVE, HARDEST_BRAKING] = True  # always there to fall back on
    return feasible
