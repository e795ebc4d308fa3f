"""A predicted map, and its file."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any, get_args
from zipfile import BadZipFile

import numpy as np

from bev.arrays import Array
from bev.classes import ClassDefinition, ClassTable, Role, class_table, names_of, standard_class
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

# A stereo map's last layer is no class, but the rest of the probability. It has no role, and `seen` says the same.
UNKNOWN = "unknown"
STEREO_LAYERS = ("obstacle", "drivable", UNKNOWN)
_NO_ROLE = "none"
_NOT_CLASSES = ("cost", "seen", "blind", "grid")  # among the keys of a mapping of layers


@dataclass(frozen=True)
class Result:
    """A map around the vehicle. `result["vehicle"]` is a layer, and `dict(result)` has them all.

    `probs` covers the whole grid, but only where `seen` holds does it rest on this frame's images.
    To go by role, take `result[entry.name]` for each entry of `table`: a stereo map's `unknown` has none.
    """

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
        if not self.table:
            named = [name for name in self.classes if name != UNKNOWN or set(self.classes) != set(STEREO_LAYERS)]
            object.__setattr__(self, "table", class_table(named))
        seen = _mask("seen", self.seen, self.grid)
        blind = _mask("blind", self.blind, self.grid)
        if seen is None and UNKNOWN in self.classes and UNKNOWN not in names_of(self.table):
            known = np.delete(self.probs, self.classes.index(UNKNOWN), axis=0)
            seen = known.max(axis=0, initial=0) >= 0.5
        if blind is not None:
            if seen is None:
                raise InputError("`blind` is a part of the space that was not seen, so it needs `seen`")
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
        Plain arrays lie on `grid`, or the default one. The keys `cost`, `seen`, `blind` and `grid` set those fields.
        """
        if isinstance(layers, Result):
            return layers
        carried = (layer.result for layer in layers.values() if isinstance(layer, Layer))
        sources = list({id(source): source for source in carried if source is not None}.values())
        defined = {entry.name: entry for source in sources for entry in source.table}
        fields = {name: layers[name] for name in _NOT_CLASSES if name in layers and name not in defined}
        classes = tuple(name for name in layers if name not in fields)

        grids = {source.grid for source in sources}
        grid = fields.pop("grid", grid)
        if grid is None and len(grids) > 1:
            raise InputError("the layers come from maps on different grids")
        grid = next(iter(grids), Grid()) if grid is None else _grid(grid)
        probs = np.empty((len(classes), *grid.shape), np.float32)
        for index, name in enumerate(classes):
            probs[index] = _layer(name, layers[name], grid)

        fields = _shared_fields([source for source in sources if source.grid.shape == grid.shape]) | fields
        if fields.get("cost") is not None:
            fields["cost"] = _layer("cost", fields["cost"], grid)
        roleless = {name for source in sources for name in source.classes} - set(defined)
        table = tuple(defined.get(name) or standard_class(name) for name in classes if name not in roleless)
        return cls(classes, probs, grid, table=table if sources else (), **fields)

    def save(self, path: str | Path) -> None:
        """Write FRAME.npz, in plain arrays that need no pickle."""
        defined = {entry.name: entry for entry in self.table}
        entries = [defined.get(name) for name in self.classes]
        arrays = {
            "classes": np.array(self.classes, str),
            "probs": self.probs,
            "grid": [*self.grid.x, *self.grid.y, self.grid.cell],
            "cost": self.cost,
            "roles": np.array([entry.role if entry else _NO_ROLE for entry in entries], str),
            "categories": np.array([",".join(entry.categories) if entry else "" for entry in entries], str),
            "map_layers": np.array([",".join(entry.layers) if entry else "" for entry in entries], str),
            "seen": self.seen,
            "blind": self.blind,
            "cameras": np.array(self.cameras, str),
        }
        write_arrays(Path(path), {name: array for name, array in arrays.items() if array is not None})

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        """Read FRAME.npz. Only `classes` and `probs` are required."""
        with concerning(path):
            stored = _read_arrays(path)
            classes = _texts(stored["classes"])
            if len(set(classes)) < len(classes):
                raise InputError("`classes` names a layer twice")
            grid = _grid(stored["grid"]) if np.size(stored.get("grid", ())) else Grid()
            probs = stored["probs"]
            if probs.shape != (len(classes), *grid.shape):
                raise InputError(
                    f"`probs` is {probs.shape}, but the classes and the grid make {(len(classes), *grid.shape)}; "
                    "for another grid, store `grid` as [x low, x high, y low, y high, cell]"
                )
            return cls(
                classes,
                probs,
                grid,
                cost=_layer("cost", stored["cost"], grid) if "cost" in stored else None,
                table=_stored_table(classes, stored),
                seen=stored.get("seen"),
                blind=stored.get("blind"),
                cameras=_texts(stored.get("cameras", ())),
            )


class Layer(np.ndarray):
    """An array that remembers its result, as does one of the same shape that is computed from it."""

    result: Result | None = None

    @classmethod
    def of(cls, values: Array, result: Result | None) -> "Layer":
        layer = np.asarray(values).view(cls)
        layer.result = result
        return layer

    def __array_finalize__(self, parent: Any) -> None:
        self.result = parent.result if isinstance(parent, Layer) and parent.shape == self.shape else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        # A sum or a maximum is a plain number.
        return Layer.of(array, self.result) if array.ndim == 2 else np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Layer.of, (np.asarray(self), self.result)


def _shared_fields(sources: list[Result]) -> dict[str, Any]:
    """What the layers of these results have in common: a cell is seen only if each of them saw it."""
    fields: dict[str, Any] = {
        "cameras": tuple(dict.fromkeys(name for source in sources for name in source.cameras)),
        "cost": next((source.cost for source in sources if source.cost is not None), None),
    }
    masks = [(source.seen, source.blind) for source in sources if source.seen is not None]
    if masks:
        fields["seen"] = np.all([seen for seen, _ in masks], axis=0)
        fields["blind"] = np.all([seen if blind is None else seen | blind for seen, blind in masks], axis=0)
        fields["blind"] &= ~fields["seen"]
    return fields


def _read_arrays(path: str | Path) -> dict[str, Array]:
    fields = ("grid", "cost", "roles", "categories", "map_layers", "seen", "blind", "cameras")
    try:
        with np.load(path) as archive:
            stored = {name.lower(): archive[name] for name in archive if name.lower() in fields}
            return stored | {"classes": archive["classes"], "probs": archive["probs"].astype(np.float32)}
    except FileNotFoundError:
        raise InputError("no such file") from None
    except DAMAGED_ARCHIVE:
        raise InputError(
            "not a map file: expected a whole .npz with `classes` and `probs`, in arrays of numbers or text"
        ) from None


def _texts(stored: Any) -> tuple[str, ...]:
    entries = np.ravel(stored).tolist()
    return tuple(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in entries)


def _stored_table(classes: tuple[str, ...], stored: Mapping[str, Array]) -> ClassTable:
    keys = ("roles", "categories", "map_layers")
    if not any(key in stored for key in keys):
        return ()
    columns = [_texts(stored.get(key, [""] * len(classes))) for key in keys]
    for key, column in zip(keys, columns, strict=True):
        if len(column) != len(classes):
            raise InputError(f"`{key}` has {len(column)} entries; give one for each of the {len(classes)} classes")
    definitions = {}
    for name, typed_role, categories, layers in zip(classes, *columns, strict=True):
        role: Any = typed_role.strip().lower()
        if (name, role) == (UNKNOWN, _NO_ROLE):
            continue
        if role and role not in get_args(Role):
            raise InputError(f"`roles` of '{name}': {unknown('role', role, get_args(Role))}")
        definitions[name] = ClassDefinition(role or None, _listed(categories), _listed(layers))
    return class_table(definitions, definitions)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _grid(given: Any) -> Grid:
    if isinstance(given, Grid):
        return given
    bounds = np.asarray(given)
    if bounds.shape != (5,) or bounds.dtype.kind not in "iuf":
        raise InputError("`grid` must be [x low, x high, y low, y high, cell]")
    x_low, x_high, y_low, y_high, cell = bounds.tolist()
    return Grid((x_low, x_high), (y_low, y_high), cell=cell)


def _layer(name: str, values: Any, grid: Grid) -> Array:
    layer = np.asarray(values)
    if layer.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must be an array of numbers or booleans")
    if layer.shape != grid.shape:
        raise InputError(f"`{name}` is {layer.shape}, but the grid is {grid.shape}; give its Grid")
    return layer


def _mask(name: str, values: Any, grid: Grid) -> Array | None:
    if values is None:
        return None
    mask = _layer(name, values, grid)
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError(f"`{name}` must hold only true and false, or 1 and 0")
    return mask.astype(bool, copy=False)
