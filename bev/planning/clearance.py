"""How far the vehicle's footprint is from the nearest blocked cell."""

import math

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid

FAR = 1e3
_ROW = 4096  # OpenCV remaps at most 32767 pixels a side


def _covering_discs(footprint: Footprint) -> tuple[Array, Array]:
    """Complex centres and radii: a row of large discs, and a small one for each corner."""
    half_length, half_width = footprint.length / 2, footprint.width / 2
    radius, spare = min(half_length, half_width), abs(half_length - half_width)
    along = np.linspace(-spare, spare, math.ceil(2 * spare / (0.7 * radius)) + 1) * (
        1 if half_length > half_width else 1j
    )
    inset = radius / 3
    corners = np.array([1, 1, -1, -1]) * (half_length - inset) + np.array([1j, -1j, 1j, -1j]) * (
        half_width - inset
    )
    radii = [radius * math.hypot(1, 0.35)] * len(along) + [inset * math.sqrt(2)] * 4
    return np.concatenate([along, corners]) + half_length - footprint.rear, np.array(
        radii, np.float32
    )


class Clearance:
    """`blocked` is a boolean layer. Nothing beyond the grid is blocked."""

    def __init__(self, blocked: Array, grid: Grid, footprint: Footprint | None = None) -> None:
        self._grid, self._is_empty = grid, not blocked.any()
        self._centres, radii = _covering_discs(footprint or Footprint())
        # Interpolating the distance overstates it by at most this much.
        self._radii = radii + np.minimum(0.15 * grid.cell, grid.cell**2 / (7 * radii))
        # Measured at the cells' corners, where the distance to a square cell is that to one of its own corners.
        # The free border lets a disc whose centre has left the grid still feel what is inside.
        self._border = math.ceil(self._radii[0] / grid.cell) + 2
        free = cv2.copyMakeBorder(
            (~blocked).view(np.uint8), *[self._border] * 4, cv2.BORDER_CONSTANT, value=1
        )
        free = cv2.erode(free, np.ones((2, 2), np.uint8))
        distances = cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        self._distances = np.minimum(distances, FAR) * np.float32(grid.cell)

    def at(self, positions: Array, directions: Array) -> Array:
        """Metres of room, negative on contact, at complex positions (x + iy) with complex unit headings."""
        if self._is_empty or not positions.size:
            return np.full(positions.shape, FAR, np.float32)
        grid, count = self._grid, positions.size
        # OpenCV wants (column, row), which is (y, x): the conjugate, turned a quarter.
        corner = complex(grid.x[0], grid.y[0]) - self._border * grid.cell * (1 + 1j)
        origins, turns = np.zeros((2, -(-count // _ROW), min(count, _ROW)), np.complex64)
        origins.ravel()[:count] = np.conj(positions.ravel() - corner) * (1j / grid.cell)
        turns.ravel()[:count] = np.conj(directions.ravel())
        room = np.full(origins.shape, FAR, np.float32)
        for centre, radius in zip(self._centres, self._radii, strict=True):
            pixels = (origins + turns * np.complex64(np.conj(centre) * 1j / grid.cell))[
                ..., None
            ].view(np.float32)
            np.minimum(
                room,
                cv2.remap(self._distances, pixels, None, cv2.INTER_LINEAR, borderValue=FAR)
                - radius,
                out=room,
            )
        return room.ravel()[:count].reshape(positions.shape)

    def swept(self, trajectories: Array) -> Array:
        """The least room along each of (n, waypoints, 3) x, y, yaw trajectories, between waypoints too."""
        positions = trajectories[..., 0].astype(np.float32) + 1j * trajectories[..., 1].astype(
            np.float32
        )
        headings = trajectories[..., 2].astype(np.float32)
        directions = np.cos(headings) + 1j * np.sin(headings)
        room = self.at(positions, directions)
        steps, turns = np.diff(positions), np.diff(directions)
        travel = np.abs(steps) + np.abs(turns) * np.float32(np.abs(self._centres).max())
        # Room shrinks no faster than the vehicle moves, so only some stretches need a closer look,
        # and none of a trajectory that is already known to touch.
        least = room.min(axis=1)
        doubtful = (room[:, 1:] + room[:, :-1] < travel) & (least > 0)[:, None]
        rows, columns = np.nonzero(doubtful)
        counts = (travel[doubtful] * (2 / self._grid.cell)).astype(np.intp)
        stretch = np.repeat(np.arange(len(counts)), counts)
        share = (np.arange(len(stretch)) - (np.cumsum(counts) - counts)[stretch] + 1) / (
            counts[stretch] + 1
        )
        at = rows[stretch], columns[stretch]
        between = directions[at] + turns[at] * share
        np.minimum.at(
            least,
            at[0],
            self.at(positions[at] + steps[at] * share, between / np.abs(between).clip(1e-6)),
        )
        return least
