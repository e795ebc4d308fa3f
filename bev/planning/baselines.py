"""Rankings of the templates that use no camera: what a planner must beat to show that it looks."""

import numpy as np

from bev.arrays import Array
from bev.planning.driven import TIMES
from bev.planning.templates import template_distances


def extrapolate(speed: float, acceleration: float = 0.0, yaw_rate: float = 0.0) -> Array:
    """(waypoints, 2): the path of a vehicle that keeps its acceleration until it stops, and keeps its curvature."""
    moving = np.minimum(TIMES, -speed / acceleration) if speed * acceleration < 0 else TIMES
    distance = speed * moving + acceleration * moving**2 / 2
    turned = distance * (yaw_rate / speed if abs(speed) > 0.5 else 0.0)
    chord = distance * np.sinc(turned / (2 * np.pi))
    return np.column_stack([chord * np.cos(turned / 2), chord * np.sin(turned / 2)])


def blind_scores(templates: Array, ego_state: Array) -> dict[str, Array]:
    paths = {
        "constant_velocity": extrapolate(ego_state[0]),
        "constant_accel_and_turn": extrapolate(*ego_state),
    }
    return {name: -template_distances(path[None], templates)[0] for name, path in paths.items()}
