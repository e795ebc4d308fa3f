"""A predicted map, and its file."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from bev.arrays import Array
from bev.classes import ClassTable, class_table
from bev.errors import InputError, concerning, unknown
from bev.files import write_arrays
from bev.geometry.grid import Grid

DAMAGED_ARCHIVE = (
    KeyError,
    ValueError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Result:
    classes: tuple[str, ...]
    probs: Array  # (classes, rows, columns)
    grid: Grid = field(default_factory=Grid)
    cost: Array | None = None  # (rows, columns), 0 to 1: the learned cost map
    template_scores: Array | None = None  # higher is better, for each of `Model.templates`; needs an ego state
    table: ClassTable = ()  # each class's sources and role; by default, what its name means
    seen: Array | None = None  # (rows, columns) bool: a working camera looked there in this frame; None for not stated
    blind: Array | None = None  # (rows, columns) bool: not seen, being too near a working camera to be measured
    cameras: tuple[str, ...] = ()  # the working cameras, which alone took part

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", self.table or class_table(self.classes))

    def __getitem__(self, name: str) -> Array:
        if name not in self.classes:
            raise KeyError(str(unknown("class", name, self.classes)))
        return self.probs[self.classes.index(name)]

    def __contains__(self, name: object) -> bool:
        return name in self.classes

    def keys(self) -> tuple[str, ...]:
        """So that `dict(result)` gives the layers by name."""
        return self.classes

    def save(self, path: str | Path) -> None:
        grid = [*self.grid.x, *self.grid.y, self.grid.cell]
        cost = {} if self.cost is None else {"cost": self.cost}
        write_arrays(Path(path), {"classes": np.array(self.classes), "probs": self.probs, "grid": grid, **cost})

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        with concerning(path):
            try:
                with np.load(path) as stored:
                    classes, probs = (tuple(stored["classes"].astype(str).tolist()), stored["probs"].astype(np.float32))
                    cost, bounds = stored.get("cost"), stored.get("grid", np.zeros(0)).tolist()
            except FileNotFoundError:
                raise InputError("no such file") from None
            except DAMAGED_ARCHIVE:
                raise InputError("not a map file: expected a whole .npz with `classes` and `probs`") from None
            if len(bounds) not in (0, 5):
                raise InputError("`grid` must be [x low, x high, y low, y high, cell]")
            grid = Grid((bounds[0], bounds[1]), (bounds[2], bounds[3]), cell=bounds[4]) if bounds else Grid()
            if probs.shape != (len(classes), *grid.shape):
                raise InputError(
                    f"`probs` is {probs.shape}, but the classes and the grid make {(len(classes), *grid.shape)}; "
                    "for another grid, store `grid` as [x low, x high, y low, y high, cell]"
                )
        return cls(classes, probs, grid, cost)
