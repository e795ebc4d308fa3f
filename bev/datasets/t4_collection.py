"""Many T4 datasets, each a scene with tables of its own, as one set of tables."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.nuscenes_tables import Tables, read_tables

_FILE_COLUMNS = ("image_files", "lidar_files", "lidar_info_files")
_START_COLUMNS = ("image_starts", "box_starts")
# Columns of row numbers, and the column that each points into.
_POINTERS = {
    "description_rows": "descriptions",
    "lidar_calibrations": "channels",
    "image_calibrations": "channels",
    "box_categories": "category_names",
}


def read_collection(root: Path, folders: Mapping[str, Path]) -> Tables:
    """`folders` holds the tables by dataset ID.

    Scenes take their IDs as names, and files are named from `root`.
    """
    parts = [_within(root, name, folder) for name, folder in folders.items()]
    columns = {field.name: _joined(parts, field.name) for field in fields(Tables)}
    names, category_rows = np.unique(columns["category_names"], return_inverse=True)
    columns["category_names"] = names
    columns["box_categories"] = category_rows[columns["box_categories"]]
    # A token is unique only in its own dataset, and a frame's outputs are named after it.
    tokens = columns["tokens"]
    _, token_rows, counts = np.unique(tokens, return_inverse=True, return_counts=True)
    if counts.max() > 1:
        qualified = np.char.add(np.char.add(columns["scenes"], "-"), tokens)
        columns["tokens"] = np.where(counts[token_rows] > 1, qualified, tokens)
    return Tables(**columns)


def _within(root: Path, name: str, folder: Path) -> Tables:
    tables = read_tables(folder)
    prefix = os.fsencode(folder.parent.relative_to(root).as_posix() + "/")
    files = {}
    for column in _FILE_COLUMNS:
        names = getattr(tables, column).tolist()
        files[column] = np.array([prefix + file if file else file for file in names])
    if len(np.unique(tables.scenes)) == 1:
        scenes = np.full(len(tables.scenes), name)
    else:
        scenes = np.char.add(f"{name}-", tables.scenes)
    return replace(tables, scenes=scenes, **files)


def _joined(parts: list[Tables], column: str) -> Array:
    pieces = [getattr(part, column) for part in parts]
    if column in _START_COLUMNS:
        return np.concatenate([[0], *map(np.diff, pieces)]).cumsum()
    if column in _POINTERS:
        lengths = [len(getattr(part, _POINTERS[column])) for part in parts]
        firsts = np.cumsum(lengths) - lengths
        pieces = [piece + first for piece, first in zip(pieces, firsts, strict=True)]
    return np.concatenate(pieces)
