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
        ends = corners[[0, -1]]
        outward = ends - corners[[1, -2]]
        extensions = ends + outward / np.abs(outward) * (2 * length + np.abs(ends))
        corners = np.concatenate([extensions[:1], corners, extensions[1:]])
        steps = np.diff(corners)
        distances = np.append(0, np.cumsum(np.abs(steps)))
        shares = np.clip((-corners[:-1] / steps).real, 0, 1)
        misses = np.abs(corners[:-1] + shares * steps)
        misses[[0, -1]] += length  # an extension serves only if the route itself is out of reach
        nearest = misses.argmin()
        start = distances[nearest] + shares[nearest] * abs(steps[nearest])
        if nearest == 1 and shares[1] == 0:  # the route begins ahead of the ego
            start = shares[0] * abs(steps[0])
        window = np.hanning(15)
        even = np.interp(start + spacing * np.arange(-7, int(1.3 * length / spacing) + 9), distances, corners)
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
