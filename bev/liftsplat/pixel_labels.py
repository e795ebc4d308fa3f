"""Depth and class labels for frustum pixels, from boxes, the road and measured depth."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from bev.arrays import Array
from bev.datasets.ignored import is_labelled_in
from bev.liftsplat.frustum import frustum_cells
from bev.liftsplat.virtual_cameras import FrustumGeometry, VirtualCamera
from bev.structures.boxes import Boxes, entry_distance
from bev.structures.classes import ClassTable
from bev.structures.frame import IGNORED, LabelledView

_ONE_SURFACE = 1.4  # the farthest of its points in a frustum pixel, over the nearest
_INTO_BOX = 0.5  # metres behind a box's face at which its features are wanted
_TALLEST_OBJECT = 4.5  # metres: a double-decker bus
_LOWEST_OBJECT = 1 / 3  # of the camera's height, which gives the scale of the vehicle's world
_LEAST_DESCENT = 1e-6  # a ray that falls less steeply meets the ground out of any range
_BOX_RANGE = 1.2  # of the farthest depth: boxes beyond are left out
_PAST_THE_GROUND = 1.3  # of a ray's depth to level ground: a box may stand in a dip
_BOX_GROWTH = 1 / 4  # of a frustum pixel, so that a small, far box does not fall between two rays
_TO_PIXEL_EDGES = 0.499  # from pixel centres; just under a half, to keep the last edge inside


def pixel_labels(
    frustums: FrustumGeometry,
    boxes: Boxes | None,
    labels: Array,
    table: ClassTable,
    measured: Array | float = np.nan,
    marked: Array | None = None,
    view: LabelledView | None = None,
) -> tuple[Array, Array]:
    """What each frustum pixel shows. Its depth is a box's, else `measured`, else the road's.

    Args:
        boxes: In the grid's frame.
        labels: (classes, rows, columns): the map's.
        table: A class that is neither flat nor has categories is known by its footprint alone.
        measured: (views, rows, columns) depths, NaN where there is none.
        marked: (rows, columns) bool: cells that are ignored, with whatever stands on them.
        view: The picture that the labels cover, if they cover only one.

    Returns:
        Depths (views, rows, columns), NaN where unknown, and labels (views, rows, columns, classes)
        of 0, 1 and IGNORED.
    """
    config = frustums.virtuals[0].config
    origins, rays = frustums.rays
    slope, camera_height, _ = np.moveaxis(frustums.ray_features, -1, 0)
    is_flat = np.array([entry.is_flat for entry in table])
    has_boxes = np.array([bool(entry.categories) and boxes is not None for entry in table])
    has_footprints = ~is_flat & ~has_boxes

    # To begin with, every ray ends on the ground or in the sky.
    to_ground = camera_height / np.maximum(-slope, _LEAST_DESCENT)
    ground_cells = config.grid.cells(origins[:, None, None] + rays * to_ground[..., None])
    classes = _labels_at(labels, ground_cells)
    is_labelled = (labels != IGNORED).any(axis=(1, 2))
    classes[slope >= 0] = np.where(is_flat | is_labelled, 0, IGNORED)
    classes[..., has_boxes] = 0
    # Off the road, a ray may as well have met a wall or a hedge first.
    is_on_road = (classes[..., is_flat] == 1).any(axis=-1)
    depth = np.where(is_on_road, to_ground, np.nan)
    depth = np.where(np.isnan(measured), depth, measured)
    ray_ends = to_ground
    hit = np.zeros(to_ground.shape, bool)

    if boxes is not None:
        ranges = np.hypot(*boxes.centres[:, :2].T)
        boxes = boxes[ranges < config.model.depth[1] * _BOX_RANGE]
    if boxes is not None and len(boxes):
        to_box, nearest = _nearest_boxes(frustums, boxes)
        memberships = [entry.covers(boxes.categories) for entry in table]
        box_labels = np.stack(memberships, axis=1).astype(np.uint8)  # (boxes, classes)
        is_left_out = boxes.hidden | boxes.ignored
        if marked is not None:
            is_left_out |= config.grid.lookup(marked, boxes.centres, False)
        box_labels[is_left_out] = IGNORED
        box_labels[:, has_footprints] = IGNORED
        hit = to_box < np.maximum(to_ground * _PAST_THE_GROUND, 0)
        classes[hit] = box_labels[nearest[hit]]
        depth[hit] = np.where(is_left_out[nearest[hit]], np.nan, to_box[hit] + _INTO_BOX)
        ray_ends = np.where(hit, to_box, to_ground)

    # A footprint has no height. A ray that crosses it low shows the object; a higher one may.
    footprints = labels[has_footprints] == 1
    if footprints.any():
        may_show, shows = _rays_over(frustums, footprints, ray_ends)
        classes[may_show] = IGNORED
        classes[..., has_footprints] = np.where(shows, 1, classes[..., has_footprints])
        depth = np.where(may_show, measured, depth)

    # Where objects have no labels, a ray that meets no box may yet show one.
    in_doubt = np.zeros_like(hit)
    if marked is not None and marked.any():
        in_doubt |= _rays_over(frustums, marked[None], ray_ends)[0]
    if view is not None:
        in_doubt |= ~is_labelled_in(view, _ends_in_ego(frustums, ray_ends))
    in_doubt &= ~hit
    classes[in_doubt] = IGNORED
    depth = np.where(in_doubt, measured, depth)

    classes[np.isnan(rays[..., 0])] = IGNORED
    return depth.astype(np.float32), classes


def measured_depths(virtuals: Sequence[VirtualCamera], points: Mapping[str, Array]) -> Array:
    """(views, rows, columns): the depth of each frustum pixel's nearest surface, or NaN.

    `points` holds, by camera, (n, 3) measured points in the ego frame.
    """
    depths = np.full((len(virtuals), *virtuals[0].rays.shape[:2]), np.nan, np.float32)
    for view, virtual in enumerate(virtuals):
        if virtual.name in points:
            depths[view] = _nearest_surfaces(virtual, points[virtual.name])
    return depths


def _nearest_surfaces(virtual: VirtualCamera, points: Array) -> Array:
    """(rows, columns) depths in one view."""
    rows, columns = virtual.rays.shape[:2]
    pixels, seen = virtual.view.camera.project(points)
    column, row = ((pixels[seen] + _TO_PIXEL_EDGES) / virtual.config.model.stride).astype(int).T
    pixel_of_point = row * columns + column
    ranges = np.linalg.norm(points[seen] - virtual.source.position, axis=1)
    least_ranges = np.full(rows * columns, np.nan)
    np.fmin.at(least_ranges, pixel_of_point, ranges)

    # The nearest point alone would pull the ground half a pixel closer.
    on_surface = ranges < _ONE_SURFACE * least_ranges.take(pixel_of_point)
    sums = np.bincount(pixel_of_point[on_surface], ranges[on_surface], minlength=rows * columns)
    counts = np.bincount(pixel_of_point[on_surface], minlength=rows * columns)
    mean_ranges = np.where(counts, sums, np.nan) / np.maximum(counts, 1)
    return mean_ranges.reshape(rows, columns) / np.linalg.norm(virtual.rays, axis=2)


def _ends_in_ego(frustums: FrustumGeometry, depths: Array) -> Array:
    """(views, rows, columns, 3): each ray's point at its depth, or at the model's farthest."""
    depths = np.minimum(depths, frustums.config.model.depth[1])[..., None]
    views = zip(frustums.virtuals, depths, strict=True)
    return np.stack([virtual.source.position + virtual.rays * depth for virtual, depth in views])


def _labels_at(labels: Array, cells: Array) -> Array:
    """(..., classes). The index past the last cell stands for any place off the grid."""
    by_cell = labels.reshape(len(labels), -1)
    return np.pad(by_cell, ((0, 0), (0, 1)), constant_values=IGNORED).T[cells]


def _nearest_boxes(frustums: FrustumGeometry, boxes: Boxes) -> tuple[Array, Array]:
    """Each ray's depth to the first box that it enters, or infinity; and that box's index."""
    origins, rays = frustums.rays
    depths = np.full(rays.shape[:3], np.inf)
    nearest = np.zeros(rays.shape[:3], np.intp)
    for view, origin in enumerate(origins):
        directions = rays[view].reshape(-1, 3)
        offsets = boxes.centres - origin
        # Along the view's mean ray, a box's centre may lie half its length behind the camera.
        forward = offsets @ np.nansum(directions, axis=0)
        ahead = np.flatnonzero(forward > -0.5 * len(directions) * boxes.sizes[:, 0])
        if not len(ahead):
            continue

        focal_length = frustums.ray_features[view, 0, 0, 2]  # frustum pixels
        growth = _BOX_GROWTH * np.linalg.norm(offsets[ahead], axis=1) / focal_length
        # In each box's own frame, as (3, boxes, rays).
        box_axes = boxes.poses[ahead, :3, :3].transpose(2, 0, 1)
        local_origins = -(box_axes * offsets[ahead]).sum(axis=2, keepdims=True)
        local_directions = box_axes @ directions.T
        half_sizes = (boxes.sizes[ahead].T / 2 + growth)[..., None]
        entries = entry_distance(
            local_origins.astype(np.float32),
            local_directions.astype(np.float32),
            half_sizes.astype(np.float32),
        )
        entries[~(entries > 0)] = np.inf  # a box round the camera, or a ray that saw nothing
        depths[view].flat = entries.min(axis=0)
        nearest[view].flat = ahead[entries.argmin(axis=0)]
    return depths, nearest


def _rays_over(
    frustums: FrustumGeometry, footprints: Array, ray_ends: Array
) -> tuple[Array, Array]:
    """Which rays meet the objects that stand on (classes, rows, columns) footprints.

    Returns:
        Those that may meet any, (views, rows, columns); and those that surely meet each class's,
        (views, rows, columns, classes).
    """
    grid = frustums.virtuals[0].config.grid
    slope, camera_height, _ = np.moveaxis(frustums.ray_features[..., None], -2, 0)
    steps = np.arange(0, grid.radius, grid.cell)
    cells = frustum_cells(*frustums.rays, steps, grid)  # (views, rows, columns, steps)
    cells[steps > ray_ends[..., None] + grid.cell] = grid.count
    heights = camera_height + slope * steps

    def crosses(layer: Array, below: Array | float) -> Array:
        is_over = np.append(layer, False).take(cells)
        return (is_over & (heights < below)).any(axis=-1)

    # Grown by a cell, since an object reaches beyond the cells whose centres it covers.
    grown = cv2.dilate(footprints.any(axis=0).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    shows = [crosses(layer, _LOWEST_OBJECT * camera_height) for layer in footprints]
    return crosses(grown, _TALLEST_OBJECT), np.stack(shows, axis=-1)
