"""How far the vehicle's footprint is from the nearest blocked cell."""

import math

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.geometry.raster import consecutive_ranges

FAR = 1e3  # metres: the clearance where nothing is near
_REMAP_ROW = 4096  # OpenCV remaps at most 32767 pixels a side
_DISC_SPACING = 0.7  # at most, in half widths of the footprint
_CORNER_INSET = 3  # a corner's disc is this many times smaller
_CHECKS_PER_CELL = 2  # between waypoints


def _covering_discs(footprint: Footprint) -> tuple[Array, Array]:
    """Complex centres and radii: a row of large discs, and a small one for each corner."""
    half_length = footprint.length / 2
    half_width = footprint.width / 2
    half_side = min(half_length, half_width)
    half_row = abs(half_length - half_width)
    long_axis = 1 if half_length > half_width else 1j
    count = math.ceil(2 * half_row / (_DISC_SPACING * half_side)) + 1
    row = np.linspace(-half_row, half_row, count) * long_axis
    row_radii = np.full(count, half_side * math.hypot(1, _DISC_SPACING / 2))

    inset = half_side / _CORNER_INSET
    corner = complex(half_length - inset, half_width - inset)
    corners = np.array([corner, corner.conjugate(), -corner.conjugate(), -corner])
    corner_radii = np.full(len(corners), inset * math.sqrt(2))

    centres = np.concatenate([row, corners]) + half_length - footprint.rear
    return centres, np.concatenate([row_radii, corner_radii]).astype(np.float32)


class Clearance:
    """The room between a footprint and the blocked cells, read from their distance transform.

    `blocked` is a (rows, columns) boolean layer. Nothing beyond the grid is blocked.
    """

    def __init__(self, blocked: Array, grid: Grid, footprint: Footprint | None = None) -> None:
        self._grid = grid
        self._is_empty = not blocked.any()
        self._centres, radii = _covering_discs(footprint or Footprint())
        # Interpolating the distance overstates it by at most this much.
        self._radii = radii + np.minimum(0.15 * grid.cell, grid.cell**2 / (7 * radii))

        # A free border lets a disc whose centre has left the grid still feel what is inside.
        border = math.ceil(self._radii[0] / grid.cell) + 2
        self._corner = complex(grid.x[0], grid.y[0]) - border * grid.cell * (1 + 1j)
        free = (~blocked).view(np.uint8)
        free = cv2.copyMakeBorder(
            free, border, border, border, border, cv2.BORDER_CONSTANT, value=1
        )
        # Measured at the cells' corners, from where a square cell's nearest point is a corner too.
        free = cv2.erode(free, np.ones((2, 2), np.uint8))
        distances = cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        self._distances = np.minimum(distances, FAR) * np.float32(grid.cell)

    def at(self, positions: Array, directions: Array) -> Array:
        """Metres of room, negative on contact, at complex positions (x + iy) and unit headings."""
        if self._is_empty or not positions.size:
            return np.full(positions.shape, FAR, np.float32)
        cell = self._grid.cell
        count = positions.size
        shape = (math.ceil(count / _REMAP_ROW), min(count, _REMAP_ROW))

        # OpenCV wants (column, row), which is (y, x): the conjugate, rotated by a quarter.
        origins = np.zeros(shape, np.complex64)
        rotations = np.zeros(shape, np.complex64)
        origins.ravel()[:count] = np.conj(positions.ravel() - self._corner) * (1j / cell)
        rotations.ravel()[:count] = np.conj(directions.ravel())

        room = np.full(shape, FAR, np.float32)
        for centre, radius in zip(self._centres, self._radii, strict=True):
            centres = origins + rotations * np.complex64(np.conj(centre) * 1j / cell)
            pixels = centres[..., None].view(np.float32)
            distances = cv2.remap(self._distances, pixels, None, cv2.INTER_LINEAR, borderValue=FAR)
            np.minimum(room, distances - radius, out=room)
        return room.ravel()[:count].reshape(positions.shape)

    def swept(self, trajectories: Array) -> Array:
        """(n, waypoints, 3) x, y, yaw -> (n,) the least room along each, between waypoints too."""
        x, y, yaw = (trajectories[..., axis].astype(np.float32) for axis in range(3))
        positions = x + 1j * y
        directions = np.cos(yaw) + 1j * np.sin(yaw)
        room = self.at(positions, directions)  # (n, waypoints)
        least = room.min(axis=1)

        # Room shrinks no faster than the vehicle moves, so only some steps need a closer look,
        # and none of a trajectory that is already known to touch.
        steps = np.diff(positions)
        swings = np.diff(directions)
        travel = np.abs(steps) + np.abs(swings) * np.float32(np.abs(self._centres).max())
        doubtful = (room[:, 1:] + room[:, :-1] < travel) & (least > 0)[:, None]

        # Evenly spaced checks within each doubtful step; all of these are (checks,).
        counts = (travel[doubtful] * (_CHECKS_PER_CELL / self._grid.cell)).astype(np.intp)
        shares = consecutive_ranges(1, counts) / np.repeat(counts + 1, counts)
        trajectory, step = (np.repeat(indices, counts) for indices in np.nonzero(doubtful))
        checked_positions = positions[trajectory, step] + steps[trajectory, step] * shares
        checked_directions = directions[trajectory, step] + swings[trajectory, step] * shares
        checked_directions /= np.abs(checked_directions).clip(1e-6)
        np.minimum.at(least, trajectory, self.at(checked_positions, checked_directions))
        return least
