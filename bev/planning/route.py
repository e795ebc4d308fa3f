"""A route to follow: a polyline in the ego frame."""

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError


class Route:
    """Evenly spaced from the point nearest the ego, with its corners rounded, and straight past its ends."""

    def __init__(self, points: ArrayLike, length: float, spacing: float) -> None:
        given = np.asarray(points, np.float64)
        if given.ndim != 2 or given.shape[1] != 2 or not np.isfinite(given).all() or not np.diff(given, axis=0).any():
            raise InputError("a route is two or more different points, [[x, y], ...], in metres in the ego frame")
        corners = given[:, 0] + 1j * given[:, 1]
        corners = corners[np.append(True, np.diff(corners) != 0)]
        steps = np.diff(corners)
        lengths = np.abs(steps)
        distances = np.append(0, np.cumsum(lengths))
        along = np.clip((-corners[:-1] / steps).real, 0, 1)
        nearest = np.argmin(np.abs(corners[:-1] + along * steps))
        beyond = 2 * length + np.abs(corners[0])
        corners = np.concatenate(
            [corners[:1] - beyond * steps[0] / lengths[0], corners, corners[-1:] + beyond * steps[-1] / lengths[-1]]
        )
        start = distances[nearest] + (
            along[nearest] * lengths[nearest]
            if along[nearest] or nearest
            else (-corners[1] / steps[0]).real * lengths[0]
        )
        window = np.hanning(15)
        samples = start + spacing * np.arange(-7, int(1.3 * length / spacing) + 9)
        even = np.interp(samples, np.concatenate([[-beyond], distances, [distances[-1] + beyond]]), corners)
        self.points: Array = np.convolve(even, window / window.sum(), "valid")
        tangents = np.gradient(self.points)
        self.directions: Array = tangents / np.abs(tangents).clip(1e-9)
        self.spacing = spacing

    def distance(self, positions: Array) -> Array:
        """Of complex positions, sideways from the route."""
        points, directions = self.points[::6], self.directions[::6]
        flat = positions.reshape(-1, 1).astype(np.complex64).view(np.float32)
        anchors = np.stack([points.real, points.imag]).astype(np.float32)
        nearest = (flat @ anchors - (anchors**2).sum(axis=0) / 2).argmax(axis=1).reshape(positions.shape)
        offsets = (positions - points[nearest]) / directions[nearest]
        return np.hypot(offsets.imag, np.maximum(np.abs(offsets.real) - 3 * self.spacing, 0))
