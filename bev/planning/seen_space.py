"""Where the cameras let the vehicle go: seen space, and the way there through the blind ring."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.planning.layers import Layers

_SLIVER_WIDTH = 1 / 3  # of the vehicle's width
_SLIVER_RANGE = 3.0  # vehicle lengths from the origin
_DISC_EXCESS = 0.15  # of the footprint's shorter side: how far its covering discs may stick out
_CENTRE_LINE = 0.75  # cells to each side of y = 0: one column or two


@dataclass(frozen=True)
class SeenSpace:
    """Three masks on `grid`, which is the map's, widened if need be to hold the vehicle."""

    grid: Grid
    seen: Array  # with the slivers between neighbouring cameras
    blind: Array  # may be crossed on the way into seen space
    unseen: Array  # never entered; includes the grid's rim
    ring_depth: float  # metres from the bumper straight ahead to seen space
    sight_distance: float  # metres from the bumper to the farthest seen row

    @classmethod
    def of(cls, layers: Layers, footprint: Footprint) -> "SeenSpace | None":
        """None for a map that does not state what was seen."""
        if layers.seen is None:
            return None
        excess = _DISC_EXCESS * min(footprint.width, footprint.length) + layers.grid.cell / 2
        body = Footprint(
            footprint.front + excess, footprint.rear + excess, footprint.width + 2 * excess
        )
        grid, padding = _grid_holding(layers.grid, body)
        x = grid.x[0] + (np.arange(grid.shape[0]) + 0.5) * grid.cell
        y = grid.y[0] + (np.arange(grid.shape[1]) + 0.5) * grid.cell
        lane = np.abs(y) <= body.width / 2
        centre_line = np.abs(y) < _CENTRE_LINE * grid.cell

        seen = np.pad(layers.seen, padding)
        blind = np.zeros_like(seen) if layers.blind is None else np.pad(layers.blind, padding)
        has_ring = blind.any()
        blind[np.ix_((x >= -body.rear) & (x <= body.front), lane)] = True
        if has_ring:
            seen |= _slivers(seen, blind, x, y, grid.cell, footprint)
        blind &= ~seen

        ring_rows = _ring_rows(seen, blind, x > footprint.front, centre_line)
        if ring_rows is None:
            # The ring is trusted because it was seen a moment ago. That takes a camera ahead.
            return cls(grid, np.zeros_like(seen), blind, _with_rim(~blind), 0.0, 0.0)
        if has_ring:
            # A narrow view takes a little way past the ring to grow as wide as the vehicle.
            first_row = int(np.argmax(x > footprint.front))
            ring_end = first_row + ring_rows
            most_rows = math.ceil(footprint.width / grid.cell) + 1
            is_wide_enough = seen[ring_end : ring_end + most_rows, lane].all(axis=1)
            ring_rows += int(is_wide_enough.argmax())
            rows = slice(first_row, first_row + ring_rows)
            blind[rows] |= lane & _outside_the_view(seen[rows], centre_line)

        unseen = _with_rim(~(seen | blind))
        farthest = x[(seen & ~unseen).any(axis=1)].max(initial=0)
        return cls(grid, seen, blind, unseen, ring_rows * grid.cell, max(farthest - body.front, 0))


def _ring_rows(seen: Array, blind: Array, ahead: Array, centre_line: Array) -> int | None:
    """How many of the rows `ahead` are blind on the centre line; None if the next is unseen."""
    line = np.ix_(ahead, centre_line)
    count = int(blind[line].any(axis=1).argmin())
    return count if seen[line][count].all() else None


def _outside_the_view(seen: Array, centre_line: Array) -> Array:
    """The cells beside the centre line with no seen cell further out; a shadow would have one."""
    to_the_right = np.logical_or.accumulate(seen, axis=1)
    to_the_left = np.logical_or.accumulate(seen[:, ::-1], axis=1)[:, ::-1]
    return ~(to_the_right & to_the_left) & ~centre_line


def _with_rim(cells: Array) -> Array:
    return np.pad(cells[1:-1, 1:-1], 1, constant_values=True)


def _grid_holding(grid: Grid, body: Footprint) -> tuple[Grid, Array]:
    """The grid, padded until the body is inside its rim, and the (2, 2) cells of padding."""
    bounds = np.array([grid.x, grid.y])
    outward = np.array([-1, 1])
    extents = np.array([[body.rear, body.front], [body.width / 2, body.width / 2]])
    padding = (np.ceil((extents - bounds * outward) / grid.cell) + 2).clip(0).astype(int)
    x, y = (bounds + padding * outward * grid.cell).tolist()
    return Grid(tuple(x), tuple(y), cell=grid.cell), padding


def _slivers(
    seen: Array, blind: Array, x: Array, y: Array, cell: float, footprint: Footprint
) -> Array:
    """Narrow unseen strips that run outward from the ring, where they are near the vehicle."""
    widest = _SLIVER_WIDTH * footprint.width
    side = int(widest / cell) + 1
    farthest = _SLIVER_RANGE * footprint.length
    near = np.ix_(np.abs(x) < farthest, np.abs(y) < farthest)
    gaps = (~(seen[near] | blind[near])).view(np.uint8)

    # A morphological opening keeps the gaps that are too wide for a sliver.
    kernel = np.ones((side, side), np.uint8)
    wide = cv2.dilate(cv2.erode(gaps, kernel, anchor=(0, 0)), kernel, anchor=(side - 1, side - 1))
    _, labels = cv2.connectedComponents(gaps & ~wide)
    by_the_ring = cv2.dilate(blind[near].view(np.uint8), np.ones((3, 3), np.uint8)) > 0

    slivers = np.zeros_like(seen)
    centres = x[near[0]] + 1j * y[near[1]]
    for label in np.unique(labels[by_the_ring & (labels > 0)]):
        strip = labels == label
        outward = centres[strip] * np.exp(-1j * np.angle(centres[strip].sum()))
        # A strip that lies across the way may be the shadow of something in the ring.
        if np.ptp(outward.imag) + cell <= max(widest, np.ptp(outward.real) + cell):
            slivers[near] |= strip
    return slivers
