"""Which cells have their centre inside a shape. OpenCV's fill also takes the outline, half a cell more."""

import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid


def ring_edges(rings: Array) -> Array:
    """(..., corners, 2) closed outlines -> (edges, 2, 2) starts and ends."""
    return np.stack([rings, np.roll(rings, -1, axis=-2)], axis=-2).reshape(-1, 2, 2)


def anticlockwise(ring: Array) -> Array:
    x, y = (ring - ring[0]).T
    next_x, next_y = (np.roll(ring, -1, axis=0) - ring[0]).T
    return ring if (x * next_y - next_x * y).sum() >= 0 else ring[::-1]


def strokes(segments: Array, width: float) -> Array:
    """(n, 2, 2) line segments -> (n, 4, 2) anticlockwise rectangles around them."""
    along = segments[:, 1] - segments[:, 0]
    left = along[:, ::-1] * (-1, 1) * (width / 2 / np.maximum(np.hypot(*along.T), 1e-9))[:, None]
    start = segments[:, 0]
    end = segments[:, 1]
    return np.stack([start - left, end - left, end + left, start + left], axis=1)


def fill(edges: Array, grid: Grid) -> Array:
    """Cells around which the edges wind: shapes all run one way and their holes the other, and may overlap."""
    _, row, column, direction = _crossings(edges, grid)
    return _paint(row, column, direction, grid)


def fill_polygons(edges: Array, polygons: Array, in_hole: Array, grid: Grid) -> Array:
    """Cells inside any polygon's outline and outside that polygon's own holes. Outlines may cross themselves.

    Each of the (n, 2, 2) edges has its polygon's number and whether it bounds a hole. Holes all run one way.
    """
    edge, row, column, direction = _crossings(edges, grid)
    rows, columns = grid.shape
    order = np.argsort((polygons[edge] * rows + row) * (columns + 1) + column, kind="stable")
    direction = direction[order]
    # Rings are closed, so both winding numbers are back at zero after each row of each polygon.
    hole_winding = np.cumsum(direction * in_hole[edge[order]])
    outline_winding = np.cumsum(direction) - hole_winding
    inside = (outline_winding != 0) & (hole_winding == 0)
    return _paint(
        row[order], column[order], np.diff(inside.astype(np.int32), prepend=np.int32(0)), grid
    )


def clip_segments(segments: Array, size: tuple[int, int]) -> Array:
    """The parts of (n, 2, 2) segments that lie in the rectangle from the origin to `size` (Liang and Barsky)."""
    start = segments[:, 0]
    step = segments[:, 1] - start
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = np.stack([-start / step, (size - start) / step])
    enters = np.fmax.reduce(limits.min(axis=0), axis=1, initial=0.0)
    leaves = np.fmin.reduce(limits.max(axis=0), axis=1, initial=1.0)
    kept = enters < leaves
    shares = np.stack([enters[kept], leaves[kept]], axis=1)
    return start[kept, None] + shares[..., None] * step[kept, None]


def _crossings(edges: Array, grid: Grid) -> tuple[Array, Array, Array, Array]:
    """Where edges cross the rows' centre lines: the edge, the row, the next column, and the direction, 1 or -1."""
    rows, columns = grid.shape
    # Most edges of a city's outline cross no row, so only their x is looked at.
    first_rows = np.clip(np.ceil((edges[..., 0] - grid.x[0]) / grid.cell - 0.5), 0, rows).astype(
        np.intp
    )
    spans = first_rows[:, 1] - first_rows[:, 0]
    counts = np.abs(spans)
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(edge)) + (np.minimum(*first_rows.T) - (np.cumsum(counts) - counts))[edge]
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
