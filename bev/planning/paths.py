"""Candidate paths from the vehicle's present pose and curvature: arcs, U-turns and lane changes.

A path is made as its heading at each arc length, and then integrated.
"""

import math
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.planning.goal import Goal
from bev.planning.route import Route
from bev.planning.vehicle import Vehicle

PRESENT_CURVE = 0  # the path's index

_SPARE_SAMPLES = 4
_WITHIN_LIMITS = 0.95  # the share of a limit that a path uses at most
_CORNERING_SPEED = 0.75  # the share of the present speed for which the sharpest arc is made

# A manoeuvre is as long as this many seconds of driving, or turning radii if that is more.
_MANOEUVRE = 1.6
_STEERING_LENGTH = 0.35  # of a manoeuvre, at least, to reach an arc's curvature
_STEERING_ALLOWANCE = 1.2  # on the time that the steering needs at its fastest

_ARCS_WITH_ROUTE = 9
_ARCS_WITHOUT_ROUTE = 15
_WIDEST_HEADING = 2.0  # radians at which an arc straightens
_VEERING_HEADING = 0.5  # the same, for the extra arcs that there are without a route
_GENTLE_U_TURN = 0.6  # of the sharpest curvature
_STRAIGHTENING_POWER = 8  # the higher, the more abruptly a U-turn ends

_LANE_OFFSETS = np.array([0, -0.1, 0.1, -0.25, 0.25, -0.55, 0.55, -1, 1, -1.4, 1.4])  # in lanes
_LANE_WIDTH = 2  # vehicle widths
_SHIFT_LENGTHS = np.array([0.8, 1.3, 2.2])  # in manoeuvres
_STRAIGHT_AHEAD = [[0, 0], [1, 0]]


@dataclass(frozen=True)
class Paths:
    """All are (paths, samples), `spacing` metres apart along each path, and start at the ego."""

    spacing: float
    headings: Array  # radians
    directions: Array  # complex: the unit vector of each heading
    positions: Array  # complex: x + iy
    curvatures: Array  # 1 / metres, positive to the left

    @property
    def arc_lengths(self) -> Array:
        """(samples,) metres."""
        return self.spacing * np.arange(self.headings.shape[1])


def candidate_paths(
    vehicle: Vehicle,
    speed: float,
    curvature: float,
    length: float,
    spacing: float,
    route: Route | None,
    goal: Goal | None,
) -> Paths:
    """Paths of `length` metres, for a vehicle at this speed and curvature."""
    arc_lengths = spacing * np.arange(math.ceil(length / spacing) + _SPARE_SAMPLES)
    manoeuvre = max(_MANOEUVRE * speed, _MANOEUVRE / vehicle.curvature)  # metres
    grip_limit = vehicle.lateral_acceleration / max(_CORNERING_SPEED * speed, 1e-3) ** 2
    sharpest = min(vehicle.curvature, grip_limit) * _WITHIN_LIMITS

    # The curvature goes linearly from the present one to a target, as in a clothoid.
    steering = _STEERING_ALLOWANCE * speed * (sharpest + abs(curvature)) / vehicle.curvature_rate
    ramp = max(_STEERING_LENGTH * manoeuvre, steering)  # metres
    steered = np.cumsum(np.clip(arc_lengths / ramp, 0, 1)) * spacing

    def arcs_to(targets: Array) -> Array:
        """(...) curvatures -> (..., samples) headings."""
        return curvature * arc_lengths + (targets - curvature)[..., None] * steered

    levels = np.linspace(-1, 1, _ARCS_WITH_ROUTE if route else _ARCS_WITHOUT_ROUTE)
    arcs = arcs_to(sharpest * levels * np.abs(levels))
    present_curve = curvature * arc_lengths[None]
    families = [present_curve, _WIDEST_HEADING * np.tanh(arcs / _WIDEST_HEADING)]
    if route is None:
        families.append(_VEERING_HEADING * np.tanh(arcs[::2] / _VEERING_HEADING))
    if goal and goal.is_behind:
        # The tightest turns cannot be driven at speed, but they still tell whether there is room.
        bends = np.array([_WITHIN_LIMITS * vehicle.curvature, sharpest, _GENTLE_U_TURN * sharpest])
        final_headings = goal.final_headings()[:, None]
        u_turns = arcs_to(np.sign(final_headings) * bends)  # (2, bends, samples)
        families.append(_straightened(u_turns, final_headings[..., None]))

    width = vehicle.footprint.width
    reference = route or Route(_STRAIGHT_AHEAD, length, spacing, width)
    offsets = _LANE_WIDTH * width * _LANE_OFFSETS
    families.append(_shifts(reference, offsets, manoeuvre * _SHIFT_LENGTHS, curvature, arc_lengths))
    return _integrated(np.concatenate(families).astype(np.float32), spacing)


def _integrated(headings: Array, spacing: float) -> Paths:
    directions = np.cos(headings) + 1j * np.sin(headings)
    positions = (np.cumsum(directions, axis=1) - (directions + 1) / 2) * np.float32(spacing)
    return Paths(spacing, headings, directions, positions, np.gradient(headings, spacing, axis=1))


def _straightened(headings: Array, final_headings: Array) -> Array:
    """(paths, samples) headings that level off smoothly at the final ones."""
    limits = np.abs(final_headings).clip(1)
    power = _STRAIGHTENING_POWER
    levelled = headings / (1 + (headings / limits) ** power) ** (1 / power)
    return levelled.reshape(-1, headings.shape[-1])


def _shifts(
    route: Route, offsets: Array, lengths: Array, curvature: float, arc_lengths: Array
) -> Array:
    """Headings of the paths that ease to each offset beside the route, over each length."""
    # The ego's offset, heading and curvature, relative to the route's start.
    ego_offset = (-route.points[0] / route.directions[0]).imag
    ego_slope = np.tan(np.clip(-np.angle(route.directions[0]), -1, 1))
    ego_bend = curvature - np.angle(route.directions[1] / route.directions[0]) / route.spacing

    # A quintic Hermite curve in u, from 0 to 1, meets these and ends parallel to the route.
    length = lengths[:, None, None]
    u = np.minimum(route.spacing * np.arange(len(route.points)) / length, 1)
    lateral = ego_offset + (offsets[:, None] - ego_offset) * u**3 * (10 - 15 * u + 6 * u**2)
    lateral += (ego_slope * (1 + 3 * u) + ego_bend * length * u / 2) * length * u * (1 - u) ** 3
    points = route.points + 1j * route.directions * lateral.reshape(-1, len(route.points))
    return _headings_at(arc_lengths, points)


def _headings_at(arc_lengths: Array, points: Array) -> Array:
    """(paths, points) complex polylines -> (paths, samples) headings, unwrapped from 0."""
    steps = np.diff(points)
    previous_steps = np.column_stack([np.ones(len(steps)), steps[:, :-1]])
    step_headings = np.cumsum(np.angle(steps * np.conj(previous_steps)), axis=1)
    sizes = np.abs(steps)
    step_middles = np.cumsum(sizes, axis=1) - sizes / 2
    headings = [
        np.interp(arc_lengths, np.append(0, middles), np.append(0, angles))
        for middles, angles in zip(step_middles, step_headings, strict=True)
    ]
    return np.array(headings)
