"""Where each frustum point lands, and the table that lets the splat sum them cell by cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid


def frustum_cells(
    origins: Array, rays: Array, depths: Array, grid: Grid, truncate: bool = False
) -> Array:
    """The flat cell of `origin + depth * ray`, or `grid.count` outside the grid and for a NaN ray.

    origins (views, 3), rays (views, rows, columns, 3), depths (bins,) -> (views, rows, columns, bins).
    `truncate` rounds toward zero, as the original code does, which widens each first cell to two.
    """
    low = np.array([grid.x[0], grid.y[0], grid.z[0]])
    step = np.array([grid.cell, grid.cell, grid.z[1] - grid.z[0]])
    lines = np.empty((3, *rays.shape[:-1], 2), np.float32)
    lines[..., 0] = np.moveaxis(rays / step, -1, 0)
    lines[..., 1] = ((origins - low) / step).T[..., None, None]
    lines[np.isnan(lines)] = -1e4  # far outside the grid, at any depth
    indices = lines.reshape(-1, 2) @ np.stack([depths, np.ones_like(depths)]).astype(np.float32)
    if not truncate:
        np.floor(indices, out=indices)
    # Read as unsigned, a negative index is a huge one.
    row, column, level = indices.astype(np.int32).view(np.uint32).reshape(3, -1)
    rows, columns = grid.shape
    outside = (row >= rows) | (column >= columns) | (level > 0)
    cells = row * np.uint32(columns) + column
    cells[outside] = grid.count
    return cells.view(np.int32).reshape(*rays.shape[:-1], len(depths))


@dataclass(frozen=True)
class SplatTable:
    """The frustum points of a batch, grouped by cell. A point's index is `pixel * bins + bin`."""

    cells: (
        Array  # (pixels, bins): each point's cell in the batch; the number of cells for one outside
    )
    points: Array  # (kept,): the points inside the grid, sorted by cell
    pixels: Array  # (kept,): their pixels
    offsets: Array  # (cells + 1,): cell c owns points[offsets[c] : offsets[c + 1]]

    @classmethod
    def of(cls, cells: Array, cell_count: int) -> "SplatTable":
        """From the `frustum_cells` of one frame."""
        from scipy.sparse import (
            csr_array,  # only PyTorch's splat needs this table, and a board has no SciPy
        )

        # Transposing a sparse matrix of pixels by cells is a counting sort.
        by_pixel = cells.reshape(-1, cells.shape[-1])
        points, starts = (
            np.arange(0, cells.size + 1, step, dtype=np.int32) for step in (1, cells.shape[-1])
        )
        by_cell = csr_array(
            (points[:-1], cells.ravel(), starts), shape=(len(by_pixel), cell_count + 1)
        ).tocsc()
        kept = by_cell.indptr[cell_count]
        return cls(by_pixel, by_cell.data[:kept], by_cell.indices[:kept], by_cell.indptr[:-1])

    @classmethod
    def join(cls, tables: Sequence["SplatTable"]) -> "SplatTable":
        """One table for a batch of frames, which may have different numbers of views."""
        count, bins = len(tables[0].offsets) - 1, tables[0].cells.shape[1]
        cells, points, offsets = [], [], [np.zeros(1, np.int32)]
        first_point = first_kept = 0
        for index, table in enumerate(tables):
            cells.append(table.cells + np.int32(index * count))
            cells[-1][table.cells == count] = len(tables) * count
            points.append(table.points + first_point)
            offsets.append(table.offsets[1:] + first_kept)
            first_point += table.cells.size
            first_kept += len(table.points)
        all_cells, all_points, all_offsets = (
            np.concatenate(x, dtype=np.int32) for x in (cells, points, offsets)
        )
        return cls(all_cells, all_points, all_points // bins, all_offsets)
