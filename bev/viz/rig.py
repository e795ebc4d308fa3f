"""Pictures that show whether a calibration is right."""

from collections.abc import Mapping

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.geometry.camera import Camera
from bev.geometry.grid import Grid
from bev.geometry.rig import Rig
from bev.viz.maps import as_picture, colour_of, draw_paths
from bev.viz.panels import (
    BACKGROUND,
    camera_sheet,
    sheet_columns,
    side_by_side,
    stacked,
    titled,
    write,
)
from bev.viz.plans import blend, draw_on_ground, draw_pixel_paths

_SIDE = 750  # pixels, of a view from above

_SQUARE_SIDES = (0.1, 0.2, 0.5, 1, 2, 5)  # metres
_SQUARE_PER_HEIGHT = 1.2
_CAMERA_HEIGHTS = (0.05, 5)  # metres
# From the ego, in squares:
_LINES_REACH = 12
_COVERAGE_REACH = 25
_STITCHED_REACH = 10

_POINTS_PER_SQUARE = 10  # a lens bends the lines
_LINE_COLOUR = (80, 255, 160)
_LINE_OPACITY = 0.6
_HORIZON_COLOUR = (255, 60, 60)
_MASK_COLOUR = (255, 0, 255)
_MASK_OPACITY = 0.45
_COVERAGE_OPACITY = 0.4
_AXIS_LENGTH = 0.6  # of the picture's reach
_HALF_LETTER = 4  # pixels


def draw_rig(images: Mapping[str, Array], rig: Rig) -> Array:
    """The images under a ground grid and the horizon; and from above, what each camera sees."""
    cameras = {name: rig[name].resized(size_of(image)) for name, image in images.items()}
    square = _square_side(rig)
    marked = {name: _marked(images[name], camera, square) for name, camera in cameras.items()}
    sheet = camera_sheet(marked, rig, 2 * _SIDE // sheet_columns(rig))
    title = f"ground squares of {square:g} m; the horizon in red"
    if any(camera.mask for camera in rig.values()):
        title += "; masks in magenta"
    sheet = titled(sheet, title)
    coverage = _coverage(rig, _COVERAGE_REACH * square)
    stitched = _stitched(images, cameras, _STITCHED_REACH * square)
    return stacked([sheet, side_by_side([coverage, stitched])])


def _square_side(rig: Rig) -> float:
    """In metres. A car's cameras see tens of metres of ground, and a small robot's a few."""
    heights = [abs(camera.position[2]) for camera in rig.values()]
    ideal = _SQUARE_PER_HEIGHT * np.clip(np.median(heights), *_CAMERA_HEIGHTS)
    return min(_SQUARE_SIDES, key=lambda side: abs(np.log(side / ideal)))


def _marked(image: Array, camera: Camera, square: float) -> Array:
    along = np.linspace(-_LINES_REACH, _LINES_REACH, 2 * _LINES_REACH * _POINTS_PER_SQUARE + 1)
    across = np.arange(-_LINES_REACH, _LINES_REACH + 1)
    lengthwise = np.stack(np.meshgrid(along, across), axis=-1) * square  # (lines, points, 2)
    crosswise = lengthwise[..., ::-1]
    overlay = image.copy()
    draw_on_ground(overlay, camera, np.concatenate([lengthwise, crosswise]), _LINE_COLOUR)
    picture = blend(image, overlay, _LINE_OPACITY)
    if camera.mask:
        tinted = blend(image, np.full_like(image, _MASK_COLOUR), _MASK_OPACITY)
        picture[camera.mask.hidden] = tinted[camera.mask.hidden]

    headings = np.radians(np.arange(361))
    level_rays = np.column_stack([np.cos(headings), np.sin(headings), np.zeros_like(headings)])
    horizon, _ = camera.project_rays(level_rays)
    draw_pixel_paths(picture, horizon[None], _HORIZON_COLOUR)
    return picture


def _ground(reach: float) -> tuple[Grid, Array]:
    """A grid with a cell for each pixel, and the (side, side, 3) point on the ground under each."""
    grid = Grid((-reach, reach), (-reach, reach), cell=2 * reach / _SIDE)
    return grid, np.pad(as_picture(grid.centres()), ((0, 0), (0, 0), (0, 1)))


def _coverage(rig: Rig, reach: float) -> Array:
    grid, points = _ground(reach)
    picture = np.full(points.shape, BACKGROUND, np.float32)
    for name, camera in rig.items():
        _, seen = camera.project(points)
        picture[seen] += np.array(colour_of(name)) * _COVERAGE_OPACITY
    picture = picture.clip(0, 255).astype(np.uint8)

    for name, camera in rig.items():
        start = camera.position[:2]
        end = start + _AXIS_LENGTH * reach * camera.rotation[:2, 2]
        axis = np.stack([start, end]).clip(-reach, reach)
        draw_paths(picture, grid, axis[None], colour_of(name))
        row, column = (_SIDE - grid.coordinates(axis[1])).astype(int).tolist()
        write(picture, name, (column - _HALF_LETTER * len(name), row))
    return titled(picture, f"ground seen by each camera, {2 * reach:g} m across; forward is up")


def _stitched(images: Mapping[str, Array], cameras: Mapping[str, Camera], reach: float) -> Array:
    """The mean of the images, each laid on the ground by inverse perspective mapping."""
    _, points = _ground(reach)
    total = np.zeros(points.shape, np.float32)
    count = np.zeros((_SIDE, _SIDE, 1), np.float32)
    for name, camera in cameras.items():
        pixels, seen = camera.project(points)
        sampled_at = np.where(seen[..., None], pixels, 0).astype(np.float32)
        total[seen] += cv2.remap(images[name], sampled_at, None, cv2.INTER_LINEAR)[seen]
        count[seen] += 1
    picture = np.where(count > 0, total / count.clip(1), BACKGROUND).astype(np.uint8)
    title = f"images on the ground, {2 * reach:g} m across: road marks should join up"
    return titled(picture, title)
