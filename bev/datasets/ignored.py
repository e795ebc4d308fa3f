"""The cells and the points that a frame's labels say nothing of."""

import numpy as np

from bev.arrays import Array
from bev.datasets.rasters import read_raster
from bev.errors import concerning
from bev.geometry.grid import Grid
from bev.geometry.poses import transform
from bev.structures.frame import IGNORE_RASTER, Annotations, LabelledView

_OBJECT_HEIGHT = 1.5  # metres: a car
_LEAST_OVERLAP = 0.7  # the share of a car that must lie in a region, as in KITTI's benchmark


def is_ignore_raster(name: str) -> bool:
    return name.casefold() == IGNORE_RASTER


def marked_cells(annotations: Annotations, grid: Grid, grid_from_ego: Array) -> Array:
    """(rows, columns) bool: those that the `ignore` raster marks, or that a turn puts beyond it."""
    marked = np.zeros(grid.shape, bool)
    for name in filter(is_ignore_raster, annotations.rasters):
        with concerning(name):
            marked |= read_raster(annotations.rasters[name], grid, grid_from_ego) > 0
    return marked


def cells_in_view(view: LabelledView, grid: Grid, ego_from_grid: Array) -> tuple[Array, Array]:
    """Two (rows, columns) masks, of the cells on which an object would be seen, and be ignored.

    A region of the picture gives a bearing but no distance, and a slope of one degree moves the
    ground by more than a far car's height. So a region takes the cells on its bearings from where
    a car would fit its height, and any whose ground it shows.
    """
    ground = np.pad(grid.centres().reshape(-1, 2), ((0, 0), (0, 1)))
    roofs = ground + np.array([0, 0, _OBJECT_HEIGHT])
    feet, shows_foot = view.camera.project(transform(ego_from_grid, ground))
    tops, shows_top = view.camera.project(transform(ego_from_grid, roofs))
    in_view = shows_foot | shows_top
    columns, rows = feet.T
    heights = rows - tops[:, 1]
    in_regions = np.zeros(grid.count, bool)
    for left, top, right, bottom in view.ignored:
        fits = _LEAST_OVERLAP * heights <= bottom - top
        shows_ground = (rows >= top) & (rows <= bottom)
        in_regions |= (columns >= left) & (columns <= right) & (fits | shows_ground)
    return in_view.reshape(grid.shape), in_regions.reshape(grid.shape)


def is_labelled_in(view: LabelledView, points: Array) -> Array:
    """(...) bool: whether (..., 3) points of the ego frame show outside the ignored regions."""
    pixels, is_labelled = view.camera.project(points)
    for region in view.ignored:
        is_labelled &= ~((pixels >= region[:2]) & (pixels <= region[2:])).all(axis=-1)
    return is_labelled
