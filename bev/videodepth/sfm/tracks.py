"""Corners followed from frame to frame, by pyramidal Lucas-Kanade."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from bev.arrays import Array, size_of

_CORNERS = 500  # in a frame
_CORNER_QUALITY = 0.003  # of the best corner's
_BORDER = 4  # pixels
_SHORTEST = 3  # frames
_LONGEST = 40  # frames; a track drifts, and short ones keep the equations banded
_ROUND_TRIP = 0.4  # pixels by which tracking back may miss the start
_EPIPOLAR_ERROR = 1.0  # pixels by which a corner may miss its epipolar line
_FEWEST_FOR_RANSAC = 20
_LUCAS_KANADE: dict[str, Any] = {
    "winSize": (11, 11),
    "maxLevel": 4,
    "criteria": (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 20, 0.005),
}


class Tracks(NamedTuple):
    """One row for each observation of a point in a frame, in the order of the frames."""

    frames: Array  # (observations,)
    points: Array  # (observations,), numbered in the order of their first observation
    pixels: Array  # (observations, 2)

    def where(self, kept: Array | slice) -> "Tracks":
        """Some of the rows."""
        return Tracks(*(column[kept] for column in self))

    def between(self, first: int, end: int) -> "Tracks":
        """The rows of the frames from `first` up to, but without, `end`."""
        return self.where(slice(*np.searchsorted(self.frames, (first, end))))


def track_corners(frames: Iterable[tuple[Array, Array | None]]) -> Tracks:
    """From grey images, each with an optional uint8 mask of what may be moving."""
    # The live tracks.
    pixels = np.zeros((0, 2), np.float32)
    points = np.zeros(0, int)
    ages = np.zeros(0, int)

    point_count = 0
    rows = []
    previous = None
    for index, (grey, mobile) in enumerate(frames):
        allowed = _allowed_pixels(grey, mobile)
        # Exposure changes from frame to frame; fine detail does not.
        detail = cv2.addWeighted(grey, 1.5, cv2.GaussianBlur(grey, (0, 0), 8), -1.2, 90)
        if previous is not None and len(pixels):
            pixels, kept = _follow(previous, detail, pixels)
            u, v = pixels.round().astype(int).clip(0, np.array(size_of(grey)) - 1).T
            kept &= (allowed[v, u] > 0) & (ages < _LONGEST)
            pixels = pixels[kept]
            points = points[kept]
            ages = ages[kept] + 1

        fresh = _new_corners(detail, allowed, pixels)
        serials = np.arange(len(fresh))
        pixels = np.vstack([pixels, fresh])
        points = np.append(points, point_count + serials)
        # Staggered, or the first frame's tracks would all end at once.
        ages = np.append(ages, serials % (_LONGEST // 2))
        point_count += len(fresh)
        rows.append((np.full(len(points), index), points, pixels.astype(np.float64)))
        previous = detail

    tracks = Tracks(*map(np.concatenate, zip(*rows, strict=True)))
    tracks = tracks.where(np.bincount(tracks.points)[tracks.points] >= _SHORTEST)
    return tracks._replace(points=np.unique(tracks.points, return_inverse=True)[1])


def _allowed_pixels(grey: Array, mobile: Array | None) -> Array:
    """1 away from the border, where the tracker's window touches nothing that may move."""
    allowed = np.zeros_like(grey)
    allowed[_BORDER:-_BORDER, _BORDER:-_BORDER] = 1
    if mobile is not None:
        allowed[cv2.dilate(mobile, np.ones(_LUCAS_KANADE["winSize"], np.uint8)) > 0] = 0
    return allowed


def _new_corners(image: Array, allowed: Array, tracked: Array) -> Array:
    """(n, 2) Shi-Tomasi corners, in the gaps between those that are tracked already."""
    spacing = max(round((image.size / _CORNERS) ** 0.5 / 2), 3)
    gaps = allowed.copy()
    for centre in tracked.round().astype(int).tolist():
        cv2.circle(gaps, centre, spacing, 0, cv2.FILLED)
    wanted = max(_CORNERS - len(tracked), 1)
    corners = cv2.goodFeaturesToTrack(
        image, wanted, _CORNER_QUALITY, spacing, mask=gaps, blockSize=5
    )
    return np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)


def _follow(before: Array, after: Array, pixels: Array) -> tuple[Array, Array]:
    """Where the pixels went, and which pass the forward-backward and the epipolar checks."""
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, pixels, None, **_LUCAS_KANADE)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, None, **_LUCAS_KANADE)
    kept = (found & returned).ravel().astype(bool) & (np.hypot(*(back - pixels).T) < _ROUND_TRIP)
    if kept.sum() >= _FEWEST_FOR_RANSAC:
        _, inliers = cv2.findFundamentalMat(
            pixels[kept], moved[kept], cv2.FM_RANSAC, _EPIPOLAR_ERROR, 0.999
        )
        if inliers is not None and inliers.any():
            kept[kept] = inliers.ravel() > 0
    return np.nan_to_num(moved), kept
