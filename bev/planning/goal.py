"""A point to reach, by a vehicle that cannot turn on the spot."""

from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.planning.vehicle import Vehicle

_RADIUS_ALLOWANCE = 1.2  # on the turning radius, since the steering takes time to reach its stop
_ARRIVAL_LENGTHS = 0.6  # of the vehicle's: this near, the goal is reached
_ROUNDING = 0.05  # radians of turn the wrong way that do not call for a full circle


@dataclass(frozen=True)
class Goal:
    """The way to `point` (complex, x + iy) is measured as Dubins did: a tightest turn, then a straight line."""

    point: complex
    vehicle: Vehicle

    @property
    def is_behind(self) -> bool:
        """Whether the vehicle must turn by more than a right angle to face it."""
        return bool(self.way_from(np.zeros(1), np.ones(1))[1][0] > np.pi / 2)

    def way_from(self, positions: Array, directions: Array) -> tuple[Array, Array]:
        """Metres to drive and radians to turn, from complex positions with complex unit headings."""
        local = (self.point - positions) * np.conj(directions)
        lengths, turns = self._turning_left(np.stack([local, np.conj(local)]))
        has_arrived = np.abs(local) < self._arrival_distance
        turn = np.where(lengths[0] <= lengths[1], turns[0], turns[1])
        return np.where(has_arrived, np.abs(local), lengths.min(axis=0)), np.where(
            has_arrived, 0, turn
        )

    def final_headings(self) -> Array:
        """(2,) radians: the heading that faces it after turning left, and after turning right."""
        return self._turning_left(np.array([self.point, self.point.conjugate()]))[1] * (1, -1)

    @property
    def _arrival_distance(self) -> float:
        return _ARRIVAL_LENGTHS * self.vehicle.footprint.length

    def _turning_left(self, points: Array) -> tuple[Array, Array]:
        """Metres and radians to points in the vehicle's frame; infinitely far for those inside the circle."""
        radius = _RADIUS_ALLOWANCE / self.vehicle.curvature
        from_centre = points - 1j * radius
        distances = np.abs(from_centre)
        straights = np.sqrt((distances**2 - radius**2).clip(0))
        turns = np.angle(1j * from_centre) - np.arctan2(straights, radius)
        turns = (turns + _ROUNDING) % (2 * np.pi) - _ROUNDING
        lengths = np.maximum(radius * turns + straights, np.abs(points))
        return np.where(distances > radius - self._arrival_distance, lengths, np.inf), turns
