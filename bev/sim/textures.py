"""Generated surface patterns."""

from enum import IntEnum
from functools import cache

import cv2
import numpy as np

from bev.arrays import Array

TILE = 64
GRAIN_SIZE = 512
SUBPIXEL_BITS = 4  # of the coordinates that OpenCV draws with

# A texel: the RGB to add, and how much of the object's own paint shows.
_GLASS = (0.08, 0.11, 0.15, 0.05)
_RUBBER = (0.03, 0.03, 0.03, 0)
_HUBCAP = (0.5, 0.5, 0.5, 0)
_LAMP = (0.8, 0.25, 0.15, 0)
_NUMBER_PLATE = (0.8, 0.8, 0.7, 0)
_TROUSERS = (0.05, 0.06, 0.12, 0.15)


class Pattern(IntEnum):
    """The tiles of the atlas."""

    PLAIN = 0
    BODY_SIDE = 1
    BODY_END = 2
    CABIN = 3
    CLOTHES = 4
    WINDOWS = 5
    BANDS = 6
    PANELS = 7


@cache
def atlas() -> Array:
    """(TILE, patterns * TILE, 4) float32: every pattern's tile, side by side.

    A tile's first row is the bottom of a face.
    """
    tiles = np.zeros((len(Pattern), TILE, TILE, 4), np.float32)
    tiles[..., 3] = 1
    side = tiles[Pattern.BODY_SIDE]
    side[:12] = _RUBBER
    for axle in (13, 51):
        cv2.ellipse(side, (axle, 18), (6, 22), 0, 0, 360, _RUBBER, cv2.FILLED)
        cv2.ellipse(side, (axle, 18), (3, 10), 0, 0, 360, _HUBCAP, cv2.FILLED)
    end = tiles[Pattern.BODY_END]
    end[:12] = _RUBBER
    end[42:54, 4:16] = _LAMP
    end[42:54, 48:60] = _LAMP
    end[22:32, 24:40] = _NUMBER_PLATE
    tiles[Pattern.CABIN, 8:54, 5:30] = _GLASS
    tiles[Pattern.CABIN, 8:54, 33:59] = _GLASS
    tiles[Pattern.CLOTHES, :34] = _TROUSERS
    tiles[Pattern.WINDOWS, 20:50, 16:48] = _GLASS
    tiles[Pattern.BANDS, 24:52, 2:] = _GLASS
    tiles[Pattern.PANELS, :4, :, 3] = 0.55  # the joints
    tiles[Pattern.PANELS, :, :4, 3] = 0.55
    return np.concatenate(list(tiles), axis=1)


@cache
def grain() -> Array:
    """(GRAIN_SIZE, GRAIN_SIZE) float32: 1 / f noise that tiles, with unit deviation."""
    frequencies = np.hypot(np.fft.fftfreq(GRAIN_SIZE)[:, None], np.fft.rfftfreq(GRAIN_SIZE))
    spectrum = np.fft.rfft2(np.random.default_rng(0).normal(size=(GRAIN_SIZE, GRAIN_SIZE)))
    noise = np.fft.irfft2(spectrum * np.exp(-((frequencies / 0.25) ** 2)) / (frequencies + 0.01))
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def sample(texture: Array, x: Array, y: Array, border: int = cv2.BORDER_CONSTANT) -> Array:
    """Bilinear look-up at 2D arrays of texel coordinates."""
    x = np.asarray(x, np.float32)
    y = np.asarray(y, np.float32)
    return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=border)


def sample_grain(x: Array, y: Array) -> Array:
    """`grain`, repeated without end."""
    # Wrapped here, because OpenCV's coordinates are 16-bit.
    x = x - np.floor(x / GRAIN_SIZE) * GRAIN_SIZE
    y = y - np.floor(y / GRAIN_SIZE) * GRAIN_SIZE
    return sample(grain(), x, y, cv2.BORDER_WRAP)


def fixed_point(coordinates: Array) -> Array:
    """Pixel coordinates as OpenCV takes them with `shift=SUBPIXEL_BITS`."""
    return np.round(coordinates * (1 << SUBPIXEL_BITS)).astype(np.int32)
