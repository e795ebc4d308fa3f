"""Drawing a frame's true map under a named protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.datasets.frame import Dataset, Frame, Truth
from bev.datasets.images import read_image
from bev.errors import InputError, notice, unknown
from bev.geometry.boxes import Boxes
from bev.geometry.grid import Grid
from bev.geometry.poses import IDENTITY, invert, levelled, transform_planar
from bev.geometry.raster import fill, ring_edges

IGNORED = 255  # a label that is neither trained on nor scored
# The box categories of each class, with everything under them; other classes come from a map or a raster.
BOX_CLASSES = {"vehicle": "vehicle", "car": "vehicle.car", "pedestrian": "human.pedestrian"}
CLASSES = (*BOX_CLASSES, "drivable", "lane")


@dataclass(frozen=True)
class Protocol:
    level: bool  # the grid follows the ego's heading, but not its pitch and roll
    outlined: bool  # a box also covers the cells under its rounded outline
    ignores_hidden: bool

    def ego_from_world(self, frame: Frame) -> Array:
        return invert(levelled(frame.world_from_ego) if self.level else frame.world_from_ego)


PROTOCOLS = {
    "exact": Protocol(level=True, outlined=False, ignores_hidden=False),
    "lss": Protocol(level=False, outlined=True, ignores_hidden=False),
    "visible": Protocol(level=True, outlined=True, ignores_hidden=True),
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]


def in_class(categories: Array, name: str) -> Array:
    prefix = BOX_CLASSES.get(name, name) + "."
    return np.array([(category + ".").startswith(prefix) for category in categories.tolist()], bool)


def labelled_classes(dataset: Dataset, indices: Array, wanted: Sequence[str]) -> list[str]:
    """Those of `wanted` that occur in these frames, with a notice for the rest."""
    categories, layers = dataset.contents(indices)
    kept = [name for name in wanted if name in layers or in_class(np.array(list(categories)), name).any()]
    if not kept:
        raise InputError(f"{dataset.root}: these frames have no labels for {', '.join(wanted)}")
    if missing := [name for name in wanted if name not in kept]:
        notice(f"Leaving out {', '.join(missing)}: these frames of {dataset.root} have no such labels.")
    return kept


def draw_labels(
    frame: Frame, truth: Truth, classes: Sequence[str], grid: Grid, protocol: Protocol, grid_from_ego: Array = IDENTITY
) -> Array:
    """(classes, rows, columns) uint8: 0, 1 or IGNORED. `grid_from_ego` turns or mirrors the map."""
    grid_from_world = grid_from_ego @ protocol.ego_from_world(frame)
    boxes = None if truth.boxes is None else truth.boxes.moved(grid_from_world)
    labels = np.full((len(classes), *grid.shape), IGNORED, np.uint8)
    for layer, name in zip(labels, classes, strict=True):
        if name in truth.rasters:
            layer[:] = _read_raster(truth.rasters[name], grid, grid_from_ego)
        elif name in truth.map:
            layer[:] = truth.map[name].draw(grid, grid_from_world)
        elif boxes is not None and (name in BOX_CLASSES or name in truth.box_classes):
            layer[:] = _draw_boxes(boxes[in_class(boxes.categories, name)], grid, protocol)
    return labels


def _draw_boxes(boxes: Boxes, grid: Grid, protocol: Protocol) -> Array:
    if not protocol.outlined:
        covered = np.append(fill(ring_edges(boxes.footprints()), grid), False)
        covered[grid.cells(boxes.centres)] = True
        return covered[:-1].reshape(grid.shape)
    layer = np.zeros(grid.shape, np.uint8)
    outlines = np.round(grid.coordinates(boxes.footprints()))[..., ::-1].astype(np.int32, order="C")
    values = np.where(boxes.hidden & protocol.ignores_hidden, IGNORED, 1)
    for index in np.argsort(values == 1, kind="stable"):  # a visible box wins where the two overlap
        cv2.fillPoly(layer, [outlines[index]], int(values[index]))
    return layer


def _read_raster(path: Path, grid: Grid, grid_from_ego: Array) -> Array:
    picture = read_image(path).max(axis=2)
    if picture.shape != grid.shape:
        rows, columns = grid.shape
        raise InputError(f"{path}: a label raster has one pixel a cell, {columns} x {rows}, not {picture.shape[::-1]}")
    layer = (picture[::-1, ::-1] > (127 if picture.max() > 127 else 0)).astype(np.uint8)
    return grid.lookup(layer, transform_planar(invert(grid_from_ego), grid.centres()), IGNORED)
