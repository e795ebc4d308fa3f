"""Maps from above: forward is up, and left is left."""

import zlib
from collections.abc import Mapping

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.viz.panels import BACKGROUND, Colour, write

# In the order of painting.
COLOURS: dict[str, Colour] = {
    "drivable": (92, 100, 116),
    "lane": (236, 222, 150),
    "vehicle": (255, 140, 50),
    "car": (70, 170, 255),
    "pedestrian": (255, 70, 150),
    "obstacle": (255, 140, 50),
}
EGO_COLOUR = (90, 220, 120)
_EGO_OUTLINE = np.array([[-0.9, -0.925], [2.6, -0.925], [3.3, 0], [2.6, 0.925], [-0.9, 0.925]])


def colour_of(name: str) -> Colour:
    red, green, blue = (90 + byte % 166 for byte in zlib.crc32(name.encode()).to_bytes(4, "big")[:3])
    return COLOURS.get(name, (red, green, blue))


def as_picture(layer: Array) -> Array:
    """Turn a (rows, columns, ...) grid array so that forward is up."""
    return np.ascontiguousarray(layer[::-1, ::-1])


def draw_map(layers: Mapping[str, Array], grid: Grid, height: int = 600) -> Array:
    """Class probabilities in colour, with the ego vehicle, a legend and a scale."""
    names = [name for name in COLOURS if name in layers] + [
        name for name in layers if name not in (*COLOURS, "unknown")
    ]
    canvas = np.full((3, *grid.shape), np.array(BACKGROUND, np.float32)[:, None, None])
    for name in names:
        canvas += (np.array(colour_of(name), np.float32)[:, None, None] - canvas) * layers[name]
    picture = enlarge(cv2.merge(list(canvas.astype(np.uint8))), height)
    if grid.reach > 15:
        cv2.fillPoly(picture, [_fixed_point(picture, grid, _EGO_OUTLINE)], EGO_COLOUR, cv2.LINE_AA, 4)
    for row, name in enumerate(names):
        cv2.rectangle(picture, (8, 9 + 17 * row), (18, 19 + 17 * row), colour_of(name), -1)
        write(picture, name, (24, 19 + 17 * row))
    metres = 10 ** np.floor(np.log10((grid.x[1] - grid.x[0]) / 4))
    length = round(metres / (grid.x[1] - grid.x[0]) * height)
    cv2.line(picture, (8, height - 10), (8 + length, height - 10), (230, 230, 230), 2)
    write(picture, f"{metres:g} m", (14 + length, height - 6))
    return picture


def enlarge(colours: Array, height: int) -> Array:
    """A (rows, columns, 3) grid array as a picture of this height."""
    size = max(round(height * colours.shape[1] / colours.shape[0]), 1), height
    return cv2.resize(as_picture(colours), size, interpolation=cv2.INTER_LINEAR)


def draw_paths(picture: Array, grid: Grid, paths: Array, colour: Colour, thickness: int = 1) -> None:
    """Draw (n, points, 2) paths in metres on a picture of the grid."""
    cv2.polylines(picture, list(_fixed_point(picture, grid, paths)), False, colour, thickness, cv2.LINE_AA, 4)


def _fixed_point(picture: Array, grid: Grid, points: Array) -> Array:
    pixels = (1 - grid.coordinates(points) / grid.shape) * picture.shape[:2] - 0.5
    return np.round(pixels[..., ::-1] * 16).astype(np.int32, order="C")
