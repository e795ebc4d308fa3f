"""Laying pictures out."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.rig import Rig

Colour = tuple[int, int, int]
BACKGROUND = (24, 26, 32)
TILE_WIDTH = 400


def write(picture: Array, text: str, at: tuple[int, int], colour: Colour = (235, 235, 235)) -> None:
    for shift, ink in ((1, (0, 0, 0)), (0, colour)):
        cv2.putText(
            picture,
            text,
            (at[0] + shift, at[1] + shift),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.42,
            ink,
            1,
            cv2.LINE_AA,
        )


def side_by_side(pictures: Sequence[Array]) -> Array:
    height = max(len(picture) for picture in pictures)
    margins = [
        ((height - len(picture)) // 2, (height - len(picture) + 1) // 2, 0, 0)
        for picture in pictures
    ]
    return np.hstack(
        [
            cv2.copyMakeBorder(each, *margin, cv2.BORDER_CONSTANT, value=BACKGROUND)
            for each, margin in zip(pictures, margins, strict=True)
        ]
    )


def camera_sheet(images: Mapping[str, Array], rig: Rig, tile_width: int = TILE_WIDTH) -> Array:
    """The cameras from front to back, each row from left to right; a camera without an image leaves a gap."""
    columns = min(len(rig), math.ceil(math.sqrt(len(rig))))
    by_heading = sorted(rig, key=lambda name: -rig[name].rotation[0, 2])
    rows = [by_heading[first : first + columns] for first in range(0, len(rig), columns)]
    tile_height = min(
        max(round(tile_width * each.size[1] / each.size[0]) for each in rig.values()), tile_width
    )
    sheet = np.full((len(rows) * tile_height, columns * tile_width, 3), BACKGROUND, np.uint8)
    for row, names in enumerate(rows):
        for column, name in enumerate(
            sorted(names, key=lambda name: -rig[name].rotation[1, 2] - 0.01 * rig[name].position[1])
        ):
            tile = sheet[
                row * tile_height : (row + 1) * tile_height,
                column * tile_width : (column + 1) * tile_width,
            ]
            if name in images:
                height, width = images[name].shape[:2]
                scale = min(tile_width / width, tile_height / height)
                size = max(round(width * scale), 1), max(round(height * scale), 1)
                tile[: size[1], : size[0]] = cv2.resize(
                    images[name], size, interpolation=cv2.INTER_LINEAR
                )
            write(tile, name if name in images else f"{name}: no image", (6, 15))
    return sheet
