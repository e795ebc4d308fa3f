"""The pixels of a camera that show the vehicle's own body, and not the world."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, Size, size_of
from bev.errors import InputError

Polygon = tuple[tuple[float, float], ...]  # corners, as x and y in pixels

_FRACTION_BITS = 4  # of OpenCV's fixed-point corners
_FARTHEST_CORNER = 2.0  # image sizes from the image's middle


@dataclass(frozen=True, eq=False)
class Mask:
    """An unchangeable bitmap of a camera's size. Two are equal if they hide the same pixels.

    Attributes:
        hidden: (height, width) bool, true on the body.
        polygons: what it was drawn from, if it was.
        file: what it was read from, if it was.
    """

    hidden: Array = field(repr=False)
    polygons: tuple[Polygon, ...] = ()
    file: Path | None = None
    _shrunk: dict[int, Array] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        hidden = np.array(self.hidden, order="C")
        if hidden.dtype != bool or hidden.ndim != 2:
            raise InputError(
                "a mask is (height, width) bool, true on the vehicle's body; "
                f"this one is {hidden.dtype} {hidden.shape}"
            )
        hidden.flags.writeable = False
        object.__setattr__(self, "hidden", hidden)

    @classmethod
    def of_polygons(cls, polygons: Sequence[Polygon], size: Size) -> "Mask":
        """Hides what any of the polygons covers. They may reach over the image's edge."""
        hidden = np.zeros(size[::-1], np.uint8)
        for number, polygon in enumerate(polygons, 1):
            corners = np.array(polygon, np.float64).reshape(-1, 2)
            is_near = np.abs(corners / size - 0.5) <= _FARTHEST_CORNER
            if len(corners) < 3 or not is_near.all():
                raise InputError(f"polygon {number} needs three or more corners, in pixels")
            inside = np.zeros_like(hidden)
            fixed_point = np.round(corners * (1 << _FRACTION_BITS)).astype(np.int32)
            cv2.fillPoly(inside, [fixed_point], 1, shift=_FRACTION_BITS)
            if corners.max() <= 1 or not inside.any():
                raise InputError(
                    f"polygon {number} covers nothing of the image; give its corners as [x, y] "
                    f"in pixels of {size[0]} x {size[1]}"
                )
            hidden |= inside
        return cls(hidden.view(bool), tuple(polygons))

    @cached_property
    def _identity(self) -> tuple[Size, bytes]:
        return self.size, np.packbits(self.hidden).tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def size(self) -> Size:
        return size_of(self.hidden)

    def hides(self, pixels: Array) -> Array:
        """(..., 2) -> (...,). A place outside the image counts as the nearest one in it."""
        nearest = np.nan_to_num(pixels + 0.5).clip(0, np.subtract(self.size, 1)).astype(np.intp)
        return self.hidden[nearest[..., 1], nearest[..., 0]]

    def warped(self, new_from_old: Array, size: Size) -> "Mask":
        """The mask of the image after a 3 x 3 affine map of its pixels."""
        levels = self.hidden.view(np.uint8) * np.uint8(255)
        warped = cv2.warpAffine(levels, new_from_old[:2], size, borderMode=cv2.BORDER_REPLICATE)
        return Mask(warped > 127)

    def shrunk(self, shrink: int) -> Array:
        """uint8, for an image `shrink` times smaller: 255 on and beside any pixel with some body.

        The pixels beside them are those that a cubic interpolation reaches.
        """
        if shrink not in self._shrunk:
            columns, rows = (math.ceil(side / shrink) for side in self.size)
            padding = (0, rows * shrink - self.size[1]), (0, columns * shrink - self.size[0])
            blocks = np.pad(self.hidden, padding).reshape(rows, shrink, columns, shrink)
            levels = blocks.any(axis=1).any(axis=2) * np.uint8(255)
            self._shrunk[shrink] = cv2.dilate(levels, np.ones((3, 3), np.uint8))
        return self._shrunk[shrink]
