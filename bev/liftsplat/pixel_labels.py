"""Depth and class labels for frustum pixels, from the map's boxes and road, and from measured depth."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from bev.arrays import Array
from bev.liftsplat.frustum import frustum_cells
from bev.liftsplat.virtual_cameras import FrustumGeometry, VirtualCamera
from bev.structures.boxes import Boxes, entry_distance
from bev.structures.classes import ClassTable
from bev.structures.frame import IGNORED

_ONE_SURFACE = 1.4  # the farthest of its points in a frustum pixel, over the nearest
_INTO_BOX = 0.5  # metres behind a box's face at which its features are wanted
_TALLEST_OBJECT = 4.5  # metres: a double-decker bus
_LOWEST_OBJECT = 1 / 3  # of the camera's height, which gives the scale of the vehicle's world


def pixel_labels(
    frustums: FrustumGeometry,
    boxes: Boxes | None,
    labels: Array,
    table: ClassTable,
    measured: Array | float = np.nan,
) -> tuple[Array, Array]:
    """Depth (views, rows, columns), NaN where unknown, and classes (views, rows, columns, classes).

    `boxes` and the map's `labels` are in the grid's frame. A class of `table` that is neither flat nor has categories
    is known by its footprint alone. Depth is a box's, else `measured`, else the road's.
    """
    config = frustums.virtuals[0].config
    origins, rays = frustums.rays
    slope, height, _ = np.moveaxis(frustums.ray_features, -1, 0)
    is_flat = np.array([entry.is_flat for entry in table])
    has_boxes = np.array([bool(entry.categories) and boxes is not None for entry in table])
    has_footprints = ~is_flat & ~has_boxes

    # To begin with, every ray ends on the ground or in the sky.
    to_ground = height / np.maximum(-slope, 1e-6)
    ground_cells = config.grid.cells(origins[:, None, None] + rays * to_ground[..., None])
    labels_by_cell = np.pad(
        labels.reshape(len(labels), -1), ((0, 0), (0, 1)), constant_values=IGNORED
    ).T
    classes = labels_by_cell[ground_cells]
    is_labelled = (labels != IGNORED).any(axis=(1, 2))
    classes[slope >= 0] = np.where(is_flat | is_labelled, 0, IGNORED)
    classes[..., has_boxes] = 0
    # Off the road, a ray may as well have met a wall or a hedge first.
    depth = np.where((classes[..., is_flat] == 1).any(axis=-1), to_ground, np.nan)
    depth = np.where(np.isnan(measured), depth, measured)
    ray_ends = to_ground

    if boxes is not None:
        boxes = boxes[np.hypot(*boxes.centres[:, :2].T) < config.model.depth[1] * 1.2]
    if boxes is not None and len(boxes):
        distance, nearest = _nearest_boxes(frustums, boxes)
        members = np.stack([entry.covers(boxes.categories) for entry in table], axis=1).astype(
            np.uint8
        )
        members[boxes.hidden] = IGNORED
        members[:, has_footprints] = IGNORED
        hit = distance < np.maximum(to_ground * 1.3, 0)
        classes[hit] = members[nearest[hit]]
        depth[hit] = np.where(boxes.hidden[nearest[hit]], np.nan, distance[hit] + _INTO_BOX)
        ray_ends = np.where(hit, distance, to_ground)

    # A footprint has no height. A ray that crosses it near the ground shows the object; a higher one may.
    if (labels[has_footprints] == 1).any():
        may_show, shows = _rays_over(frustums, labels[has_footprints] == 1, ray_ends)
        classes[may_show] = IGNORED
        classes[..., has_footprints] = np.where(shows, 1, classes[..., has_footprints])
        depth = np.where(may_show, measured, depth)

    classes[np.isnan(rays[..., 0])] = IGNORED
    return depth.astype(np.float32), classes


def _rays_over(
    frustums: FrustumGeometry, footprints: Array, ray_ends: Array
) -> tuple[Array, Array]:
    """Which rays may meet any of the (classes, rows, columns) footprints' objects, and which surely meet each class's.

    The results are (views, rows, columns) and (views, rows, columns, classes).
    """
    grid = frustums.virtuals[0].config.grid
    slope, camera_height, _ = np.moveaxis(frustums.ray_features[..., None], -2, 0)
    steps = np.arange(0, grid.reach, grid.cell)
    cells = frustum_cells(*frustums.rays, steps, grid)  # (views, rows, columns, steps)
    cells[steps > ray_ends[..., None] + grid.cell] = grid.count
    heights = camera_height + slope * steps

    def crosses(layer: Array, below: Array | float) -> Array:
        return (np.append(layer, False).take(cells) & (heights < below)).any(axis=-1)

    # Grown by a cell, since an object reaches beyond the cells whose centres it covers.
    grown = cv2.dilate(footprints.any(axis=0).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    shows = [crosses(layer, _LOWEST_OBJECT * camera_height) for layer in footprints]
    return crosses(grown, _TALLEST_OBJECT), np.stack(shows, axis=-1)


def measured_depths(virtuals: Sequence[VirtualCamera], points: Mapping[str, Array]) -> Array:
    """(views, rows, columns): the depth of the nearest surface in each frustum pixel; NaN where no point is."""
    depths, stride = (
        np.full((len(virtuals), *virtuals[0].rays.shape[:2]), np.nan),
        virtuals[0].config.model.stride,
    )
    for depth, virtual in zip(depths, virtuals, strict=True):
        if virtual.name in points:
            pixels, seen = virtual.view.camera.project(points[virtual.name])
            columns, rows = ((pixels[seen] + 0.499) / stride).astype(int).T
            cells, ranges = (
                rows * depth.shape[1] + columns,
                np.linalg.norm(points[virtual.name][seen] - virtual.source.position, axis=1),
            )
            np.fmin.at(depth.reshape(-1), cells, ranges)
            # The nearest point alone would pull the ground half a pixel closer.
            near = ranges < _ONE_SURFACE * depth.take(cells)
            sums, counts = (
                np.bincount(cells[near], each, depth.size) for each in (ranges[near], None)
            )
            depth.flat = (
                np.where(counts, sums, np.nan)
                / np.maximum(counts, 1)
                / np.linalg.norm(virtual.rays, axis=2).ravel()
            )
    return depths.astype(np.float32)


def _nearest_boxes(frustums: FrustumGeometry, boxes: Boxes) -> tuple[Array, Array]:
    origins, rays = frustums.rays
    distances, nearest = np.full(rays.shape[:3], np.inf), np.zeros(rays.shape[:3], np.intp)
    for view, (origin, directions) in enumerate(zip(origins, rays, strict=True)):
        offsets, flat = boxes.centres - origin, directions.reshape(-1, 3)
        ahead = np.flatnonzero(
            offsets @ np.nansum(flat, axis=0) > -0.5 * len(flat) * boxes.sizes[:, 0]
        )
        if len(ahead):
            rotations = boxes.poses[ahead, :3, :3].transpose(2, 0, 1)
            # Grown by a quarter of a frustum pixel, so that a small, far box does not fall between two rays.
            growth = np.linalg.norm(offsets[ahead], axis=1) / (
                4 * frustums.ray_features[view, 0, 0, 2]
            )
            local_origins = -(rotations * offsets[ahead]).sum(axis=2, keepdims=True)
            parts = (
                local_origins,
                rotations @ flat.T,
                (boxes.sizes[ahead].T / 2 + growth)[..., None],
            )
            entries = entry_distance(*(part.astype(np.float32) for part in parts))
            entries[~(entries > 0)] = np.inf
            distances[view].flat, nearest[view].flat = (
                entries.min(axis=0),
                ahead[entries.argmin(axis=0)],
            )
    return distances, nearest
