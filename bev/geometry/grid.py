"""The map's cells. Arrays are [..., row, column]; the row grows with x and the column with y."""

import math

import msgspec
import numpy as np

from bev.arrays import Array
from bev.errors import InputError

MAX_CELLS = 2048 * 2048


class Grid(msgspec.Struct, frozen=True):
    x: tuple[float, float] = (-50.0, 50.0)  # metres behind and ahead
    y: tuple[float, float] = (-50.0, 50.0)  # metres to the right and to the left
    z: tuple[float, float] = (-10.0, 10.0)  # the foot and the top of a pillar
    cell: float = 0.5

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.x, *self.y, *self.z, self.cell))) or self.cell <= 0:
            raise InputError("the grid needs finite bounds and a positive cell size")
        if any(low >= high for low, high in (self.x, self.y, self.z)):
            raise InputError("each of the grid's x, y and z is [low, high]")
        counts = [(high - low) / self.cell for low, high in (self.x, self.y)]
        if counts[0] * counts[1] > MAX_CELLS:
            raise InputError(
                f"the grid has over {MAX_CELLS} cells; use larger cells or a smaller area"
            )
        if any(abs(count - round(count)) > 1e-3 or count < 0.5 for count in counts):
            raise InputError(
                f"the grid's x and y must each span a whole number of {self.cell} m cells"
            )

    @property
    def shape(self) -> tuple[int, int]:
        return round((self.x[1] - self.x[0]) / self.cell), round(
            (self.y[1] - self.y[0]) / self.cell
        )

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> float:
        """The distance from the ego origin to the farthest corner."""
        return math.hypot(max(map(abs, self.x)), max(map(abs, self.y)))

    def coordinates(self, points: Array) -> Array:
        """(..., 2) metres -> (..., 2) fractional row and column; cell (0, 0) spans 0 to 1."""
        return (points[..., :2] - (self.x[0], self.y[0])) / self.cell

    def centres(self) -> Array:
        """(rows, columns, 2) metres."""
        return (np.moveaxis(np.indices(self.shape), 0, -1) + 0.5) * self.cell + (
            self.x[0],
            self.y[0],
        )

    def cells(self, points: Array) -> Array:
        """(..., 2) metres -> the flat index of each point's cell, or `count` outside the grid."""
        rows, columns = (
            np.floor((points[..., i] - low) / self.cell)
            for i, low in enumerate((self.x[0], self.y[0]))
        )
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return np.where(inside, rows * self.shape[1] + columns, self.count).astype(np.int32)

    def lookup(self, layer: Array, points: Array, outside: float) -> Array:
        """The value of a (rows, columns) layer under each point."""
        return np.append(layer, np.asarray(outside, layer.dtype)).take(self.cells(points))
