"""Which cells have their centre inside a shape. OpenCV's fill also takes the outline, half a cell more."""

import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid


def ring_edges(rings: Array) -> Array:
    """(..., corners, 2) closed outlines -> (edges, 2, 2) starts and ends."""
    return np.stack([rings, np.roll(rings, -1, axis=-2)], axis=-2).reshape(-1, 2, 2)


def anticlockwise(ring: Array) -> Array:
    (x, y), (next_x, next_y) = (ring - ring[0]).T, (np.roll(ring, -1, axis=0) - ring[0]).T
    return ring if (x * next_y - next_x * y).sum() >= 0 else ring[::-1]


def strokes(segments: Array, width: float) -> Array:
    """(n, 2, 2) line segments -> (n, 4, 2) anticlockwise rectangles around them."""
    along = segments[:, 1] - segments[:, 0]
    left = along[:, ::-1] * (-1, 1) * (width / 2 / np.maximum(np.hypot(*along.T), 1e-9))[:, None]
    start, end = segments[:, 0], segments[:, 1]
    return np.stack([start - left, end - left, end + left, start + left], axis=1)


def fill(edges: Array, grid: Grid) -> Array:
    """Cells around which the edges wind: shapes all run one way and their holes the other, and may overlap."""
    rows, columns = grid.shape
    ends = grid.coordinates(edges) - 0.5
    first_rows = np.clip(np.ceil(ends[..., 0]), 0, rows).astype(np.intp)
    spans = first_rows[:, 1] - first_rows[:, 0]
    counts = np.abs(spans)
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge] + first_rows[edge].min(axis=1)
    start, step = ends[edge, 0], ends[edge, 1] - ends[edge, 0]
    crossing = start[:, 1] + (row - start[:, 0]) * step[:, 1] / step[:, 0]
    column = np.clip(np.ceil(crossing), 0, columns).astype(np.intp)
    turns = np.zeros((rows, columns + 1), np.int32)
    np.add.at(turns, (row, column), np.sign(spans[edge]).astype(np.int32))
    return np.cumsum(turns, axis=1, dtype=np.int32)[:, :columns] != 0
