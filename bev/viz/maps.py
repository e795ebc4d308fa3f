"""Maps from above: forward is up, and left is left."""

import itertools
import zlib
from collections.abc import Mapping

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.structures.classes import ClassTable, Role, class_table
from bev.structures.result import Result
from bev.viz.panels import BACKGROUND, Colour, write

_ROLE_COLOURS: dict[Role, Colour] = {  # in the order of painting
    "surface": (92, 100, 116),
    "marking": (236, 222, 150),
    "obstacle": (255, 140, 50),
}
_OBSTACLE_COLOURS: dict[str, Colour] = {
    "obstacle": _ROLE_COLOURS["obstacle"],
    "vehicle": _ROLE_COLOURS["obstacle"],
    "car": (70, 170, 255),
    "pedestrian": (255, 70, 150),
}
_SPARE_COLOURS: list[Colour] = [
    (240, 70, 70),
    (190, 120, 255),
    (60, 220, 220),
    (255, 190, 190),
    (190, 230, 60),
]
_FURTHER_SHADE = 0.8  # for each further surface or marking
UNSEEN_COLOUR = (84, 52, 96)
BLIND_COLOUR = (44, 92, 100)
_VEIL = 0.8  # how much of a guess about unseen ground is hidden
_HATCH_PERIOD = 8  # pixels
_LEGEND_ROW = 17  # pixels
EGO_COLOUR = (90, 220, 120)
_EGO_OUTLINE = np.array([[-0.9, -0.925], [2.6, -0.925], [3.3, 0], [2.6, 0.925], [-0.9, 0.925]])


def class_colours(table: ClassTable) -> dict[str, Colour]:
    """In the order of painting: surfaces in grey, markings in yellow, and obstacles in strong colours on top."""
    colours: dict[str, Colour] = {}
    spare = itertools.cycle(_SPARE_COLOURS)
    for role, colour in _ROLE_COLOURS.items():
        names = [entry.name for entry in table if entry.role == role]
        if role == "obstacle":
            colours |= {name: known for name, known in _OBSTACLE_COLOURS.items() if name in names}
            colours |= {name: next(spare) for name in names if name not in colours}
            continue
        for place, name in enumerate(names):
            red, green, blue = (round(value * _FURTHER_SHADE**place) for value in colour)
            colours[name] = red, green, blue
    return colours


def colour_of(name: str) -> Colour:
    """For charts: a default class's colour in maps, and for any other name one of its own."""
    red, green, blue = (
        90 + byte % 166 for byte in zlib.crc32(name.encode()).to_bytes(4, "big")[:3]
    )
    return class_colours(class_table()).get(name, (red, green, blue))


def as_picture(layer: Array) -> Array:
    """Turn a (rows, columns, ...) grid array so that forward is up."""
    return np.ascontiguousarray(layer[::-1, ::-1])


def draw_map(
    layers: Mapping[str, Array] | Result, grid: Grid | None = None, height: int = 600
) -> Array:
    """Class probabilities in colour and unseen space hatched, with the ego vehicle, a legend and a scale.

    `layers` is a result, or anything that `Result.of_layers` takes.
    """
    result = Result.of_layers(layers, grid)
    grid = result.grid
    legend = class_colours(result.table)
    canvas = np.full((3, *grid.shape), np.array(BACKGROUND, np.float32)[:, None, None])

    def paint(colour: Colour, opacity: Array) -> None:
        canvas[:] += (np.array(colour, np.float32)[:, None, None] - canvas) * np.asarray(
            opacity, np.float32
        )

    obstacles = {entry.name for entry in result.table if entry.role == "obstacle"}
    unseen = np.zeros(grid.shape, bool) if result.seen is None else ~result.seen
    blind = np.zeros(grid.shape, bool) if result.blind is None else result.blind
    veils = {"unseen": (UNSEEN_COLOUR, unseen & ~blind), "too near to see": (BLIND_COLOUR, blind)}
    veils = {name: veil for name, veil in veils.items() if veil[1].any()}
    for name, colour in legend.items():
        if name not in obstacles:
            paint(colour, result[name])
    for colour, cells in veils.values():
        paint(colour, np.float32(_VEIL) * cells)
    for name, colour in legend.items():
        if name in obstacles:  # over the veil: they block wherever they are mapped
            paint(colour, result[name])

    picture = enlarge(cv2.merge(list(canvas.astype(np.uint8))), height)
    if veils:
        _hatch(picture, enlarge(unseen.view(np.uint8), height))
    if grid.reach > 15:
        cv2.fillPoly(
            picture, [_fixed_point(picture, grid, _EGO_OUTLINE)], EGO_COLOUR, cv2.LINE_AA, 4
        )
    for row, (name, colour) in enumerate(
        [*legend.items(), *((name, veil[0]) for name, veil in veils.items())]
    ):
        top = 9 + _LEGEND_ROW * row
        cv2.rectangle(picture, (8, top), (18, top + 10), colour, -1)
        cv2.rectangle(picture, (7, top - 1), (19, top + 11), (0, 0, 0))
        write(picture, name, (24, top + 10))
    metres = 10 ** np.floor(np.log10((grid.x[1] - grid.x[0]) / 4))
    length = round(metres / (grid.x[1] - grid.x[0]) * height)
    cv2.line(picture, (8, height - 10), (8 + length, height - 10), (230, 230, 230), 2)
    write(picture, f"{metres:g} m", (14 + length, height - 6))
    return picture


def _hatch(picture: Array, mask: Array) -> None:
    """Darken slanted lines where the uint8 mask is set, so that unseen space shows without its colour too."""
    lines = np.zeros_like(mask)
    for row in range(_HATCH_PERIOD):
        lines[row::_HATCH_PERIOD, _HATCH_PERIOD - 1 - row :: _HATCH_PERIOD] = 1
    cv2.copyTo(picture >> 1, mask & lines, picture)


def enlarge(colours: Array, height: int) -> Array:
    """A (rows, columns, ...) grid array as a picture of this height."""
    size = max(round(height * colours.shape[1] / colours.shape[0]), 1), height
    return cv2.resize(as_picture(colours), size, interpolation=cv2.INTER_LINEAR)


def draw_paths(
    picture: Array, grid: Grid, paths: Array, colour: Colour, thickness: int = 1
) -> None:
    """Draw (n, points, 2) paths in metres on a picture of the grid."""
    cv2.polylines(
        picture, list(_fixed_point(picture, grid, paths)), False, colour, thickness, cv2.LINE_AA, 4
    )


def _fixed_point(picture: Array, grid: Grid, points: Array) -> Array:
    pixels = (1 - grid.coordinates(points) / grid.shape) * picture.shape[:2] - 0.5
    return np.round(pixels[..., ::-1] * 16).astype(np.int32, order="C")
