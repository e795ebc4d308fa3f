"""Where each frustum point lands, and the table that lets the splat sum them cell by cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid


def frustum_cells(origins: Array, rays: Array, depths: Array, grid: Grid, truncate: bool = False) -> Array:
    """The flat cell of `origin + depth * ray`, or `grid.count` outside the grid and for a NaN ray.

    origins (views, 3), rays (views, rows, columns, 3), depths (bins,) -> (views, rows, columns, bins).
    `truncate` rounds toward zero, as the original code does, which widens each first cell to two.
    """
    low = np.array([grid.x[0], grid.y[0], grid.z[0]])
    step = np.array([grid.cell, grid.cell, grid.z[1] - grid.z[0]])
    lines = np.empty((3, *rays.shape[:-1], 2), np.float32)
    lines[..., 0] = np.moveaxis(rays / step, -1, 0)
    lines[..., 1] = ((origins - low) / step).T[..., None, None]
    indices = lines.reshape(-1, 2) @ np.stack([depths, np.ones_like(depths)]).astype(np.float32)
    row, column, level = (np.trunc if truncate else np.floor)(indices, out=indices).reshape(3, -1)
    rows, columns = grid.shape
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns) & (level == 0)
    row *= columns
    row += column
    row[~inside] = grid.count
    return row.astype(np.int32).reshape(*rays.shape[:-1], len(depths))


@dataclass(frozen=True)
class SplatTable:
    """The frustum points of a batch, grouped by cell. A point's index is `pixel * bins + bin`."""

    cells: Array  # (pixels, bins): each point's cell in the batch; the number of cells for one outside
    points: Array  # (kept,): the points inside the grid, sorted by cell
    pixels: Array  # (kept,): their pixels
    offsets: Array  # (cells + 1,): cell c owns points[offsets[c] : offsets[c + 1]]

    @classmethod
    def of(cls, cells: Array, cell_count: int) -> "SplatTable":
        """From the `frustum_cells` of one frame."""
        flat = cells.ravel()
        offsets = np.zeros(cell_count + 1, np.int32)
        np.cumsum(np.bincount(flat, minlength=cell_count)[:cell_count], out=offsets[1:])
        # NumPy sorts 16-bit keys by radix, in linear time.
        keys = flat.astype(np.uint16) if cell_count < 1 << 16 else flat
        points = np.argsort(keys, kind="stable")[: offsets[-1]].astype(np.int32)
        return cls(cells.reshape(-1, cells.shape[-1]), points, points // cells.shape[-1], offsets)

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
        all_cells, all_points, all_offsets = (np.concatenate(x, dtype=np.int32) for x in (cells, points, offsets))
        return cls(all_cells, all_points, all_points // bins, all_offsets)
