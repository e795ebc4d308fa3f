"""Map layers as shapes in the world frame."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.geometry.poses import invert, transform_planar
from bev.geometry.raster import (
    anticlockwise,
    clip_segments,
    consecutive_ranges,
    fill,
    fill_polygons,
    ring_edges,
    strokes,
)

LINE_WIDTH = 1.0  # metres
_DEVKIT_THICKNESS = 2  # as OpenCV counts it; the line covers about three cells
_TILT_MARGIN = 1.05  # a tilted grid covers a little more ground


class MapLayer(ABC):
    """Shapes with their (n, 2) bounds, so that a frame visits only the nearby part of a city."""

    def __init__(self, low: Array, high: Array) -> None:
        self._low = low.T.copy()
        self._high = high.T.copy()

    @staticmethod
    def of_areas(
        outlines: Sequence[Array], holes: Sequence[Array] = (), cut_from: ArrayLike = 0
    ) -> "Areas":
        """From (corners, 2) rings that run either way. `cut_from` numbers each hole's outline."""
        polygons = np.concatenate([np.arange(len(outlines)), np.broadcast_to(cut_from, len(holes))])
        rings = [*outlines, *map(anticlockwise, holes)]
        is_hole = np.arange(len(rings)) >= len(outlines)
        return Areas(rings, polygons.astype(np.intp), is_hole)

    @staticmethod
    def of_lines(lines: Sequence[Array]) -> "Lines":
        """From (points, 2) polylines."""
        return Lines(np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines]))

    @abstractmethod
    def draw(self, grid: Grid, grid_from_world: Array) -> Array:
        """(rows, columns) bool: the cells whose centre is covered."""

    def _nearby(self, grid: Grid, grid_from_world: Array) -> Array:
        """The indices of the shapes whose bounds may touch the grid."""
        centre = invert(grid_from_world)[:2, 3:]
        radius = grid.radius * _TILT_MARGIN
        overlaps = (self._low <= centre + radius) & (self._high >= centre - radius)  # (2, n)
        return np.flatnonzero(overlaps.all(axis=0))


class Areas(MapLayer):
    """Polygons, which may overlap. Each ring has its polygon's number, and whether it is a hole."""

    def __init__(self, rings: Sequence[Array], polygons: Array, is_hole: Array) -> None:
        self._edges = np.concatenate([ring_edges(ring) for ring in rings])
        self._counts = np.array([len(ring) for ring in rings])
        self._firsts = np.cumsum(self._counts) - self._counts
        self._polygons = polygons
        self._is_hole = is_hole
        corners = self._edges[:, 0]
        low = np.minimum.reduceat(corners, self._firsts)
        high = np.maximum.reduceat(corners, self._firsts)
        super().__init__(low, high)

    def draw(self, grid: Grid, grid_from_world: Array) -> Array:
        rings = self._nearby(grid, grid_from_world)
        counts = self._counts[rings]
        chosen = consecutive_ranges(self._firsts[rings], counts)
        edges = _moved(grid_from_world, self._edges.take(chosen, axis=0))
        polygons = self._polygons[rings].repeat(counts)
        in_hole = self._is_hole[rings].repeat(counts)
        return fill_polygons(edges, polygons, in_hole, grid)


class Lines(MapLayer):
    """(n, 2, 2) segments, LINE_WIDTH wide."""

    def __init__(self, segments: Array) -> None:
        self._segments = segments
        self._edges = ring_edges(strokes(segments, LINE_WIDTH)).reshape(-1, 4, 2, 2)
        low = segments.min(axis=1) - LINE_WIDTH / 2
        high = segments.max(axis=1) + LINE_WIDTH / 2
        super().__init__(low, high)

    def draw(self, grid: Grid, grid_from_world: Array) -> Array:
        edges = self._edges.take(self._nearby(grid, grid_from_world), axis=0)
        return fill(_moved(grid_from_world, edges), grid)

    def draw_as_devkit(self, grid: Grid, grid_from_world: Array) -> Array:
        """(rows, columns) bool, as `get_map_mask` draws: cut at the grid's edge, cell to cell."""
        segments = _moved(grid_from_world, self._segments[self._nearby(grid, grid_from_world)])
        # Rounding first keeps an end that was cut at the edge out of the cell before it.
        ends = clip_segments(grid.coordinates(segments), grid.shape).round(9).astype(np.int32)
        # OpenCV's thick lines are not symmetric, and the devkit's x runs across the image.
        mask = np.zeros(grid.shape[::-1], np.uint8)
        cv2.polylines(mask, list(ends), isClosed=False, color=1, thickness=_DEVKIT_THICKNESS)
        return mask.T > 0


def _moved(new_from_old: Array, edges: Array) -> Array:
    """(..., 2, 2) -> (n, 2, 2)."""
    return transform_planar(new_from_old, edges.reshape(-1, 2)).reshape(-1, 2, 2)
