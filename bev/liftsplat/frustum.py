"""Where each frustum point lands, and the table that lets the splat sum them cell by cell.

A frustum has one point for each pixel of a view's feature map and each depth bin (section 3.1 of
the paper). This is NumPy, so that a board needs no PyTorch; `reference.py` has the plain twin.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from bev.arrays import Array
from bev.geometry.grid import Grid

_FAR_OUTSIDE = -1e4  # in cells: as a ray's origin and slope, it misses the grid at any depth


def frustum_cells(
    origins: Array,
    rays: Array,
    depths: Array,
    grid: Grid,
    truncate: bool = False,
    levels: int = 1,
    dtype: DTypeLike = np.float32,
) -> Array:
    """The flat index of the cell under each frustum point, p = origin + depth * ray.

    Args:
        origins: (views, 3) metres, in the grid's frame.
        rays: (views, rows, columns, 3), each one metre deep; NaN where the camera saw nothing.
        depths: (bins,) metres.
        truncate: round toward zero, as the original code does. Each first cell is then two wide.
        levels: equal slices of a pillar. Cells are numbered in (rows, columns, levels).
        dtype: the precision of the geometry.

    Returns:
        (views, rows, columns, bins) int32; the number of cells outside the grid or for a NaN ray.
    """
    corner = np.array([grid.x[0], grid.y[0], grid.z[0]])
    cell_size = np.array([grid.cell, grid.cell, (grid.z[1] - grid.z[0]) / levels])

    # Along each axis of the grid, index = slope * depth + intercept: one matrix product for all.
    lines = np.empty((3, *rays.shape[:-1], 2), dtype)  # (3, views, rows, columns, 2)
    lines[..., 0] = np.moveaxis(rays / cell_size, -1, 0)
    lines[..., 1] = ((origins - corner) / cell_size).T[..., None, None]
    lines[~np.isfinite(lines)] = _FAR_OUTSIDE
    depths_and_ones = np.stack([depths, np.ones_like(depths)]).astype(dtype)  # (2, bins)
    indices = lines.reshape(-1, 2) @ depths_and_ones  # (3 * pixels, bins)
    if not truncate:
        np.floor(indices, out=indices)

    # Read as unsigned, a negative index is a huge one, so one comparison checks both bounds.
    row, column, level = indices.astype(np.int32).view(np.uint32).reshape(3, -1)
    grid_rows, grid_columns = grid.shape
    outside = (row >= grid_rows) | (column >= grid_columns) | (level >= levels)
    cells = row * np.uint32(grid_columns) + column
    if levels > 1:
        cells = cells * np.uint32(levels) + level
    cells[outside] = grid.count * levels
    return cells.view(np.int32).reshape(*rays.shape[:-1], len(depths))


@dataclass(frozen=True)
class SplatTable:
    """The frustum points of a batch, grouped by cell. A point's index is `pixel * bins + bin`."""

    cells: Array  # (pixels, bins): each point's cell in the batch; the number of cells if outside
    points: Array  # (kept,): the points inside the grid, sorted by cell
    pixels: Array  # (kept,): their pixels
    offsets: Array  # (cells + 1,): cell c owns points[offsets[c] : offsets[c + 1]]

    @classmethod
    def of(cls, cells: Array, cell_count: int) -> "SplatTable":
        """From the (..., bins) `frustum_cells` of one frame."""
        # Only PyTorch's splat needs this table, and a board has no SciPy.
        from scipy.sparse import csr_array

        bins = cells.shape[-1]
        cells = cells.reshape(-1, bins)  # (pixels, bins)
        points = np.arange(cells.size, dtype=np.int32)
        pixel_starts = np.arange(0, cells.size + 1, bins, dtype=np.int32)

        # Transposing a sparse matrix of pixels by cells is a counting sort.
        shape = (len(cells), cell_count + 1)  # the last column takes the points outside
        by_cell = csr_array((points, cells.ravel(), pixel_starts), shape=shape).tocsc()
        kept = by_cell.indptr[cell_count]
        return cls(cells, by_cell.data[:kept], by_cell.indices[:kept], by_cell.indptr[:-1])

    @classmethod
    def join(cls, tables: Sequence["SplatTable"]) -> "SplatTable":
        """One table for a batch of frames, which may have different numbers of views."""
        cells_per_frame = len(tables[0].offsets) - 1
        bins = tables[0].cells.shape[1]
        cells = []
        points = []
        offsets = [np.zeros(1, np.int32)]
        points_before = 0
        kept_before = 0
        for frame, table in enumerate(tables):
            batch_cells = table.cells + np.int32(frame * cells_per_frame)
            batch_cells[table.cells == cells_per_frame] = len(tables) * cells_per_frame
            cells.append(batch_cells)
            points.append(table.points + points_before)
            offsets.append(table.offsets[1:] + kept_before)
            points_before += table.cells.size
            kept_before += len(table.points)

        all_points = np.concatenate(points, dtype=np.int32)
        return cls(
            cells=np.concatenate(cells, dtype=np.int32),
            points=all_points,
            pixels=all_points // bins,
            offsets=np.concatenate(offsets, dtype=np.int32),
        )
