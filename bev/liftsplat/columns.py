"""The splat as gathers and one matrix product, for runtimes that have no safe scatter.

The pixels of one column of a view mostly land in the same cells. So each column is first merged into a few
slots, one for each run of pixels that share a bin and a cell; the slots that share a cell are then added up;
and one gather lays out the grid. In each table, index 0 stands for a zero.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bev.arrays import Array


class ColumnTables(NamedTuple):
    slot_points: Array  # (views * columns, slots, rows): 1 + the frustum point that each row gives to each slot
    shared_slots: Array  # (depth, shared cells): 1 + each slot of the cells that have several
    cell_sources: Array  # (cells,): 0, 1 + a slot, or 1 + the number of slots + a shared cell

    @classmethod
    def of(cls, cells: Array, cell_count: int) -> "ColumnTables":
        """From the (views, rows, columns, bins) `frustum_cells` of one frame."""
        views, rows, columns, bins = cells.shape
        by_column = cells.transpose(0, 2, 3, 1).reshape(views * columns, bins * rows)
        inside = by_column < cell_count
        starts = np.ones_like(inside)
        np.not_equal(by_column[:, 1:], by_column[:, :-1], out=starts[:, 1:])
        starts[:, ::rows] = True
        starts &= inside
        slots = np.cumsum(starts, axis=1, dtype=np.int32)
        width = max(int(slots[:, -1].max()), 1)
        slots += np.arange(-1, len(slots) * width - 1, width, dtype=np.int32)[:, None]

        # Points outside the grid all go to one spare entry, which is quicker than leaving them out.
        slot_points = np.zeros(len(slots) * width * rows + 1, np.int32)
        places = slots * rows + np.tile(np.arange(rows, dtype=np.int32), bins)
        places[~inside] = -1
        slot_points[places.ravel()] = _points_by_column(cells.shape)

        firsts = np.flatnonzero(starts)
        slot_cells, used = by_column.take(firsts), slots.take(firsts) + 1
        counts = np.bincount(slot_cells, minlength=cell_count)
        cell_sources = np.zeros(cell_count, np.int32)
        cell_sources[slot_cells] = used
        shared_cells = np.flatnonzero(counts > 1)
        cell_sources[shared_cells] = 1 + len(slots) * width + np.arange(len(shared_cells))
        sharing = np.flatnonzero(counts[slot_cells] > 1)
        sharing = sharing[np.argsort(slot_cells[sharing])]
        sizes = counts[shared_cells]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        shared_slots = np.zeros((sizes.max(initial=1), max(len(sizes), 1)), np.int32)
        shared_slots[np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner], owner] = used[
            sharing
        ]
        return cls(slot_points[:-1].reshape(len(slots), width, rows), shared_slots, cell_sources)


@lru_cache(maxsize=4)
def _points_by_column(shape: tuple[int, ...]) -> Array:
    return (
        np.arange(1, np.prod(shape) + 1, dtype=np.int32)
        .reshape(shape)
        .transpose(0, 2, 3, 1)
        .ravel()
    )
