"""Trajectories on the map and in a camera's image."""

from collections.abc import Mapping

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.grid import Grid
from bev.viz.maps import EGO_COLOUR, draw_map, draw_paths
from bev.viz.panels import Colour

_CLEAR, _BLOCKED = (120, 190, 170), (150, 80, 80)
_MOST_DRAWN = 120
_MARK = (255, 70, 70)
_MARK_SIZE = 0.015  # of the map's length


def _groups(candidates: Array, clear: Array) -> list[tuple[Array, Colour]]:
    groups = (candidates[~clear], _BLOCKED), (candidates[clear], _CLEAR)
    return [(paths[:: max(len(paths) // _MOST_DRAWN, 1)], colour) for paths, colour in groups]


def draw_plan(
    layers: Mapping[str, Array],
    grid: Grid,
    candidates: Array,
    clear: Array,
    chosen: Array,
    height: int = 600,
    blocked_at: tuple[float, float] | None = None,
) -> Array:
    """The map, some of the (n, waypoints, 2) candidates, the chosen poses, and a cross on what blocks them."""
    picture = draw_map(layers, grid, height)
    overlay = picture.copy()
    for paths, colour in _groups(candidates, clear):
        draw_paths(overlay, grid, paths, colour)
    picture = cv2.addWeighted(picture, 0.55, overlay, 0.45, 0)
    draw_paths(picture, grid, np.vstack([(0, 0), chosen[:, :2]])[None], EGO_COLOUR, 2)
    if blocked_at is not None:
        cross = (
            np.array([[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]])
            * _MARK_SIZE
            * (grid.x[1] - grid.x[0])
        )
        draw_paths(picture, grid, cross + blocked_at, _MARK, 2)
    return picture


def draw_plan_in_image(
    image: Array, camera: Camera, candidates: Array, clear: Array, chosen: Array
) -> Array:
    overlay = image.copy()
    draw_on_ground(overlay, camera, *_groups(candidates, clear)[1])
    picture = cv2.addWeighted(image, 0.65, overlay, 0.35, 0)
    draw_on_ground(picture, camera, chosen[None, :, :2], EGO_COLOUR, 3)
    return picture


def draw_on_ground(
    image: Array, camera: Camera, paths: Array, colour: Colour, thickness: int = 1
) -> None:
    """Draw (n, points, 2) paths, in metres on the ground."""
    draw_pixel_paths(
        image, camera.project(np.pad(paths, ((0, 0), (0, 0), (0, 1))))[0], colour, thickness
    )


def draw_pixel_paths(image: Array, paths: Array, colour: Colour, thickness: int = 1) -> None:
    """Draw (n, points, 2) paths in pixels, leaving out the stretches that are NaN or far outside the image."""
    segments = np.stack([paths[:, :-1], paths[:, 1:]], axis=2).reshape(-1, 2, 2)
    segments = segments[(np.abs(segments) < 3 * max(image.shape)).all(axis=(1, 2))]
    cv2.polylines(
        image,
        list(np.round(segments * 16).astype(np.int32)),
        False,
        colour,
        thickness,
        cv2.LINE_AA,
        4,
    )
