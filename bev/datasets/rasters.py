"""Label rasters: a picture of one class, with one pixel a cell."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.images import read_image
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.geometry.poses import invert, transform_planar

IGNORED = 255  # a label that is neither trained on nor scored


def read_raster(path: Path, grid: Grid, grid_from_ego: Array) -> Array:
    picture = read_image(path).max(axis=2)
    if picture.shape != grid.shape:
        rows, columns = grid.shape
        raise InputError(f"{path}: a label raster has one pixel a cell, {columns} x {rows}, not {picture.shape[::-1]}")
    layer = (picture[::-1, ::-1] > (127 if picture.max() > 127 else 0)).astype(np.uint8)
    return grid.lookup(layer, transform_planar(invert(grid_from_ego), grid.centres()), IGNORED)
