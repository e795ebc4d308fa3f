"""Label rasters: a picture of one class, with one pixel a cell."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from bev.arrays import Array
from bev.errors import InputError, concerning
from bev.geometry.grid import Grid
from bev.geometry.poses import invert, transform_planar
from bev.io.images import read_encoded
from bev.structures.frame import IGNORED, Raster
from bev.threads import thread_map

_WHITE = 255
_MID_GREY = _WHITE // 2


def white_is_ignored(paths: Sequence[Path]) -> bool:
    """Whether these rasters of one class use 255 for unlabelled.

    One alone may not tell, since it may hold no 1.
    """
    with_ones = []
    with_white = []
    for path, levels in zip(paths, thread_map(_distinct_levels, paths), strict=True):
        if 1 in levels and levels <= {0, 1, _WHITE}:
            with_ones.append(path)
        if _WHITE in levels:
            with_white.append(path)
    if set(with_ones) & set(with_white):
        return True
    if with_ones and with_white:
        raise InputError(
            f"{with_ones[0]} marks its class with 1, so the 255 in {with_white[0].name} may be "
            "the class or may be unlabelled. Mark the class in one way throughout the folder, "
            "and give an unlabelled frame no file"
        )
    return False


def read_raster(raster: Raster | Array, grid: Grid, grid_from_ego: Array) -> Array:
    """(rows, columns) uint8: 0, 1 or IGNORED. `grid_from_ego` turns or mirrors the map."""
    layer = _read_picture(raster, grid) if isinstance(raster, Raster) else raster
    if layer.shape != grid.shape:
        raise InputError(f"a label array has the grid's shape, {grid.shape}, not {layer.shape}")
    centres_in_ego = transform_planar(invert(grid_from_ego), grid.centres())
    return grid.lookup(layer.astype(np.uint8), centres_in_ego, IGNORED)


def _read_picture(raster: Raster, grid: Grid) -> Array:
    """In a picture, ahead is up and left is left; on the grid, both run the other way."""
    picture = _levels(raster.path)
    if picture.shape != grid.shape:
        rows, columns = grid.shape
        raise InputError(
            f"{raster.path}: a label raster has one pixel a cell, {columns} x {rows}, "
            f"not {picture.shape[::-1]}"
        )
    if raster.white_is_ignored:
        labels = np.where(picture == _WHITE, IGNORED, picture > 0)
    else:
        labels = picture > (_MID_GREY if picture.max() > _MID_GREY else 0)
    return labels[::-1, ::-1]


def _distinct_levels(path: Path) -> set[int]:
    counts = np.bincount(_levels(path).ravel())
    return set(np.flatnonzero(counts).tolist())


def _levels(path: Path) -> Array:
    """(height, width) uint8."""
    with concerning(path):
        image = Image.open(io.BytesIO(read_encoded(path)))
        try:
            stored = np.asarray(image)
        except (OSError, SyntaxError):
            raise InputError("the image is truncated or damaged; copy it again") from None
    if image.mode.startswith("I"):  # 16 bits
        return (stored >> 8 if stored.max() > _WHITE else stored).astype(np.uint8)
    if image.mode == "L":
        return stored
    colours = np.asarray(image.convert("RGB"))
    if image.mode == "P" and np.isin(stored, (0, 1, _WHITE)).all():
        # Segmentation tools store the label as the index, with a palette only for viewing.
        is_grey = (colours == colours[..., :1]).all()
        if not is_grey and not colours[stored == 0].any():
            return stored
    return colours.max(axis=2)
