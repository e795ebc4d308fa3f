"""Rankings of the templates that use no camera: a planner must beat them to show that it looks."""

import numpy as np

from bev.arrays import Array
from bev.planning.driven import TIMES
from bev.planning.templates import template_distances

_LEAST_SPEED = 0.5  # m/s, below which a yaw rate tells no curvature


def extrapolate(speed: float, acceleration: float = 0.0, yaw_rate: float = 0.0) -> Array:
    """(waypoints, 2): the path at constant curvature, and constant acceleration until a stop."""
    seconds = TIMES
    if speed * acceleration < 0:
        seconds = np.minimum(TIMES, -speed / acceleration)
    distance = speed * seconds + acceleration * seconds**2 / 2
    curvature = yaw_rate / speed if abs(speed) > _LEAST_SPEED else 0.0
    yaw = distance * curvature
    # An arc's chord points halfway between its first and its last heading.
    chord = distance * np.sinc(yaw / (2 * np.pi))
    return np.column_stack([chord * np.cos(yaw / 2), chord * np.sin(yaw / 2)])


def blind_scores(templates: Array, ego_state: Array) -> dict[str, Array]:
    """By baseline, a (templates,) score: minus the squared distance to its extrapolated path."""
    paths = {
        "constant_velocity": extrapolate(ego_state[0]),
        "constant_accel_and_turn": extrapolate(*ego_state),
    }
    return {name: -template_distances(path[None], templates)[0] for name, path in paths.items()}
