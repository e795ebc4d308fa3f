"""Where the cameras let the vehicle go: the seen space, and the way into it through the blind ring."""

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


@dataclass(frozen=True)
class SeenSpace:
    """Three masks on `grid`, which is the map's, widened if need be to hold the vehicle."""

    grid: Grid
    seen: Array  # with the slivers between neighbouring cameras
    blind: Array  # may be crossed on the way into seen space
    unseen: Array  # never entered; includes the grid's rim
    ring_depth: float  # metres from the bumper straight ahead to seen space
    sight_distance: float  # metres that the vehicle can go before its bumper is at the farthest seen row

    @classmethod
    def of(cls, layers: Layers, footprint: Footprint) -> "SeenSpace | None":
        """None for a map that does not state what was seen."""
        if layers.seen is None:
            return None
        excess = _DISC_EXCESS * min(footprint.width, footprint.length) + layers.grid.cell / 2
        body = Footprint(footprint.front + excess, footprint.rear + excess, footprint.width + 2 * excess)
        grid, padding = _grid_holding(layers.grid, body)
        x = grid.x[0] + (np.arange(grid.shape[0]) + 0.5) * grid.cell
        y = grid.y[0] + (np.arange(grid.shape[1]) + 0.5) * grid.cell
        lane = np.abs(y) <= body.width / 2
        centre_line = np.abs(y) < 0.75 * grid.cell
        seen = np.pad(layers.seen, padding)
        blind = np.zeros_like(seen) if layers.blind is None else np.pad(layers.blind, padding)
        has_ring = blind.any()
        blind[np.ix_((x >= -body.rear) & (x <= body.front), lane)] = True
        if has_ring:
            seen |= _slivers(seen, blind, x, y, grid.cell, footprint)
        blind &= ~seen

        ring_rows = _ring_rows(seen, blind, x > footprint.front, centre_line)
        if ring_rows is None:
            # The ring is trusted because its ground was seen a moment ago, which takes a camera that looks ahead.
            return cls(grid, np.zeros_like(seen), blind, _with_rim(~blind), 0.0, 0.0)
        first_row = int(np.argmax(x > footprint.front))
        if has_ring:
            # A narrow view takes a little way past the ring to grow as wide as the vehicle.
            beyond = seen[first_row + ring_rows :][: math.ceil(footprint.width / grid.cell) + 1]
            narrow_rows = int(beyond[:, lane].all(axis=1).argmax())
            if beyond[:narrow_rows, centre_line].all():
                ring_rows += narrow_rows
                blind[first_row : first_row + ring_rows, lane] = True
                blind &= ~seen

        unseen = _with_rim(~(seen | blind))
        farthest = x[(seen & ~unseen).any(axis=1)].max(initial=0)
        return cls(grid, seen, blind, unseen, ring_rows * grid.cell, max(farthest - body.front, 0))


def _ring_rows(seen: Array, blind: Array, ahead: Array, centre_line: Array) -> int | None:
    """How many of the rows `ahead` are blind on the centre line; None if what follows them was not seen."""
    line = np.ix_(ahead, centre_line)
    count = int(blind[line].any(axis=1).argmin())
    return count if seen[line][count].all() else None


def _with_rim(cells: Array) -> Array:
    return np.pad(cells[1:-1, 1:-1], 1, constant_values=True)


def _grid_holding(grid: Grid, body: Footprint) -> tuple[Grid, Array]:
    """The grid with rows and columns added until the body is inside its rim, and the (2, 2) counts added."""
    bounds = np.array([grid.x, grid.y])
    outward = np.array([-1, 1])
    extents = np.array([[body.rear, body.front], [body.width / 2, body.width / 2]])
    padding = (np.ceil((extents - bounds * outward) / grid.cell) + 2).clip(0).astype(int)
    x, y = (bounds + padding * outward * grid.cell).tolist()
    return Grid(tuple(x), tuple(y), cell=grid.cell), padding


def _slivers(seen: Array, blind: Array, x: Array, y: Array, cell: float, footprint: Footprint) -> Array:
    """Narrow unseen strips that start at the ring, as far as they are close to the vehicle."""
    side = int(_SLIVER_WIDTH * footprint.width / cell) + 1
    near = np.ix_(*(np.abs(axis) < _SLIVER_RANGE * footprint.length for axis in (x, y)))
    gaps = (~(seen[near] | blind[near])).view(np.uint8)
    kernel = np.ones((side, side), np.uint8)
    wide = cv2.dilate(cv2.erode(gaps, kernel, anchor=(0, 0)), kernel, anchor=(side - 1, side - 1))
    labels = cv2.connectedComponents(gaps & ~wide)[1]
    by_the_ring = cv2.dilate(blind[near].view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    slivers = np.zeros_like(seen)
    slivers[near] = np.isin(labels, labels[by_the_ring & (labels > 0)])
    return slivers
