"""The ground that cameras look at, and the ground that is too near for them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid

# A view looks at a place once its lowest ray has come down to this share of the camera's height.
_LOWEST_RAY_HEIGHT = 0.5
# Planners cross blind ground, so a camera that points too high must not make much of it.
_WIDEST_BLIND_RING = 2.0  # times the nearest depth
_OUTLINE_TOLERANCE = 0.002  # of the nearest depth
_DISC_CORNERS = 32
_FRACTION_BITS = 6  # of OpenCV's fixed-point corners


class Coverage(NamedTuple):
    """Two (rows, columns) masks that share no cell."""

    seen: Array  # some view looks at the ground there
    blind: Array  # the ring round the vehicle that is too near for every view


@dataclass(frozen=True)
class GroundOutlines:
    """What one view covers, as (corners, 2) polygons in metres in the ego frame."""

    seen: list[Array]
    too_near: list[Array]
    hidden: list[Array] = field(default_factory=list)  # holes in `seen`

    @classmethod
    def of(cls, origin: Array, rays: Array, depth: tuple[float, float]) -> "GroundOutlines":
        """Trace an upright view's outline on the ground.

        Args:
            origin: (3,) the camera's position.
            rays: (rows, columns, 3) from edge to edge of the view. Each is one metre deep, or NaN
                where the camera saw nothing.
            depth: the nearest and the farthest that can be measured, in metres.
        """
        nearest, farthest = depth
        height = max(origin[2], 0.0)
        slopes = rays[..., 2]  # (rows, columns)
        imaged = np.isfinite(slopes)

        # Each column of the view sees the ground from one depth to another.
        lowest = np.where(imaged, slopes, np.inf).min(axis=0)  # (columns,)
        highest = np.where(imaged, slopes, -np.inf).max(axis=0)
        near = np.maximum(_depth_of_fall(lowest, (1 - _LOWEST_RAY_HEIGHT) * height), nearest)
        far = np.minimum(_depth_of_fall(highest, height), farthest)
        measured = np.flatnonzero(near < far)
        if not len(measured):
            return cls([], [])

        most_level_rows = np.where(imaged, np.abs(slopes), np.inf).argmin(axis=0)
        headings = rays[most_level_rows, np.arange(len(near)), :2]  # (columns, 2)
        near_edge = headings * near[:, None]
        far_edge = headings * far[:, None]
        blind_edge = headings * np.minimum(near, _WIDEST_BLIND_RING * nearest)[:, None]

        seen = []
        too_near = [_disc(np.linalg.norm(blind_edge[measured], axis=1).min())]
        for run in np.split(measured, np.flatnonzero(np.diff(measured) > 1) + 1):
            seen.append(np.vstack([near_edge[run], far_edge[run][::-1]]))
            too_near.append(np.vstack([(0, 0), blind_edge[run]]))

        tolerance = _OUTLINE_TOLERANCE * nearest
        return cls(
            seen=[_simplified(polygon, tolerance) + origin[:2] for polygon in seen],
            too_near=[_simplified(polygon, tolerance) + origin[:2] for polygon in too_near],
        )

    @classmethod
    def of_masked(cls, origin: Array, rays: Array, depth: tuple[float, float]) -> "GroundOutlines":
        """As `of`, where a column may see ground both below and above a part of the body.

        The ground behind that part is a hole, or if it is near enough, more of the blind ring.
        """
        nearest, farthest = depth
        height = max(origin[2], 0.0)
        rays = rays.copy()
        imaged = np.isfinite(rays[..., 2])
        hidden = []
        for column in np.flatnonzero(imaged.any(axis=0)):
            rows = np.flatnonzero(imaged[:, column])
            for gap in np.flatnonzero(np.diff(rows) > 1):
                above = rays[rows[gap], column]
                below = rays[rows[gap + 1], column]
                start = float(_depth_of_fall(below[2:], height)[0])
                end = float(_depth_of_fall(above[2:], (1 - _LOWEST_RAY_HEIGHT) * height)[0])
                end = min(end, farthest)
                if not start < end:  # also below a gap that has joined the ring, where it is NaN
                    continue
                if end <= _WIDEST_BLIND_RING * nearest:
                    rays[rows[gap + 1] :, column] = np.nan
                else:
                    hidden.append(_strip(rays[rows[gap]], column, start, end) + origin[:2])
        return replace(cls.of(origin, rays, depth), hidden=hidden)


def _strip(row: Array, column: int, start: float, end: float) -> Array:
    """The ground between two depths, from a column's left neighbour to its right."""
    sides = row[[max(column - 1, 0), min(column + 1, len(row) - 1)], :2]
    sides = np.where(np.isnan(sides), row[column, :2], sides)
    return np.vstack([start * sides, end * sides[::-1]])


def _disc(radius: float) -> Array:
    angles = np.linspace(0, 2 * np.pi, _DISC_CORNERS, endpoint=False)
    return radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _simplified(polygon: Array, tolerance: float) -> Array:
    return cv2.approxPolyDP(polygon.astype(np.float32), tolerance, closed=True)[:, 0]


def _depth_of_fall(slopes: Array, metres: float) -> Array:
    """The depth at which each ray has fallen so far; infinite for one that does not fall."""
    return np.divide(-metres, slopes, out=np.full(slopes.shape, np.inf), where=slopes < 0)


def draw_coverage(views: Iterable[tuple[GroundOutlines, Array]], grid: Grid) -> Coverage:
    """The cells of these outlines, each with its 4 x 4 `grid_from_ego`, to within half a cell."""
    seen = np.zeros(grid.shape, np.uint8)
    too_near = np.zeros(grid.shape, np.uint8)
    scale = (1 << _FRACTION_BITS) / grid.cell
    first_centre = np.array([grid.x[0], grid.y[0]]) + grid.cell / 2
    for outlines, grid_from_ego in views:
        # OpenCV takes the column first, which is y.
        rotation = scale * grid_from_ego[1::-1, :2].T
        shift = scale * (grid_from_ego[:2, 3] - first_centre)[::-1]
        # A hole in one view must not erase what another sees.
        own = np.zeros_like(seen) if outlines.hidden else seen
        layers = (
            (own, outlines.seen, 1),
            (own, outlines.hidden, 0),
            (too_near, outlines.too_near, 1),
        )
        for mask, polygons, value in layers:
            for polygon in polygons:
                corners = (polygon @ rotation + shift).astype(np.int32)
                cv2.fillPoly(mask, [corners], value, shift=_FRACTION_BITS)
        if outlines.hidden:
            seen |= own
    return Coverage(seen=seen.view(bool), blind=too_near > seen)
