"""Laying RGB pictures out, with titles."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.rig import Rig

Colour = tuple[int, int, int]
BACKGROUND = (24, 26, 32)
BLACK = (0, 0, 0)
TILE_WIDTH = 400  # pixels, of one camera in a sheet
TITLE_HEIGHT = 22  # pixels
TOP_LEFT = (6, 15)  # where the first line of text in a picture starts

_TEXT_COLOUR = (235, 235, 235)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALE = 0.42
_POSITION_WEIGHT = 0.01  # per metre: it orders parallel cameras, and no others


def write(picture: Array, text: str, at: tuple[int, int], colour: Colour = _TEXT_COLOUR) -> None:
    """Draw text with a shadow, in place. `at` is the (u, v) of its bottom left corner."""
    shadow_at = (at[0] + 1, at[1] + 1)
    cv2.putText(picture, text, shadow_at, _FONT, _FONT_SCALE, BLACK, 1, cv2.LINE_AA)
    cv2.putText(picture, text, at, _FONT, _FONT_SCALE, colour, 1, cv2.LINE_AA)


def titled(picture: Array, title: str) -> Array:
    """The picture under a strip with its title, widened if the title needs it."""
    (text_width, _), _ = cv2.getTextSize(title, _FONT, _FONT_SCALE, 1)
    missing_width = max(text_width + 2 * TOP_LEFT[0] - picture.shape[1], 0)
    panel = _padded(picture, top=TITLE_HEIGHT, right=missing_width)
    write(panel, title, TOP_LEFT)
    return panel


def side_by_side(panels: Mapping[str, Array] | Sequence[Array]) -> Array:
    """Pictures in a row, level at the top. Those of a mapping stand under their titles."""
    pictures = _with_titles(panels)
    height = max(len(picture) for picture in pictures)
    return np.hstack([_padded(picture, bottom=height - len(picture)) for picture in pictures])


def stacked(panels: Mapping[str, Array] | Sequence[Array]) -> Array:
    """Pictures in a column, level at the left. Those of a mapping stand under their titles."""
    pictures = _with_titles(panels)
    width = max(picture.shape[1] for picture in pictures)
    return np.vstack([_padded(picture, right=width - picture.shape[1]) for picture in pictures])


def sheet_columns(rig: Rig) -> int:
    """How many cameras stand in a row of `camera_sheet`."""
    return math.ceil(math.sqrt(len(rig)))


def camera_sheet(images: Mapping[str, Array], rig: Rig, tile_width: int = TILE_WIDTH) -> Array:
    """The cameras from front to back, each row from left to right, each with its name.

    A camera without an image leaves a gap.
    """
    rows = _camera_rows(rig)
    tallest = max(round(tile_width * camera.size[1] / camera.size[0]) for camera in rig.values())
    tile_height = min(tallest, tile_width)
    shape = (len(rows) * tile_height, sheet_columns(rig) * tile_width, 3)
    sheet = np.full(shape, BACKGROUND, np.uint8)
    for row, names in enumerate(rows):
        for column, name in enumerate(names):
            top = row * tile_height
            left = column * tile_width
            tile = sheet[top : top + tile_height, left : left + tile_width]
            if name in images:
                _fit_into(tile, images[name])
            write(tile, name if name in images else f"{name}: no image", TOP_LEFT)
    return sheet


def _with_titles(panels: Mapping[str, Array] | Sequence[Array]) -> Sequence[Array]:
    if isinstance(panels, Mapping):
        return [titled(picture, title) for title, picture in panels.items()]
    return panels


def _padded(picture: Array, top: int = 0, bottom: int = 0, right: int = 0) -> Array:
    return cv2.copyMakeBorder(picture, top, bottom, 0, right, cv2.BORDER_CONSTANT, value=BACKGROUND)


def _camera_rows(rig: Rig) -> list[list[str]]:
    def backward(name: str) -> float:
        return -rig[name].rotation[0, 2]

    def rightward(name: str) -> float:
        return -rig[name].rotation[1, 2] - _POSITION_WEIGHT * rig[name].position[1]

    names = sorted(rig, key=backward)
    columns = sheet_columns(rig)
    starts = range(0, len(names), columns)
    return [sorted(names[start : start + columns], key=rightward) for start in starts]


def _fit_into(tile: Array, image: Array) -> None:
    scale = min(tile.shape[1] / image.shape[1], tile.shape[0] / image.shape[0])
    width = max(round(image.shape[1] * scale), 1)
    height = max(round(image.shape[0] * scale), 1)
    tile[:height, :width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
