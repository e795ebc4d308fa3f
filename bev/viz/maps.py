"""Maps from above: forward is up, and left is left."""

import itertools
import zlib
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.structures.classes import ClassTable, Role, class_table
from bev.structures.result import Result
from bev.viz.panels import BACKGROUND, BLACK, Colour, write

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
_DARKEST_CHANNEL = 90  # of a colour that is made from a name
UNSEEN_COLOUR = (84, 52, 96)
BLIND_COLOUR = (44, 92, 100)
EGO_COLOUR = (90, 220, 120)
_SCALE_COLOUR = (230, 230, 230)
# Green, orange and blue stay apart for most colour-blind readers.
OUTCOME_COLOURS: dict[str, Colour] = {
    "true positive": (0, 158, 115),
    "false positive": (255, 150, 40),
    "false negative": (130, 170, 255),
    "ignored": (80, 80, 86),
}

_VEIL = 0.8  # how much of a guess about unseen ground is hidden
_HATCH_PERIOD = 8  # pixels
_MARGIN = 8  # pixels
_LEGEND_ROW = 17  # pixels
_SWATCH = 10  # pixels
_EGO_OUTLINE = Footprint().outline()
_SMALL_GRID_REACH = 15  # metres; a grid this small is a robot's, and a car would hide it
FRACTION_BITS = 4  # of the fixed-point corners that OpenCV draws


def draw_map(
    layers: Mapping[str, Array] | Result, grid: Grid | None = None, height: int = 600
) -> Array:
    """Class probabilities in colour and unseen space hatched, with the ego, a legend and a scale.

    `layers` is a result, or anything that `Result.of_layers` takes. `height` is in pixels.
    """
    result = Result.of_layers(layers, grid)
    colours = class_colours(result.table)
    obstacles = [entry.name for entry in result.table if entry.role == "obstacle"]
    veils = _veils(result)

    canvas = np.full((3, *result.grid.shape), _as_planes(BACKGROUND))
    for name, colour in colours.items():
        if name not in obstacles:
            _paint(canvas, colour, result[name])
    for colour, cells in veils.values():
        _paint(canvas, colour, np.float32(_VEIL) * cells)
    for name, colour in colours.items():
        if name in obstacles:  # over the veil: they block wherever they are mapped
            _paint(canvas, colour, result[name])

    picture = enlarge(cv2.merge(list(canvas.astype(np.uint8))), height)
    if veils and result.seen is not None:
        _hatch(picture, enlarge((~result.seen).view(np.uint8), height))
    _draw_ego(picture, result.grid)
    _draw_legend(picture, [*colours.items(), *((name, veil[0]) for name, veil in veils.items())])
    _draw_scale(picture, result.grid)
    return picture


def draw_errors(masks: Sequence[Array], grid: Grid, height: int = 600) -> Array:
    """One class's error overlay, from a (rows, columns) mask for each of `OUTCOME_COLOURS`."""
    canvas = np.full((*grid.shape, 3), BACKGROUND, np.uint8)
    for cells, colour in zip(masks, OUTCOME_COLOURS.values(), strict=True):
        canvas[cells] = colour
    # Blending would make up a fifth colour; but a cell that is under a pixel must not vanish.
    interpolation = cv2.INTER_NEAREST_EXACT if height >= len(canvas) else cv2.INTER_AREA
    picture = enlarge(canvas, height, interpolation)
    _draw_ego(picture, grid, _SCALE_COLOUR)
    _draw_scale(picture, grid)
    return picture


def class_colours(table: ClassTable) -> dict[str, Colour]:
    """In the order of painting: grey surfaces, yellow markings, and obstacles in strong colours."""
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
            colours[name] = (red, green, blue)
    return colours


def colour_of(name: str) -> Colour:
    """For charts: a default class's colour in maps, and for any other name one of its own."""
    hashed = zlib.crc32(name.encode(errors="replace")).to_bytes(4, "big")[:3]
    red, green, blue = (_DARKEST_CHANNEL + byte % (256 - _DARKEST_CHANNEL) for byte in hashed)
    return class_colours(class_table()).get(name, (red, green, blue))


def as_picture(layer: Array) -> Array:
    """Turn a (rows, columns, ...) grid array so that forward is up."""
    return np.ascontiguousarray(layer[::-1, ::-1])


def enlarge(colours: Array, height: int, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """A (rows, columns, ...) grid array as a picture of this height."""
    width = max(round(height * colours.shape[1] / colours.shape[0]), 1)
    return cv2.resize(as_picture(colours), (width, height), interpolation=interpolation)


def draw_paths(
    picture: Array, grid: Grid, paths: Array, colour: Colour, thickness: int = 1
) -> None:
    """Draw (n, points, 2) paths in metres on a picture of the grid."""
    corners = list(_fixed_point(picture, grid, paths))
    cv2.polylines(picture, corners, False, colour, thickness, cv2.LINE_AA, FRACTION_BITS)


def _veils(result: Result) -> dict[str, tuple[Colour, Array]]:
    """The colour and the cells of each kind of unseen space that the result has."""
    if result.seen is None:
        return {}
    blind = np.zeros_like(result.seen) if result.blind is None else result.blind
    veils = {
        "unseen": (UNSEEN_COLOUR, ~result.seen & ~blind),
        "too near to see": (BLIND_COLOUR, blind),
    }
    return {name: (colour, cells) for name, (colour, cells) in veils.items() if cells.any()}


def _as_planes(colour: Colour) -> Array:
    return np.array(colour, np.float32)[:, None, None]


def _paint(canvas: Array, colour: Colour, opacity: Array) -> None:
    """Blend a colour into the (3, rows, columns) canvas, in place."""
    canvas += (_as_planes(colour) - canvas) * np.asarray(opacity, np.float32)


def _hatch(picture: Array, mask: Array) -> None:
    """Darken slanted lines under the uint8 mask, so that unseen space shows without colour too."""
    lines = np.zeros_like(mask)
    for row in range(_HATCH_PERIOD):
        lines[row::_HATCH_PERIOD, _HATCH_PERIOD - 1 - row :: _HATCH_PERIOD] = 1
    half_as_bright = picture >> 1
    cv2.copyTo(half_as_bright, mask & lines, picture)


def _draw_ego(picture: Array, grid: Grid, colour: Colour = EGO_COLOUR) -> None:
    if grid.radius > _SMALL_GRID_REACH:
        corners = _fixed_point(picture, grid, _EGO_OUTLINE)
        cv2.fillPoly(picture, [corners], colour, cv2.LINE_AA, FRACTION_BITS)


def _draw_legend(picture: Array, entries: list[tuple[str, Colour]]) -> None:
    left = _MARGIN
    right = left + _SWATCH
    for row, (name, colour) in enumerate(entries):
        top = _MARGIN + 1 + _LEGEND_ROW * row
        bottom = top + _SWATCH
        cv2.rectangle(picture, (left, top), (right, bottom), colour, cv2.FILLED)
        cv2.rectangle(picture, (left - 1, top - 1), (right + 1, bottom + 1), BLACK)
        write(picture, name, (right + 6, bottom))


def _draw_scale(picture: Array, grid: Grid) -> None:
    """A bar whose length is a power of ten, and at most a quarter of the grid's."""
    grid_length = grid.x[1] - grid.x[0]
    metres = 10 ** np.floor(np.log10(grid_length / 4))
    right = _MARGIN + round(metres / grid_length * len(picture))
    row = len(picture) - 10
    cv2.line(picture, (_MARGIN, row), (right, row), _SCALE_COLOUR, 2)
    write(picture, f"{metres:g} m", (right + 6, row + 4))


def _fixed_point(picture: Array, grid: Grid, points: Array) -> Array:
    """(..., 2) metres -> (..., 2) pixels (u, v), with `FRACTION_BITS` bits after the point."""
    rows_and_columns = (1 - grid.coordinates(points) / grid.shape) * picture.shape[:2] - 0.5
    return np.round(rows_and_columns[..., ::-1] * 2**FRACTION_BITS).astype(np.int32, order="C")
