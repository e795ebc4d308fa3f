"""Map layers as shapes in the world frame."""

from collections.abc import Sequence

import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.geometry.poses import invert, transform_planar
from bev.geometry.raster import anticlockwise, fill, ring_edges, strokes

LINE_WIDTH = 1.0  # metres: two cells of the default grid, as the nuScenes devkit draws lines


class MapLayer:
    """Closed outlines with their bounds, so that a frame visits only the nearby part of a city."""

    def __init__(self, edges: Array, edge_counts: Array) -> None:
        self._edges, self._counts = edges, edge_counts
        self._firsts = np.cumsum(edge_counts) - edge_counts
        self._low = np.minimum.reduceat(edges[:, 0], self._firsts).T.copy()
        self._high = np.maximum.reduceat(edges[:, 0], self._firsts).T.copy()

    @classmethod
    def of_areas(cls, outlines: Sequence[Array], holes: Sequence[Array] = ()) -> "MapLayer":
        rings = [anticlockwise(ring) for ring in outlines] + [anticlockwise(ring)[::-1] for ring in holes]
        return cls(np.concatenate([ring_edges(ring) for ring in rings]), np.array([len(ring) for ring in rings]))

    @classmethod
    def of_lines(cls, lines: Sequence[Array]) -> "MapLayer":
        segments = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
        return cls(ring_edges(strokes(segments, LINE_WIDTH)), np.full(len(segments), 4))

    def draw(self, grid: Grid, grid_from_world: Array) -> Array:
        centre = invert(grid_from_world)[:2, 3:]
        reach = grid.reach * 1.05  # a tilted grid covers a little more ground
        near = np.flatnonzero(((self._low <= centre + reach) & (self._high >= centre - reach)).all(axis=0))
        counts = self._counts[near]
        chosen = np.arange(counts.sum()) + np.repeat(self._firsts[near] - (np.cumsum(counts) - counts), counts)
        ends = transform_planar(grid_from_world, self._edges.take(chosen, axis=0).reshape(-1, 2))
        return fill(ends.reshape(-1, 2, 2), grid)
