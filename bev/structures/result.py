"""A predicted map."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning, unknown
from bev.geometry.grid import Grid
from bev.io.files import write_arrays
from bev.structures.classes import ClassTable, MapClass, class_table, names_of, standard_class
from bev.structures.map_file import (
    COST,
    OWN_OUTPUT,
    UNKNOWN,
    checked_grid,
    checked_layer,
    checked_mask,
    read_fields,
    table_arrays,
)

STEREO_LAYERS = ("obstacle", "drivable", UNKNOWN)
_NOT_CLASSES = (COST, "seen", "blind", "grid")  # among the keys of a mapping of layers
_LEAST_KNOWN = 0.5  # in a stereo map, a cell was seen if a class has this probability


@dataclass(frozen=True)
class Result:
    """A map around the vehicle. `result["vehicle"]` is a layer, and `dict(result)` has them all.

    `probs` covers the whole grid, but only where `seen` holds does it rest on this frame's images.
    To go by role, take `result[entry.name]` for each entry of `table`: a stereo map's `unknown`
    has none.
    """

    classes: tuple[str, ...]
    probs: Array  # (classes, rows, columns)
    grid: Grid = field(default_factory=Grid)
    cost: Array | None = None  # (rows, columns), 0 to 1: the learned cost map
    # Higher is better, for each of `Model.templates`. It needs an ego state.
    template_scores: Array | None = None
    table: ClassTable = ()  # each class's sources and role; by default, what its name means
    # (rows, columns) bool: a working camera looked there in this frame. None if not stated.
    seen: Array | None = None
    # (rows, columns) bool: not seen, being too near a working camera to be measured.
    blind: Array | None = None
    cameras: tuple[str, ...] = ()  # the working cameras, which alone took part
    outputs: Mapping[str, Array] = field(default_factory=dict)  # of the user's own heads, by name

    def __post_init__(self) -> None:
        if not self.table:
            object.__setattr__(self, "table", class_table(_with_roles(self.classes)))
        if self.cost is None and COST in self.classes and COST not in names_of(self.table):
            object.__setattr__(self, "cost", self.probs[self.classes.index(COST)])
        seen = checked_mask("seen", self.seen, self.grid)
        blind = checked_mask("blind", self.blind, self.grid)
        if seen is None and UNKNOWN in self.classes and UNKNOWN not in names_of(self.table):
            known = np.delete(self.probs, self.classes.index(UNKNOWN), axis=0)
            seen = known.max(axis=0, initial=0) >= _LEAST_KNOWN
        if blind is not None:
            if seen is None:
                raise InputError(
                    "`blind` is a part of the space that was not seen, so it needs `seen`"
                )
            blind = blind & ~seen
        object.__setattr__(self, "seen", seen)
        object.__setattr__(self, "blind", blind)

    def __getitem__(self, name: str) -> Array:
        if name not in self.classes:
            raise KeyError(str(unknown("class", name, self.classes)))
        return Layer.of(self.probs[self.classes.index(name)], self)

    def __contains__(self, name: object) -> bool:
        return name in self.classes

    def keys(self) -> tuple[str, ...]:
        """So that `dict(result)` gives the layers by name."""
        return self.classes

    @classmethod
    def of_layers(cls, layers: "Mapping[str, Any] | Result", grid: Grid | None = None) -> "Result":
        """A result from (rows, columns) layers by name.

        Layers that came from a result, edited or not, bring its grid, roles, cost and seen space.
        Plain arrays lie on `grid`, or the default one. The keys `cost`, `seen`, `blind` and `grid`
        set those fields.
        """
        if isinstance(layers, Result):
            return layers
        sources = _sources_of(layers)
        defined: dict[str, MapClass] = {}
        source_classes: set[str] = set()
        for source in sources:
            defined |= {entry.name: entry for entry in source.table}
            source_classes.update(source.classes)
        fields = {
            name: layers[name] for name in _NOT_CLASSES if name in layers and name not in defined
        }
        classes = tuple(name for name in layers if name not in fields)

        grid = _common_grid(fields.pop("grid", grid), sources)
        probs = np.empty((len(classes), *grid.shape), np.float32)
        for index, name in enumerate(classes):
            probs[index] = checked_layer(name, layers[name], grid)

        same_shape = [source for source in sources if source.grid.shape == grid.shape]
        fields = _shared_fields(same_shape) | fields
        if fields.get("cost") is not None:
            fields["cost"] = checked_layer("cost", fields["cost"], grid)
        roleless = source_classes - set(defined)
        table = tuple(
            defined.get(name) or standard_class(name) for name in classes if name not in roleless
        )
        return cls(classes, probs, grid, table=table if sources else (), **fields)

    def save(self, path: str | Path) -> None:
        """Write FRAME.npz, in plain arrays that need no pickle."""
        arrays = {
            "classes": np.array(self.classes, str),
            "probs": self.probs,
            "grid": [*self.grid.x, *self.grid.y, self.grid.cell],
            "cost": self.cost,
            **table_arrays(self.classes, self.table),
            "seen": self.seen,
            "blind": self.blind,
            "cameras": np.array(self.cameras, str),
            **{OWN_OUTPUT + name: array for name, array in self.outputs.items()},
        }
        stated = {name: array for name, array in arrays.items() if array is not None}
        write_arrays(Path(path), stated)

    @classmethod
    def load(cls, path: str | Path, refuse_strays: bool = True) -> "Result":
        """Read FRAME.npz. Only `classes` and `probs` are required.

        Another array of the grid's shape may be an obstacle, so by default it is refused.
        """
        with concerning(path):
            return cls(**read_fields(path, refuse_strays))


class Layer(np.ndarray):
    """An array that remembers its result, as does one of its shape that is computed from it."""

    result: Result | None = None

    @classmethod
    def of(cls, values: Array, result: Result | None) -> "Layer":
        """A view of the values, without a copy."""
        layer = np.asarray(values).view(cls)
        layer.result = result
        return layer

    def __array_finalize__(self, parent: Any) -> None:
        is_same_map = isinstance(parent, Layer) and parent.shape == self.shape
        self.result = parent.result if is_same_map else None

    def __array_wrap__(
        self, array: Any, context: Any = None, return_scalar: bool = False, /
    ) -> Any:
        # A sum or a maximum is a plain number.
        return Layer.of(array, self.result) if array.ndim == 2 else np.asarray(array)[()]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        # Such as `np.where`, which would otherwise give a plain array.
        value = super().__array_function__(function, types, arguments, options)
        is_same_map = type(value) is np.ndarray and value.shape == self.shape
        return Layer.of(value, self.result) if is_same_map else value

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Layer.of, (np.asarray(self), self.result)


def _with_roles(classes: tuple[str, ...]) -> list[str]:
    is_stereo = set(classes) == set(STEREO_LAYERS)
    roleless = (COST, UNKNOWN) if is_stereo else (COST,)
    return [name for name in classes if name not in roleless]


def _sources_of(layers: Mapping[str, Any]) -> list[Result]:
    """The results that these layers came from, once each."""
    by_identity = {}
    for layer in layers.values():
        if isinstance(layer, Layer) and layer.result is not None:
            by_identity[id(layer.result)] = layer.result
    return list(by_identity.values())


def _common_grid(given: Any, sources: list[Result]) -> Grid:
    """The given grid, else that of the sources, else the default one."""
    if given is not None:
        return checked_grid(given)
    grids = {source.grid for source in sources}
    if len(grids) > 1:
        raise InputError("the layers come from maps on different grids")
    return grids.pop() if grids else Grid()


def _shared_fields(sources: list[Result]) -> dict[str, Any]:
    """What these results have in common: a cell is seen only if each of them saw it."""
    cameras: list[str] = []
    seen = []
    seen_or_blind = []
    for source in sources:
        cameras += source.cameras
        if source.seen is not None:
            seen.append(source.seen)
            blind = False if source.blind is None else source.blind
            seen_or_blind.append(source.seen | blind)
    costs = (source.cost for source in sources if source.cost is not None)
    fields: dict[str, Any] = {"cameras": tuple(dict.fromkeys(cameras)), "cost": next(costs, None)}
    if seen:
        fields["seen"] = np.all(seen, axis=0)
        fields["blind"] = np.all(seen_or_blind, axis=0) & ~fields["seen"]
    return fields
