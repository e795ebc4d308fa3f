"""Generated surface patterns."""

from enum import IntEnum
from functools import cache

import cv2
import numpy as np

from bev.arrays import Array

TILE = 64
GRAIN_SIZE = 512


class Pattern(IntEnum):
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
    """(TILE, patterns * TILE, 4) float32: a colour to add, and how much of the object's own paint shows.

    A tile's first row is the bottom of a face.
    """
    tiles = np.zeros((len(Pattern), TILE, TILE, 4), np.float32)
    tiles[..., 3] = 1
    glass, rubber = (0.08, 0.11, 0.15, 0.05), (0.03, 0.03, 0.03, 0)
    tiles[Pattern.BODY_SIDE, :12] = tiles[Pattern.BODY_END, :12] = rubber
    for centre in (13, 51):
        cv2.ellipse(tiles[Pattern.BODY_SIDE], (centre, 18), (6, 22), 0, 0, 360, rubber, -1)
        cv2.ellipse(
            tiles[Pattern.BODY_SIDE], (centre, 18), (3, 10), 0, 0, 360, (0.5, 0.5, 0.5, 0), -1
        )
    tiles[Pattern.BODY_END, 42:54, 4:16] = tiles[Pattern.BODY_END, 42:54, 48:60] = (
        0.8,
        0.25,
        0.15,
        0,
    )
    tiles[Pattern.BODY_END, 22:32, 24:40] = (0.8, 0.8, 0.7, 0)
    tiles[Pattern.CABIN, 8:54, 5:30] = tiles[Pattern.CABIN, 8:54, 33:59] = glass
    tiles[Pattern.CLOTHES, :34] = (0.05, 0.06, 0.12, 0.15)
    tiles[Pattern.WINDOWS, 20:50, 16:48] = tiles[Pattern.BANDS, 24:52, 2:] = glass
    tiles[Pattern.PANELS, :4, :, 3] = tiles[Pattern.PANELS, :, :4, 3] = 0.55
    return np.concatenate(list(tiles), axis=1)


@cache
def grain() -> Array:
    """(GRAIN_SIZE, GRAIN_SIZE) float32 noise that tiles, with detail at every scale and unit deviation."""
    frequencies = np.hypot(np.fft.fftfreq(GRAIN_SIZE)[:, None], np.fft.rfftfreq(GRAIN_SIZE))
    spectrum = np.fft.rfft2(np.random.default_rng(0).normal(size=(GRAIN_SIZE, GRAIN_SIZE)))
    noise = np.fft.irfft2(spectrum * np.exp(-((frequencies / 0.25) ** 2)) / (frequencies + 0.01))
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def sample(texture: Array, x: Array, y: Array, border: int = cv2.BORDER_CONSTANT) -> Array:
    """Bilinear look-up at 2D arrays of texel coordinates."""
    x, y = (np.asarray(values, np.float32) for values in (x, y))
    return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=border)


def sample_grain(x: Array, y: Array) -> Array:
    # Wrapped here, because OpenCV's coordinates are 16-bit.
    x, y = (values - np.floor(values / GRAIN_SIZE) * GRAIN_SIZE for values in (x, y))
    return sample(grain(), x, y, cv2.BORDER_WRAP)
