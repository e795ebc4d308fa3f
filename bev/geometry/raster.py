"""Which cells have their centre inside a shape.

OpenCV's fill also takes the outline, which is half a cell more.
"""

import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid


def ring_edges(rings: Array) -> Array:
    """(..., corners, 2) closed outlines -> (edges, 2, 2) starts and ends."""
    return np.stack([rings, np.roll(rings, -1, axis=-2)], axis=-2).reshape(-1, 2, 2)


def anticlockwise(ring: Array) -> Array:
    """The (corners, 2) ring, reversed if its signed area is negative."""
    x, y = (ring - ring[0]).T
    next_x, next_y = (np.roll(ring, -1, axis=0) - ring[0]).T
    return ring if (x * next_y - next_x * y).sum() >= 0 else ring[::-1]


def strokes(segments: Array, width: float) -> Array:
    """(n, 2, 2) line segments -> (n, 4, 2) anticlockwise rectangles around them."""
    along = segments[:, 1] - segments[:, 0]
    lengths = np.maximum(np.hypot(*along.T), 1e-9)
    left = along[:, ::-1] * (-1, 1) * (width / 2 / lengths)[:, None]
    start = segments[:, 0]
    end = segments[:, 1]
    return np.stack([start - left, end - left, end + left, start + left], axis=1)


def fill(edges: Array, grid: Grid) -> Array:
    """(rows, columns) bool: the cells around which the (n, 2, 2) edges wind.

    Shapes all run one way and their holes the other. They may overlap.
    """
    _, row, column, direction = _crossings(edges, grid)
    return _paint(row, column, direction, grid)


def fill_polygons(edges: Array, polygons: Array, in_hole: Array, grid: Grid) -> Array:
    """(rows, columns) bool: the cells inside any polygon's outline and outside its own holes.

    Args:
        edges: (n, 2, 2) starts and ends. Outlines may cross themselves; holes all run one way.
        polygons: (n,) the number of each edge's polygon.
        in_hole: (n,) whether each edge bounds a hole.
    """
    edge, row, column, direction = _crossings(edges, grid)
    rows, columns = grid.shape
    order = np.argsort((polygons[edge] * rows + row) * (columns + 1) + column, kind="stable")
    direction = direction[order]
    # Rings are closed, so both winding numbers are back at zero after each row of each polygon.
    hole_winding = np.cumsum(direction * in_hole[edge[order]])
    outline_winding = np.cumsum(direction) - hole_winding
    inside = (outline_winding != 0) & (hole_winding == 0)
    changes = np.diff(inside.astype(np.int32), prepend=np.int32(0))
    return _paint(row[order], column[order], changes, grid)


def clip_segments(segments: Array, size: tuple[int, int]) -> Array:
    """The parts of (n, 2, 2) segments between the origin and `size`, by Liang and Barsky."""
    start = segments[:, 0]
    step = segments[:, 1] - start
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = np.stack([-start / step, (size - start) / step])
    enters = np.fmax.reduce(limits.min(axis=0), axis=1, initial=0.0)
    leaves = np.fmin.reduce(limits.max(axis=0), axis=1, initial=1.0)
    kept = enters < leaves
    shares = np.stack([enters[kept], leaves[kept]], axis=1)
    return start[kept, None] + shares[..., None] * step[kept, None]


def consecutive_ranges(starts: Array | int, counts: Array) -> Array:
    """The ranges from each start to start + count, end to end."""
    places = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(starts - places, counts)


def _crossings(edges: Array, grid: Grid) -> tuple[Array, Array, Array, Array]:
    """Each crossing of a row's centre line: its edge, row, next column, and direction (1 or -1)."""
    rows, columns = grid.shape
    # Most edges of a city's outline cross no row, so only their x is looked at.
    next_rows = np.ceil((edges[..., 0] - grid.x[0]) / grid.cell - 0.5)  # (n, 2): after each end
    next_rows = np.clip(next_rows, 0, rows).astype(np.intp)
    spans = next_rows[:, 1] - next_rows[:, 0]
    counts = np.abs(spans)
    edge = np.repeat(np.arange(len(counts)), counts)  # (crossings,)
    row = consecutive_ranges(np.minimum(*next_rows.T), counts)

    ends = grid.coordinates(edges.take(edge, axis=0)) - 0.5
    start = ends[:, 0]
    step = ends[:, 1] - start
    crossing = start[:, 1] + (row - start[:, 0]) * step[:, 1] / step[:, 0]
    column = np.clip(np.ceil(crossing), 0, columns).astype(np.intp)
    return edge, row, column, np.sign(spans[edge]).astype(np.int32)


def _paint(row: Array, column: Array, change: Array, grid: Grid) -> Array:
    """Cells where the changes so far along the row do not cancel."""
    rows, columns = grid.shape
    changes = np.zeros((rows, columns + 1), np.int32)
    np.add.at(changes, (row, column), change)
    return np.cumsum(changes, axis=1, dtype=np.int32)[:, :columns] != 0
