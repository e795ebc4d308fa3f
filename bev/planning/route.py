"""A route to follow: a polyline in the ego frame."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError

_SMOOTHING = 7  # samples to each side
_ANCHOR_STEP = 6  # samples between the points that distances are measured to
# The share by which a path may be longer or shorter than the stretch of route that it follows.
_LENGTH_TOLERANCE = 0.3
_LEAST_CIRCUIT = 3  # times the gap between its ends, or the vehicle's width
_REVERSAL = 0.9 * math.pi  # a route that ends at this angle to its start goes there and back
_CLOSING_ANGLE = math.pi / 4  # at most, between the gap and the legs on either side
_CLOSING_LENGTH = 1.5  # at most, of the gap over the longer of those legs


class Route:
    """Evenly spaced from the ego's place on it, with its corners rounded.

    A closed circuit goes round again, and any other route goes straight past its ends.
    `length` and `spacing` are those of the paths, and `width` is the vehicle's.
    """

    def __init__(self, points: ArrayLike, length: float, spacing: float, width: float) -> None:
        corners = _distinct_corners(points)
        is_circuit = _is_circuit(corners, width)
        if is_circuit and abs(corners[-1] - corners[0]) > 1e-6:
            corners = np.append(corners, corners[0])
        distances = np.append(0, np.cumsum(np.abs(np.diff(corners))))
        start = _place_on(corners, distances, width, is_circuit)

        count = int((1 + _LENGTH_TOLERANCE) * length / spacing) + 2
        along = start + spacing * np.arange(-_SMOOTHING, count + _SMOOTHING)
        if is_circuit:
            along %= distances[-1]
        end_legs = np.diff(corners)[[0, -1]]
        end_legs /= np.abs(end_legs)
        even = np.interp(along, distances, corners)
        # Beyond its ends, it goes straight on.
        even += end_legs[0] * along.clip(max=0) + end_legs[1] * (along - distances[-1]).clip(0)

        window = np.hanning(2 * _SMOOTHING + 1)
        self.points: Array = np.convolve(even, window / window.sum(), "valid")  # x + iy
        tangents = np.gradient(self.points)
        self.directions: Array = tangents / np.abs(tangents).clip(1e-9)
        self.spacing = spacing

    def distance(self, positions: Array, driven: Array) -> Array:
        """(paths, samples) metres from complex positions to the route.

        Only the stretch that is due after (samples,) `driven` metres counts.
        """
        points = self.points[::_ANCHOR_STEP]
        directions = self.directions[::_ANCHOR_STEP]
        step = _ANCHOR_STEP * self.spacing
        anchors = np.stack([points.real, points.imag]).astype(np.float32)
        lags = np.abs(step * np.arange(len(points)) - driven[:, None])  # (samples, anchors)
        is_due = lags <= _LENGTH_TOLERANCE * driven[:, None] + 2 * step
        # The nearest anchor has the greatest p.a - a.a / 2.
        products = positions.astype(np.complex64)[..., None].view(np.float32) @ anchors
        nearest = (products - np.where(is_due, (anchors**2).sum(axis=0) / 2, np.inf)).argmax(axis=2)
        offsets = (positions - points[nearest]) / directions[nearest]
        return np.hypot(offsets.imag, np.maximum(np.abs(offsets.real) - step / 2, 0))


def _distinct_corners(points: ArrayLike) -> Array:
    """(n, 2) -> complex points, without those that repeat the one before."""
    given = np.asarray(points, np.float64)
    is_polyline = given.ndim == 2 and given.shape[1] == 2 and np.isfinite(given).all()
    if not is_polyline or not np.diff(given, axis=0).any():
        raise InputError(
            "a route is two or more different points, [[x, y], ...], in metres in the ego frame"
        )
    corners = given[:, 0] + 1j * given[:, 1]
    return corners[np.append(True, np.diff(corners) != 0)]


def _is_circuit(corners: Array, width: float) -> bool:
    """Whether the route ends where it began, or one more step in its direction would."""
    legs = np.diff(corners)
    gap = corners[0] - corners[-1]
    if np.abs(legs).sum() < _LEAST_CIRCUIT * max(abs(gap), width):
        return False
    if abs(gap) < width / 2:
        return bool(abs(np.angle(legs[0] / legs[-1])) < _REVERSAL)
    goes_on = np.abs(np.angle(gap / legs[[0, -1]])).max() < _CLOSING_ANGLE
    return bool(goes_on and abs(gap) < _CLOSING_LENGTH * np.abs(legs[[0, -1]]).max())


def _place_on(corners: Array, distances: Array, width: float, is_circuit: bool) -> float:
    """Metres along the route to the ego: on the first pass that comes near it and runs its way."""
    legs = np.diff(corners)
    shares = (-corners[:-1] / legs).real  # where along each leg the ego is abreast of it
    gaps = np.abs(corners[:-1] + shares.clip(0, 1) * legs)
    around = np.pad(gaps, 1, constant_values=np.inf) + 1e-9
    is_closest_of_pass = (gaps <= around[:-2]) & (gaps <= around[2:])
    scores = np.where(is_closest_of_pass, gaps + width * np.abs(np.angle(legs)), np.inf)
    leg = int(np.argmax(scores <= scores.min() + width / 4))
    # A route may begin ahead of the ego, or end behind it.
    low = -np.inf if leg == 0 and not is_circuit else 0
    high = np.inf if leg == len(legs) - 1 and not is_circuit else 1
    return float(distances[leg] + np.clip(shares[leg], low, high) * abs(legs[leg]))
