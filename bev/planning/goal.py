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
    """A complex point, x + iy. The way there is a Dubins path: a tightest arc, then a line."""

    point: complex
    vehicle: Vehicle

    @property
    def is_behind(self) -> bool:
        """Whether the vehicle must turn by more than a right angle to face it."""
        _, angles = self.way_from(np.zeros(1), np.ones(1))
        return bool(angles[0] > np.pi / 2)

    def way_from(self, positions: Array, directions: Array) -> tuple[Array, Array]:
        """Metres to drive and radians to turn, from complex positions and unit headings."""
        local = (self.point - positions) * np.conj(directions)
        # Turning right is turning left toward the mirror image.
        lengths, angles = self._turning_left(np.stack([local, np.conj(local)]))
        length = lengths.min(axis=0)
        angle = np.where(lengths[0] <= lengths[1], angles[0], angles[1])
        has_arrived = np.abs(local) < self._arrival_distance
        return np.where(has_arrived, np.abs(local), length), np.where(has_arrived, 0, angle)

    def final_headings(self) -> Array:
        """(2,) radians: the heading that faces it after turning left, and after turning right."""
        _, angles = self._turning_left(np.array([self.point, self.point.conjugate()]))
        return angles * (1, -1)

    @property
    def _arrival_distance(self) -> float:
        return _ARRIVAL_LENGTHS * self.vehicle.footprint.length

    def _turning_left(self, points: Array) -> tuple[Array, Array]:
        """Metres and radians to points in the vehicle's frame; infinitely far in the circle."""
        radius = _RADIUS_ALLOWANCE / self.vehicle.curvature
        from_centre = points - 1j * radius
        distances = np.abs(from_centre)
        tangents = np.sqrt((distances**2 - radius**2).clip(0))
        angles = np.angle(1j * from_centre) - np.arctan2(tangents, radius)
        angles = (angles + _ROUNDING) % (2 * np.pi) - _ROUNDING
        lengths = np.maximum(radius * angles + tangents, np.abs(points))
        is_reachable = distances > radius - self._arrival_distance
        return np.where(is_reachable, lengths, np.inf), angles
