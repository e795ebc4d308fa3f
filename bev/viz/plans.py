"""Trajectories on the map and in a camera's image."""

from collections.abc import Mapping

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.grid import Grid
from bev.viz.maps import EGO_COLOUR, FRACTION_BITS, draw_map, draw_paths
from bev.viz.panels import Colour

_CLEAR_COLOUR = (120, 190, 170)
_BLOCKED_COLOUR = (150, 80, 80)
_MOST_DRAWN = 120  # candidates of each colour, roughly
_OPACITY_ON_MAP = 0.45  # of the candidates
_OPACITY_IN_IMAGE = 0.35
_CROSS = np.array([[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]])
_CROSS_COLOUR = (255, 70, 70)
_CROSS_SIZE = 0.015  # of the map's length
_FARTHEST_PIXEL = 3  # times the image's longer side


def draw_plan(
    layers: Mapping[str, Array],
    grid: Grid,
    candidates: Array,
    clear: Array,
    chosen: Array,
    height: int = 600,
    blocked_at: tuple[float, float] | None = None,
) -> Array:
    """The map, some of the candidates, and the chosen trajectory.

    Args:
        layers, grid, height: as for `draw_map`.
        candidates: (n, waypoints, 2) metres.
        clear: (n,) bool, which candidates hit nothing.
        chosen: (waypoints, 3) poses.
        blocked_at: a place in metres, which is marked with a cross.
    """
    picture = draw_map(layers, grid, height)
    overlay = picture.copy()
    draw_paths(overlay, grid, _thinned(candidates[~clear]), _BLOCKED_COLOUR)
    draw_paths(overlay, grid, _thinned(candidates[clear]), _CLEAR_COLOUR)
    picture = blend(picture, overlay, _OPACITY_ON_MAP)

    from_the_ego = np.vstack([(0, 0), chosen[:, :2]])
    draw_paths(picture, grid, from_the_ego[None], EGO_COLOUR, thickness=2)
    if blocked_at is not None:
        cross = _CROSS * _CROSS_SIZE * (grid.x[1] - grid.x[0]) + blocked_at
        draw_paths(picture, grid, cross, _CROSS_COLOUR, thickness=2)
    return picture


def draw_plan_in_image(
    image: Array, camera: Camera, candidates: Array, clear: Array, chosen: Array
) -> Array:
    """A copy of the image, with the clear candidates and the chosen poses on the ground."""
    overlay = image.copy()
    draw_on_ground(overlay, camera, _thinned(candidates[clear]), _CLEAR_COLOUR)
    picture = blend(image, overlay, _OPACITY_IN_IMAGE)
    draw_on_ground(picture, camera, chosen[None, :, :2], EGO_COLOUR, thickness=3)
    return picture


def draw_on_ground(
    image: Array, camera: Camera, paths: Array, colour: Colour, thickness: int = 1
) -> None:
    """Draw (n, points, 2) paths, in metres on the ground."""
    points = np.pad(paths, ((0, 0), (0, 0), (0, 1)))  # z = 0
    pixels, _ = camera.project(points)
    draw_pixel_paths(image, pixels, colour, thickness)


def draw_pixel_paths(image: Array, paths: Array, colour: Colour, thickness: int = 1) -> None:
    """Draw (n, points, 2) paths in pixels, but for stretches that are NaN or far outside."""
    segments = np.stack([paths[:, :-1], paths[:, 1:]], axis=2).reshape(-1, 2, 2)
    drawable = (np.abs(segments) < _FARTHEST_PIXEL * max(image.shape)).all(axis=(1, 2))
    corners = np.round(segments[drawable] * 2**FRACTION_BITS).astype(np.int32)
    cv2.polylines(image, list(corners), False, colour, thickness, cv2.LINE_AA, FRACTION_BITS)


def blend(picture: Array, overlay: Array, opacity: float) -> Array:
    return cv2.addWeighted(picture, 1 - opacity, overlay, opacity, 0)


def _thinned(paths: Array) -> Array:
    return paths[:: max(len(paths) // _MOST_DRAWN, 1)]
