"""The map that a planner sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.structures.classes import Role
from bev.structures.result import Layer, Result

LETHAL_COST = 1.0
_SATURATING = 0.99
_MOST_WALLS = 0.5  # of the cells; with more, the costs are on a larger scale
_GRID_NOT_GIVEN = Grid()
_ROUNDING = 1e-3  # by which a probability may leave 0 to 1
_PROBABILITIES = ("obstacles", "drivable", "lane")
_MASKS = ("seen", "blind")


@dataclass(frozen=True)
class Layers:
    """A map by role. Each layer is optional, and (rows, columns) on `grid`.

    Layers that were taken from a result bring its grid and seen space, unless others are given.

    Attributes:
        obstacles, drivable, lane: probabilities or booleans.
        cost: on any scale; see `cost_walls`.
        seen, blind: as in a `Result`. Without `seen`, all counts as seen, beyond the grid too.
        named_obstacles: the parts of `obstacles`, to say what blocks.
    """

    obstacles: Array | None = None
    drivable: Array | None = None
    lane: Array | None = None
    cost: Array | None = None
    grid: Grid = _GRID_NOT_GIVEN
    seen: Array | None = None
    blind: Array | None = None
    named_obstacles: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.obstacles is None and self.drivable is None and self.cost is None:
            raise InputError("nothing to plan on: the map has no obstacle, surface or cost layer")
        self._adopt_grid_and_seen_space()
        for name in (*_PROBABILITIES, "cost", *_MASKS):
            layer = getattr(self, name)
            if layer is not None:
                layer = _checked(name, layer, self.grid, is_probability=name != "cost")
                object.__setattr__(self, name, layer > 0.5 if name in _MASKS else layer)

    def _adopt_grid_and_seen_space(self) -> None:
        """From the layers that came out of a result."""
        given = {name: getattr(self, name) for name in _PROBABILITIES}
        from_results = {name: layer for name, layer in given.items() if isinstance(layer, Layer)}
        if not from_results:
            return
        source = Result.of_layers(from_results, None if self.grid is _GRID_NOT_GIVEN else self.grid)
        object.__setattr__(self, "grid", source.grid)
        if self.seen is None:
            object.__setattr__(self, "seen", source.seen)
            object.__setattr__(self, "blind", source.blind)

    @property
    def cost_walls(self) -> Array | None:
        """The cells that the cost map blocks: those that cost 1 or more.

        In a map on a larger scale, most of which costs that much, only the dearest block. A
        learned cost map is a sigmoid, which rounds to 1 on free road too. So in one that rises
        gradually to 1 a wall must cost more, as long as another layer can say what blocks.
        """
        cost = self.cost
        if cost is None or cost.max() < LETHAL_COST or cost.max() == cost.min():
            return None
        walls = cost >= LETHAL_COST
        is_alone = self.obstacles is None and self.drivable is None
        if not is_alone and ((cost > _SATURATING) & ~walls).any():
            walls = cost > LETHAL_COST
        if walls.mean() > _MOST_WALLS:
            walls = cost == cost.max()
        return walls if walls.any() else None

    @classmethod
    def of(cls, source: Any) -> "Layers":
        """From a result, a mapping of names to layers, or one array of obstacles.

        Every layer counts, by its role in the class table.
        """
        if isinstance(source, Layers):
            return source
        if isinstance(source, np.ndarray):
            source = {"obstacles": source}
        result = Result.of_layers(source)
        by_role: dict[Role, dict[str, Array]] = {"obstacle": {}, "surface": {}, "marking": {}}
        for entry in result.table:
            by_role[entry.role][entry.name] = _checked(entry.name, result[entry.name], result.grid)
        return cls(
            obstacles=_union(by_role["obstacle"]),
            drivable=_union(by_role["surface"]),
            lane=_union(by_role["marking"]),
            cost=result.cost,
            grid=result.grid,
            seen=result.seen,
            blind=result.blind,
            named_obstacles=by_role["obstacle"],
        )


def _union(layers: Mapping[str, Array]) -> Array | None:
    return np.max(list(layers.values()), axis=0) if layers else None


def _checked(name: str, values: Array, grid: Grid, is_probability: bool = True) -> Array:
    layer = np.asarray(values, np.float32)
    if layer.shape != grid.shape:
        raise InputError(
            f"the {name} layer is {layer.shape}, but the grid is {grid.shape}; give its Grid"
        )
    low = float(layer.min())
    high = float(layer.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"the {name} layer holds NaN or infinity")
    if is_probability and (low < -_ROUNDING or high > 1 + _ROUNDING):
        raise InputError(
            f"the {name} layer runs from {low:g} to {high:g}; give probabilities, 0 to 1"
        )
    return layer
