"""The arrays of FRAME.npz, which a user may also type, and their checks."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any, get_args
from zipfile import BadZipFile

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, unknown
from bev.geometry.grid import Grid
from bev.structures.classes import ClassDefinition, ClassTable, Role, class_table

# What `np.load` raises for a file that is cut short, or is something else.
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

_TABLE_KEYS = ("roles", "categories", "map_layers")
_OPTIONAL_KEYS = ("grid", COST, *_TABLE_KEYS, "seen", "blind", "cameras")


def read_fields(path: str | Path, refuse_strays: bool = True) -> dict[str, Any]:
    """A file's arrays as the fields of a `Result`."""
    stored = _read_arrays(path, refuse_strays)
    classes = _texts(stored["classes"])
    if len(set(classes)) < len(classes):
        raise InputError("`classes` names a layer twice")
    grid = checked_grid(stored["grid"]) if np.size(stored.get("grid", ())) else Grid()
    probs = stored["probs"]
    expected = (len(classes), *grid.shape)
    if probs.shape != expected:
        raise InputError(
            f"`probs` is {probs.shape}, but the classes and the grid make {expected}; "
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
    roles = [entry.role if entry else _NO_ROLE for entry in entries]
    categories = [",".join(entry.categories) if entry else "" for entry in entries]
    map_layers = [",".join(entry.layers) if entry else "" for entry in entries]
    return {
        "roles": np.array(roles, str),
        "categories": np.array(categories, str),
        "map_layers": np.array(map_layers, str),
    }


def _read_arrays(path: str | Path, refuse_strays: bool) -> dict[str, Array]:
    strays = []
    try:
        with np.load(path) as archive:
            stored = {"classes": archive["classes"], "probs": archive["probs"].astype(np.float32)}
            for name in archive:
                if name.lower() in _OPTIONAL_KEYS:
                    stored[name.lower()] = archive[name]
                elif name.startswith(OWN_OUTPUT):
                    stored[name] = archive[name]
                elif name not in stored and _is_layer(archive, name, stored["probs"]):
                    strays.append(name)
    except FileNotFoundError:
        raise InputError("no such file") from None
    except DAMAGED_ARCHIVE:
        raise InputError(
            "not a map file: expected a whole .npz with `classes` and `probs`, "
            "in arrays of numbers or text"
        ) from None
    if strays and refuse_strays:  # a planner would drive through it
        raise InputError(
            f"`{strays[0]}` is a layer outside `probs`; put it there and its name in `classes`, or "
            f"call it `{OWN_OUTPUT}{strays[0]}` if no planner needs it"
        )
    return stored


def _is_layer(archive: Any, name: str, probs: Array) -> bool:
    with suppress(ValueError):  # a pickled note, which is never read
        return archive[name].shape[-2:] == probs.shape[-2:]
    return False


def _texts(stored: Any) -> tuple[str, ...]:
    entries = np.ravel(stored).tolist()
    return tuple(
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in entries
    )


def _stored_table(classes: tuple[str, ...], stored: Mapping[str, Array]) -> ClassTable:
    if not any(key in stored for key in _TABLE_KEYS):
        return ()
    columns = [_texts(stored.get(key, [""] * len(classes))) for key in _TABLE_KEYS]
    for key, column in zip(_TABLE_KEYS, columns, strict=True):
        if len(column) != len(classes):
            raise InputError(
                f"`{key}` has {len(column)} entries; "
                f"give one for each of the {len(classes)} classes"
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
    words = (word.strip() for word in text.split(","))
    return tuple(word for word in words if word)


def checked_grid(given: Any) -> Grid:
    """From a Grid, or its five numbers."""
    if isinstance(given, Grid):
        return given
    bounds = np.asarray(given)
    if bounds.shape != (5,) or bounds.dtype.kind not in "iuf":
        raise InputError("`grid` must be [x low, x high, y low, y high, cell]")
    x_low, x_high, y_low, y_high, cell = bounds.tolist()
    return Grid((x_low, x_high), (y_low, y_high), cell=cell)


def checked_layer(name: str, values: Any, grid: Grid) -> Array:
    """The values as a (rows, columns) array of numbers or booleans. `name` is for messages."""
    layer = np.asarray(values)
    if layer.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must be an array of numbers or booleans")
    if layer.shape != grid.shape:
        raise InputError(f"`{name}` is {layer.shape}, but the grid is {grid.shape}; give its Grid")
    return layer


def checked_mask(name: str, values: Any, grid: Grid) -> Array | None:
    """As `checked_layer`, for a layer of booleans that may be left out."""
    if values is None:
        return None
    mask = checked_layer(name, values, grid)
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError(f"`{name}` must hold only true and false, or 1 and 0")
    return mask.astype(bool, copy=False)
