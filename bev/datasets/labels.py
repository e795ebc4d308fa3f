"""Drawing a frame's true map under a named protocol."""

from dataclasses import dataclass

import cv2
import numpy as np
from msgspec.structs import replace

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.ignored import cells_in_view, is_ignore_raster, marked_cells
from bev.datasets.rasters import read_raster
from bev.errors import InputError, concerning, notice, unknown
from bev.geometry.grid import Grid
from bev.geometry.poses import IDENTITY, invert, levelled, planar_pose
from bev.geometry.raster import fill, ring_edges
from bev.geometry.road_map import Lines, MapLayer
from bev.structures.boxes import Boxes
from bev.structures.classes import ClassTable
from bev.structures.frame import IGNORED, Annotations, Frame


@dataclass(frozen=True)
class Protocol:
    """The rules by which boxes and map shapes become cells.

    Attributes:
        level: The grid follows the ego's heading, but not its pitch and roll.
        outlined: A box also covers the cells under its rounded outline, as in the paper's code,
            and map lines are drawn as the devkit draws them.
        ignores_hidden: A box that is under 40 % visible is neither trained on nor scored.
    """

    level: bool
    outlined: bool
    ignores_hidden: bool

    def ego_from_world(self, frame: Frame) -> Array:
        """(4, 4): into the frame that the grid lies in."""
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


def with_sources_in(dataset: Dataset, indices: Array, table: ClassTable) -> ClassTable:
    """The table without the categories and map layers that these frames lack.

    What is absent from all of them is unlabelled, not empty.
    """
    categories = dataset.categories(indices)
    layers = dataset.map_layers(indices) if any(entry.layers for entry in table) else set()
    entries = []
    for entry in table:
        own_categories = entry.categories if entry.covers(categories).any() else ()
        own_layers = tuple(name for name in entry.layers if name in layers)
        entries.append(replace(entry, categories=own_categories, layers=own_layers))
    return tuple(entries)


def labelled_classes(dataset: Dataset, indices: Array, wanted: ClassTable) -> ClassTable:
    """Those of `wanted` that these frames label, as `with_sources_in` gives them."""
    rasters = {name for name in dataset.rasters(indices) if not is_ignore_raster(name)}
    wanted = tuple(entry for entry in wanted if not is_ignore_raster(entry.name)) or wanted
    table = with_sources_in(dataset, indices, wanted)
    kept = tuple(
        entry for entry in table if entry.categories or entry.layers or entry.name in rasters
    )
    missing = ", ".join(entry.name for entry in table if entry not in kept)
    if not kept:
        present = sorted(dataset.categories(indices) | rasters | dataset.map_layers(indices))
        raise InputError(
            f"{dataset.root}: these frames have no labels for {missing}; "
            f"they have {', '.join(present) or 'none'}"
        )
    if missing:
        notice(f"Leaving out {missing}: these frames of {dataset.root} have no such labels.")
    return kept


def draw_labels(
    frame: Frame,
    annotations: Annotations,
    table: ClassTable,
    grid: Grid,
    protocol: Protocol,
    grid_from_ego: Array = IDENTITY,
) -> Array:
    """(classes, rows, columns) uint8: 0, 1 or IGNORED.

    A class is its raster, if the frame has one, and else its boxes and its map layers together.
    With none of these it is IGNORED throughout. `grid_from_ego` turns or mirrors the map.

    Every class is IGNORED on the `ignore` raster and outside the labelled view. It is so too under
    an ignored box and behind an ignored region of the view, except on its own boxes that count.
    """
    grid_from_world = grid_from_ego @ protocol.ego_from_world(frame)
    boxes = None
    in_doubt = np.zeros(grid.shape, bool)
    if annotations.boxes is not None:
        boxes = annotations.boxes.moved(grid_from_world)
        if boxes.ignored.any():
            in_doubt = _draw_boxes(boxes[boxes.ignored], grid, protocol) > 0
            boxes = boxes[~boxes.ignored]
    with concerning(f"frame {frame.name}"):
        left_out = marked_cells(annotations, grid, grid_from_ego)
    if annotations.view is not None:
        ego_from_grid = invert(grid_from_world @ frame.world_from_ego)
        in_view, in_regions = cells_in_view(annotations.view, grid, ego_from_grid)
        left_out |= ~in_view
        in_doubt |= in_regions

    labels = np.full((len(table), *grid.shape), IGNORED, np.uint8)
    for label, entry in zip(labels, table, strict=True):
        if entry.name in annotations.rasters:
            with concerning(f"frame {frame.name}, {entry.name}"):
                label[:] = read_raster(annotations.rasters[entry.name], grid, grid_from_ego)
            label[in_doubt] = IGNORED
            continue
        layers = [annotations.map[name] for name in entry.layers if name in annotations.map]
        shapes = [_draw_layer(layer, frame, grid, protocol, grid_from_ego) for layer in layers]
        ignored = in_doubt
        if boxes is not None and entry.categories:
            label[:] = _draw_boxes(boxes[entry.covers(boxes.categories)], grid, protocol)
            ignored = in_doubt & (label == 0)
        elif shapes:
            label[:] = 0
        for covered in shapes:
            label[covered] = 1
        label[ignored] = IGNORED
    np.copyto(labels, IGNORED, where=left_out)
    return labels


def _draw_layer(
    layer: MapLayer, frame: Frame, grid: Grid, protocol: Protocol, grid_from_ego: Array
) -> Array:
    if protocol.outlined and isinstance(layer, Lines):
        # The devkit turns its patch by the heading alone.
        return layer.draw_as_devkit(grid, grid_from_ego @ invert(levelled(frame.world_from_ego)))
    # A map has no heights. It lies at the ego's, or a tilted grid would see it shifted.
    world_from_map = planar_pose(0.0, 0.0, 0.0, frame.world_from_ego[2, 3])
    return layer.draw(grid, grid_from_ego @ protocol.ego_from_world(frame) @ world_from_map)


def _draw_boxes(boxes: Boxes, grid: Grid, protocol: Protocol) -> Array:
    if protocol.outlined:
        return _draw_outlined_boxes(boxes, grid, protocol.ignores_hidden)
    covered = fill(ring_edges(boxes.footprints()), grid)
    # A box that is smaller than a cell still marks the cell of its centre.
    centres = grid.cells(boxes.centres)
    covered.flat[centres[centres < grid.count]] = True
    return covered


def _draw_outlined_boxes(boxes: Boxes, grid: Grid, ignores_hidden: bool) -> Array:
    """As the paper's code does: round the corners to cells, and fill with the outline."""
    layer = np.zeros(grid.shape, np.uint8)
    rows_and_columns = np.round(grid.coordinates(boxes.footprints()))
    outlines = rows_and_columns[..., ::-1].astype(np.int32, order="C")  # OpenCV's x and y
    is_ignored = boxes.hidden & ignores_hidden
    for outline in outlines[is_ignored]:
        cv2.fillPoly(layer, [outline], IGNORED)
    for outline in outlines[~is_ignored]:  # a visible box wins where the two overlap
        cv2.fillPoly(layer, [outline], 1)
    return layer
