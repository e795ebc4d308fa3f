"""A rig file's `mask`: the name of a picture, polygons, or a picture inside the file.

A picture is white on the body, and black where the image is used.
"""

import base64
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bev.arrays import Array, Size, size_of
from bev.errors import InputError, concerning
from bev.geometry.mask import Mask, Polygon
from bev.io.documents import convert
from bev.io.images import decode, read_encoded

_EMBEDDED = "data:image/png;base64,"
_PNG_SIZE = slice(16, 24)  # bytes: the width and the height
_GREYS = (0.25, 0.75)  # of white
_MOST_GREY = 0.1  # of the pixels: a soft brush leaves some
_SHAPE_TOLERANCE = 0.01  # of the width over the height
_HOW = "paint the vehicle's body white and all else black"


def read_mask(entry: Any, size: Size, folder: Path | None) -> Mask | None:
    """The mask of a camera of `size`. Without a `folder`, the entry may name no file."""
    if entry is None or entry == []:
        return None
    if isinstance(entry, str) and entry.startswith(_EMBEDDED):
        return _embedded(entry, size)
    if isinstance(entry, str):
        if folder is None:
            raise InputError(f"'{entry}' can only be read beside a rig file")
        path = folder / entry.replace("\\", "/")
        with concerning(path):
            return _painted(path, size)
    try:
        polygons = convert(entry, tuple[Polygon, ...])
    except InputError as error:
        raise InputError(
            f"{error}; give a picture's name, or a list of polygons: [[[x, y], [x, y], [x, y]]]"
        ) from None
    return Mask.of_polygons(polygons, size)


def mask_entry(mask: Mask | None) -> Any:
    """What `read_mask` makes the same mask of, with no other file."""
    if mask is None:
        return None
    return mask.polygons or _EMBEDDED + base64.b64encode(encode_mask(mask)).decode()


def encode_mask(mask: Mask) -> bytes:
    """A PNG file of one bit a pixel."""
    options = [cv2.IMWRITE_PNG_BILEVEL, 1, cv2.IMWRITE_PNG_COMPRESSION, 9]
    _, encoded = cv2.imencode(".png", mask.hidden * np.uint8(255), options)
    return encoded.tobytes()


def _embedded(entry: str, size: Size) -> Mask:
    try:
        content = base64.b64decode(entry.removeprefix(_EMBEDDED))
    except ValueError:
        raise InputError("the text of the picture is damaged; copy it again") from None
    if content[_PNG_SIZE] != np.array(size, ">u4").tobytes():
        raise InputError(f"the picture in it is not of the camera's size, {size[0]} x {size[1]}")
    return Mask(decode(content, cv2.IMREAD_GRAYSCALE) > 0)


def _painted(path: Path, size: Size) -> Mask:
    levels = _brightness(decode(read_encoded(path), cv2.IMREAD_UNCHANGED))
    width, height = size_of(levels)
    if abs(width * size[1] / (height * size[0]) - 1) > _SHAPE_TOLERANCE:
        raise InputError(
            f"it is {width} x {height}, and the camera's images are {size[0]} x {size[1]}"
        )
    if ((levels > _GREYS[0]) & (levels < _GREYS[1])).mean() > _MOST_GREY:
        raise InputError(f"much of it is neither black nor white; {_HOW}")
    hidden = cv2.resize(levels, size) > 0.5
    if hidden.mean() > 0.5 and hidden[size[1] // 2, size[0] // 2]:
        raise InputError(
            f"it hides {hidden.mean():.0%} of the image with its middle, so it looks inverted; "
            f"{_HOW}. If the body really hides that much, give it as polygons"
        )
    return Mask(hidden, file=path)


def _brightness(stored: Array) -> Array:
    """(height, width) from 0 to 1, where 1 is the brightest, on black paper."""
    channels = np.atleast_3d(stored).astype(np.float32)
    colour = channels[..., :3].mean(axis=2)
    levels = colour / (colour.max() or 1)
    if channels.shape[2] < 4:
        return levels
    opacity = channels[..., 3] / (channels[..., 3].max() or 1)
    levels = opacity * levels
    if max(opacity.min(), levels.max()) < 0.5 <= opacity.max():
        raise InputError(f"it is partly transparent, and nowhere white; {_HOW}")
    return levels
