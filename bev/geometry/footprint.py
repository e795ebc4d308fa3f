"""The ground that the vehicle covers."""

import math
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.errors import InputError


@dataclass(frozen=True)
class Footprint:
    """Metres from the ego origin, the middle of the rear axle."""

    front: float = 3.3
    rear: float = 0.9
    width: float = 1.85

    def __post_init__(self) -> None:
        if not (0 < self.length < 100 and 0 < self.width < 100):
            raise InputError(
                "the footprint's length (front + rear) and width must be between 0 and 100 m"
            )

    @property
    def length(self) -> float:
        return self.front + self.rear

    def cover(self, poses: Array, spacing: float) -> Array:
        """(..., 3) x, y, yaw -> (..., points, 2): points all over the footprint, edges and corners included."""
        along = np.linspace(-self.rear, self.front, math.ceil(self.length / spacing) + 1)
        across = np.linspace(-self.width / 2, self.width / 2, math.ceil(self.width / spacing) + 1)
        body = (along[:, None] + 1j * across).ravel()
        points = poses[..., :1] + 1j * poses[..., 1:2] + body * np.exp(1j * poses[..., 2:])
        return np.stack([points.real, points.imag], axis=-1)


def headings_along(path: Array) -> Array:
    """The heading at each of (n, 2) waypoints that start from the origin; it holds while the vehicle stands."""
    steps = np.gradient(np.vstack([(0, 0), path]), axis=0)
    moving = np.hypot(*steps.T) > 0.05
    moving[0], steps[0] = True, (1, 0)
    headings = np.arctan2(steps[:, 1], steps[:, 0])
    return headings[np.maximum.accumulate(np.arange(len(steps)) * moving)][1:]
