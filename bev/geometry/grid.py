"""The map's cells. Arrays are [..., row, column]; the row grows with x and the column with y."""

import math

import msgspec
import numpy as np

from bev.arrays import Array
from bev.errors import InputError

MAX_CELLS = 2048 * 2048


class Grid(msgspec.Struct, frozen=True):
    """Square cells on the ground round the ego, each the foot of a pillar. All in metres."""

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
        """Rows (along x) and columns (along y)."""
        rows = round((self.x[1] - self.x[0]) / self.cell)
        columns = round((self.y[1] - self.y[0]) / self.cell)
        return rows, columns

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def radius(self) -> float:
        """The distance from the ego origin to the farthest corner."""
        return math.hypot(max(map(abs, self.x)), max(map(abs, self.y)))

    def coordinates(self, points: Array) -> Array:
        """(..., 2) metres -> (..., 2) fractional row and column; cell (0, 0) spans 0 to 1."""
        return (points[..., :2] - (self.x[0], self.y[0])) / self.cell

    def centres(self) -> Array:
        """(rows, columns, 2) metres."""
        indices = np.moveaxis(np.indices(self.shape), 0, -1)
        corner = (self.x[0], self.y[0])
        return (indices + 0.5) * self.cell + corner

    def cells(self, points: Array) -> Array:
        """(..., 2) metres -> the flat index of each point's cell, or `count` outside the grid."""
        rows, columns = self.shape
        row = np.floor((points[..., 0] - self.x[0]) / self.cell)
        column = np.floor((points[..., 1] - self.y[0]) / self.cell)
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        return np.where(inside, row * columns + column, self.count).astype(np.int32)

    def lookup(self, layer: Array, points: Array, outside: float) -> Array:
        """The value of a (rows, columns) layer under each point; `outside` beyond the grid."""
        return np.append(layer, np.asarray(outside, layer.dtype)).take(self.cells(points))
