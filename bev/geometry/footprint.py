"""The ground that the vehicle covers."""

import math
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.errors import InputError

_MAX_SIDE = 100  # metres
_LEAST_STEP = 0.05  # metres between waypoints, below which the vehicle stands
_NOSE = 1 / 6  # the share of the length that an outline's point takes


@dataclass(frozen=True)
class Footprint:
    """A rectangle, in metres from the ego origin, the middle of the rear axle.

    The default is the ego of the simulator and of the pictures.
    """

    front: float = 3.3
    rear: float = 0.9
    width: float = 1.85

    def __post_init__(self) -> None:
        if not (0 < self.length < _MAX_SIDE and 0 < self.width < _MAX_SIDE):
            raise InputError(
                f"the footprint's length (front + rear) and width must be "
                f"between 0 and {_MAX_SIDE} m"
            )

    @property
    def length(self) -> float:
        return self.front + self.rear

    def outline(self) -> Array:
        """(5, 2) metres: the corners, with a pointed nose that shows which way is forward."""
        side = self.width / 2
        shoulder = self.front - _NOSE * self.length
        x = [-self.rear, shoulder, self.front, shoulder, -self.rear]
        y = [-side, -side, 0, side, side]
        return np.column_stack([x, y]).round(9)

    def cover(self, poses: Array, spacing: float) -> Array:
        """(..., 3) x, y, yaw -> (..., points, 2) all over the footprint, its edges included."""
        along = np.linspace(-self.rear, self.front, math.ceil(self.length / spacing) + 1)
        across = np.linspace(-self.width / 2, self.width / 2, math.ceil(self.width / spacing) + 1)
        body = (along[:, None] + 1j * across).ravel()  # (points,) as x + iy
        positions = poses[..., :1] + 1j * poses[..., 1:2]
        points = positions + body * np.exp(1j * poses[..., 2:])
        return np.stack([points.real, points.imag], axis=-1)


def headings_along(path: Array) -> Array:
    """(n,) radians at (n, 2) waypoints that start from the origin. It holds during a stop."""
    steps = np.gradient(np.vstack([(0, 0), path]), axis=0)
    steps[0] = (1, 0)
    headings = np.arctan2(steps[:, 1], steps[:, 0])
    is_moving = np.hypot(*steps.T) > _LEAST_STEP
    last_moving = np.maximum.accumulate(np.where(is_moving, np.arange(len(steps)), 0))
    return headings[last_moving][1:]
