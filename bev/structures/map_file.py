"""The arrays of FRAME.npz, which a user may also type, and their checks."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, get_args
from zipfile import BadZipFile

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, unknown
from bev.geometry.grid import Grid
from bev.structures.classes import ClassDefinition, ClassTable, Role, class_table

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

# Two layers that are no class, and have no role.
UNKNOWN = "unknown"  # a stereo map's last: the rest of the probability
COST = "cost"  # the version 1 ncnn script wrote the cost map among the classes
_NO_ROLE = "none"
OWN_OUTPUT = "outputs."  # before the name of each output of the user's own heads


def read_fields(path: str | Path) -> dict[str, Any]:
    """A file's arrays as the fields of a `Result`."""
    stored = _read_arrays(path)
    classes = _texts(stored["classes"])
    if len(set(classes)) < len(classes):
        raise InputError("`classes` names a layer twice")
    grid = checked_grid(stored["grid"]) if np.size(stored.get("grid", ())) else Grid()
    probs = stored["probs"]
    if probs.shape != (len(classes), *grid.shape):
        raise InputError(
            f"`probs` is {probs.shape}, but the classes and the grid make {(len(classes), *grid.shape)}; "
            "for another grid, store `grid` as [x low, x high, y low, y high, cell]"
        )
    return {
        "classes": classes,
        "probs": probs,
        "grid": grid,
        "cost": checked_layer(COST, stored[COST], grid) if COST in stored else None,
        "table": _stored_table(classes, stored),
        "seen": stored.get("seen"),
        "blind": stored.get("blind"),
        "cameras": _texts(stored.get("cameras", ())),
        "outputs": {
            name.removeprefix(OWN_OUTPUT): array
            for name, array in stored.items()
            if name.startswith(OWN_OUTPUT)
        },
    }


def table_arrays(classes: tuple[str, ...], table: ClassTable) -> dict[str, Array]:
    """The class table as three arrays of text, with an entry for each layer."""
    defined = {entry.name: entry for entry in table}
    entries = [defined.get(name) for name in classes]
    return {
        "roles": np.array([entry.role if entry else _NO_ROLE for entry in entries], str),
        "categories": np.array(
            [",".join(entry.categories) if entry else "" for entry in entries], str
        ),
        "map_layers": np.array([",".join(entry.layers) if entry else "" for entry in entries], str),
    }


def _read_arrays(path: str | Path) -> dict[str, Array]:
    fields = ("grid", "cost", "roles", "categories", "map_layers", "seen", "blind", "cameras")
    try:
        with np.load(path) as archive:
            stored = {name.lower(): archive[name] for name in archive if name.lower() in fields}
            stored |= {name: archive[name] for name in archive if name.startswith(OWN_OUTPUT)}
            return stored | {
                "classes": archive["classes"],
                "probs": archive["probs"].astype(np.float32),
            }
    except FileNotFoundError:
        raise InputError("no such file") from None
    except DAMAGED_ARCHIVE:
        raise InputError(
            "not a map file: expected a whole .npz with `classes` and `probs`, in arrays of numbers or text"
        ) from None


def _texts(stored: Any) -> tuple[str, ...]:
    entries = np.ravel(stored).tolist()
    return tuple(
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in entries
    )


def _stored_table(classes: tuple[str, ...], stored: Mapping[str, Array]) -> ClassTable:
    keys = ("roles", "categories", "map_layers")
    if not any(key in stored for key in keys):
        return ()
    columns = [_texts(stored.get(key, [""] * len(classes))) for key in keys]
    for key, column in zip(keys, columns, strict=True):
        if len(column) != len(classes):
            raise InputError(
                f"`{key}` has {len(column)} entries; give one for each of the {len(classes)} classes"
            )
    definitions = {}
    for name, typed_role, categories, layers in zip(classes, *columns, strict=True):
        role: Any = typed_role.strip().lower()
        if role == _NO_ROLE and name in (UNKNOWN, COST):
            continue
        if role and role not in get_args(Role):
            raise InputError(f"`roles` of '{name}': {unknown('role', role, get_args(Role))}")
        definitions[name] = ClassDefinition(role or None, _listed(categories), _listed(layers))
    return class_table(definitions, definitions)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def checked_grid(given: Any) -> Grid:
    if isinstance(given, Grid):
        return given
    bounds = np.asarray(given)
    if bounds.shape != (5,) or bounds.dtype.kind not in "iuf":
        raise InputError("`grid` must be [x low, x high, y low, y high, cell]")
    x_low, x_high, y_low, y_high, cell = bounds.tolist()
    return Grid((x_low, x_high), (y_low, y_high), cell=cell)


def checked_layer(name: str, values: Any, grid: Grid) -> Array:
    layer = np.asarray(values)
    if layer.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must be an array of numbers or booleans")
    if layer.shape != grid.shape:
        raise InputError(f"`{name}` is {layer.shape}, but the grid is {grid.shape}; give its Grid")
    return layer


def checked_mask(name: str, values: Any, grid: Grid) -> Array | None:
    if values is None:
        return None
    mask = checked_layer(name, values, grid)
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError(f"`{name}` must hold only true and false, or 1 and 0")
    return mask.astype(bool, copy=False)
