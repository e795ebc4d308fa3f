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


def white_is_ignored(paths: Sequence[Path]) -> bool:
    """Whether these rasters of one class use 255 for unlabelled. One alone may not tell: it may hold no 1."""
    levels = thread_map(
        lambda path: set(np.flatnonzero(np.bincount(_levels(path).ravel())).tolist()), paths
    )
    with_ones = [
        path
        for path, found in zip(paths, levels, strict=True)
        if 1 in found and found <= {0, 1, _WHITE}
    ]
    with_white = [path for path, found in zip(paths, levels, strict=True) if _WHITE in found]
    if set(with_ones) & set(with_white):
        return True
    if with_ones and with_white:
        raise InputError(
            f"{with_ones[0]} marks its class with 1, so the 255 in {with_white[0].name} may be the class or may be "
            "unlabelled. Mark the class in one way throughout the folder, and give an unlabelled frame no file"
        )
    return False


def read_raster(raster: Raster, grid: Grid, grid_from_ego: Array) -> Array:
    """(rows, columns) uint8: 0, 1 or IGNORED."""
    picture = _levels(raster.path)
    if picture.shape != grid.shape:
        rows, columns = grid.shape
        raise InputError(
            f"{raster.path}: a label raster has one pixel a cell, {columns} x {rows}, not {picture.shape[::-1]}"
        )
    if raster.white_is_ignored:
        labels = np.where(picture == _WHITE, IGNORED, picture > 0)
    else:
        labels = picture > (_WHITE // 2 if picture.max() > _WHITE // 2 else 0)
    layer = labels[::-1, ::-1].astype(np.uint8)
    return grid.lookup(layer, transform_planar(invert(grid_from_ego), grid.centres()), IGNORED)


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
        # Segmentation tools store the label as the index, under a palette that is only for viewing.
        is_grey = (colours == colours[..., :1]).all()
        if not is_grey and not colours[stored == 0].any():
            return stored
    return colours.max(axis=2)
