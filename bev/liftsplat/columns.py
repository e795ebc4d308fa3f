"""The splat as gathers and one matrix product, for runtimes that have no safe scatter.

The pixels of one column of a view mostly land in the same cells. So:

1. each image column is merged into a few slots, one for each run of pixels that share a depth bin
   and a cell;
2. the slots that share a cell are added up;
3. one gather lays out the grid.

This file makes the tables, in NumPy. `column_splat.py` applies them, and `reference.column_splat`
does the same in loops.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bev.arrays import Array


class ColumnTables(NamedTuple):
    """The indices of the three gathers. In each, 0 stands for a zero, so real ones count from 1.

    Attributes:
        slot_points: (views * columns, slots, rows): the frustum point that each row gives to each
            slot of its image column.
        shared_slots: (most slots in a cell, shared cells): the slots of each cell that has several.
        cell_sources: (cells,): each cell's one slot, or the number of slots + its shared cell.
    """

    slot_points: Array
    shared_slots: Array
    cell_sources: Array

    @classmethod
    def of(cls, cells: Array, cell_count: int) -> "ColumnTables":
        """From the (views, rows, columns, bins) `frustum_cells` of one frame."""
        slot_points, slots, slot_cells = _merge_runs(cells, cell_count)
        slot_count = slot_points.shape[0] * slot_points.shape[1]
        slots_per_cell = np.bincount(slot_cells, minlength=cell_count)  # (cells,)
        shared_cells = np.flatnonzero(slots_per_cell > 1)

        cell_sources = np.zeros(cell_count, np.int32)
        cell_sources[slot_cells] = slots
        cell_sources[shared_cells] = 1 + slot_count + np.arange(len(shared_cells))

        sharing = np.flatnonzero(slots_per_cell[slot_cells] > 1)
        sharing = sharing[np.argsort(slot_cells[sharing])]
        shared_slots = _padded_groups(slots[sharing], slots_per_cell[shared_cells])
        return cls(slot_points, shared_slots, cell_sources)


def _merge_runs(cells: Array, cell_count: int) -> tuple[Array, Array, Array]:
    """`slot_points`, and the (used,) numbers and cells of the slots that hold any point."""
    views, rows, columns, bins = cells.shape
    image_columns = views * columns
    by_column = cells.transpose(0, 2, 3, 1).reshape(image_columns, bins * rows)
    inside = by_column < cell_count

    # Going down a column, a run starts where the cell changes, and at the top of each depth bin.
    starts_run = np.ones_like(inside)
    np.not_equal(by_column[:, 1:], by_column[:, :-1], out=starts_run[:, 1:])
    starts_run[:, ::rows] = True
    starts_run &= inside

    # Every column gets as many slots as the one with the most runs.
    point_slots = np.cumsum(starts_run, axis=1, dtype=np.int32)  # (image columns, bins * rows)
    slots_per_column = max(int(point_slots[:, -1].max()), 1)
    first_slots = np.arange(image_columns, dtype=np.int32) * slots_per_column
    point_slots += first_slots[:, None] - 1

    # Points outside the grid all go to one spare entry, which is quicker than leaving them out.
    entries = point_slots * rows + np.tile(np.arange(rows, dtype=np.int32), bins)
    entries[~inside] = -1
    slot_points = np.zeros(image_columns * slots_per_column * rows + 1, np.int32)
    slot_points[entries.ravel()] = _points_by_column(cells.shape)
    slot_points = slot_points[:-1].reshape(image_columns, slots_per_column, rows)

    run_starts = np.flatnonzero(starts_run)
    return slot_points, point_slots.take(run_starts) + 1, by_column.take(run_starts)


def _padded_groups(values: Array, sizes: Array) -> Array:
    """Consecutive groups of these sizes as the columns of a zero-padded matrix, 1 x 1 at least."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    group_starts = np.cumsum(sizes) - sizes
    place_in_group = np.arange(len(values)) - group_starts[group]
    padded = np.zeros((sizes.max(initial=1), max(len(sizes), 1)), np.int32)
    padded[place_in_group, group] = values
    return padded


@lru_cache(maxsize=4)
def _points_by_column(shape: tuple[int, ...]) -> Array:
    """The frustum points' numbers, from 1, in the order (views, columns, bins, rows)."""
    numbers = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    return numbers.transpose(0, 2, 3, 1).ravel()
