"""Corners followed from frame to frame."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from bev.arrays import Array

_CORNERS = 500
_LONGEST = 40  # frames; a track drifts, and short ones keep the equations banded
_ROUND_TRIP = 0.4  # pixels by which tracking back may miss the start
_OFF_LINE = 1.0  # pixels by which a corner may miss its epipolar line
_LUCAS_KANADE: dict[str, Any] = {"winSize": (11, 11), "maxLevel": 4, "criteria": (3, 20, 0.005)}


class Tracks(NamedTuple):
    """One row for each sighting, in the order of the frames."""

    frames: Array
    points: Array  # numbered in the order of their first sighting
    pixels: Array

    def where(self, kept: Array | slice) -> "Tracks":
        return Tracks(*(column[kept] for column in self))

    def between(self, first: int, end: int) -> "Tracks":
        return self.where(slice(*np.searchsorted(self.frames, (first, end))))


def track_corners(frames: Iterable[tuple[Array, Array | None]]) -> Tracks:
    """From grey images, each with an optional mask of what may be moving."""
    pixels, names, ages, count = np.zeros((0, 2), np.float32), np.zeros(0, int), np.zeros(0, int), 0
    rows, before = [], None
    for index, (grey, mobile) in enumerate(frames):
        spacing, free = max(round((grey.size / _CORNERS) ** 0.5 / 2), 3), np.zeros_like(grey)
        free[4:-4, 4:-4] = 1
        if mobile is not None:
            free[cv2.dilate(mobile, np.ones(_LUCAS_KANADE["winSize"], np.uint8)) > 0] = 0
        # Exposure changes from frame to frame; fine detail does not.
        detail = cv2.addWeighted(grey, 1.5, cv2.GaussianBlur(grey, (0, 0), 8), -1.2, 90)
        if before is not None and len(pixels):
            pixels, kept = _follow(before, detail, pixels)
            columns, lines = pixels.round().astype(int).clip(0, np.array(grey.shape[::-1]) - 1).T
            kept &= (free[lines, columns] > 0) & (ages < _LONGEST)
            pixels, names, ages = pixels[kept], names[kept], ages[kept] + 1
        for centre in pixels.round().astype(int).tolist():
            cv2.circle(free, centre, spacing, 0, -1)
        found = cv2.goodFeaturesToTrack(
            detail, max(_CORNERS - len(pixels), 1), 0.003, spacing, mask=free, blockSize=5
        )
        fresh = np.zeros((0, 2), np.float32) if found is None else found.reshape(-1, 2)
        pixels, names = np.vstack([pixels, fresh]), np.append(names, count + np.arange(len(fresh)))
        # Staggered, or the first frame's tracks would all end at once.
        ages, count = np.append(ages, np.arange(len(fresh)) % (_LONGEST // 2)), count + len(fresh)
        rows.append((np.full(len(names), index), names, pixels.astype(np.float64)))
        before = detail
    tracks = Tracks(*map(np.concatenate, zip(*rows, strict=True)))
    tracks = tracks.where(np.bincount(tracks.points)[tracks.points] >= 3)
    return tracks._replace(points=np.unique(tracks.points, return_inverse=True)[1])


def _follow(before: Array, after: Array, pixels: Array) -> tuple[Array, Array]:
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, pixels, None, **_LUCAS_KANADE)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, None, **_LUCAS_KANADE)
    kept = (found & returned).ravel().astype(bool) & (np.hypot(*(back - pixels).T) < _ROUND_TRIP)
    if kept.sum() >= 20:
        rigid = cv2.findFundamentalMat(pixels[kept], moved[kept], cv2.FM_RANSAC, _OFF_LINE, 0.999)[
            1
        ]
        kept[kept] = True if rigid is None or not rigid.any() else rigid.ravel() > 0
    return np.nan_to_num(moved), kept
