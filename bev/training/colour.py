"""Colour jitter, for every system. It needs no PyTorch, and costs one table look-up a pixel.

A level x, from 0 to 1, of channel c becomes

    contrast * (x ** gamma * gain * tint[c] - 1/2) + 1/2 + offset
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from bev.arrays import Array

Span = tuple[float, float]

_LEVELS = np.linspace(0, 1, 256)[:, None]
# How the images of one group differ at `relative` = 1: the deviations of the logarithms of gamma,
# the gain and the three tints, and then that of the offset.
_RELATIVE_DEVIATIONS = np.array([0.06, 0.08, 0.02, 0.02, 0.02, 0.015])
_NOISE_SAMPLES = 1 << 22


@dataclass(frozen=True)
class ColourJitter:
    """The distribution of a change of colours. Spans are uniform, and white is 1."""

    log_gamma: Span = (0.0, 0.0)
    log_gain: Span = (0.0, 0.0)  # of all channels
    log_tint: Span = (0.0, 0.0)  # of each channel
    contrast: Span | None = None  # added to a factor of 1
    offset: float = 0.0  # the deviation of a normal distribution
    grey: float = 0.0  # the chance of losing all colour
    noise: float = 0.0  # the largest deviation of Gaussian noise
    relative: float = 0.0  # scales a smaller change of each image's own
    rounds: bool = False  # to the nearest level; otherwise down

    @classmethod
    def symmetric(cls, gamma: float, gain: float, tint: float) -> "ColourJitter":
        """Each factor lies between exp(-value) and exp(value)."""
        return cls((-gamma, gamma), (-gain, gain), (-tint, tint))


def jitter_colours(images: Iterable[Array], jitter: ColourJitter, rng: np.random.Generator) -> None:
    """Make one random change to a group of (rows, columns, 3) uint8 images, in place.

    It draws five uniform numbers, and more only for the later settings that are in use.
    """
    spans = np.array([jitter.log_gamma, jitter.log_gain, *[jitter.log_tint] * 3])
    log_factors = rng.uniform(spans[:, 0], spans[:, 1])
    contrast = 1 + rng.uniform(*jitter.contrast) if jitter.contrast else 1.0
    offset = rng.normal(0, jitter.offset) if jitter.offset else 0.0
    is_grey = jitter.grey > 0 and rng.random() < jitter.grey
    noise = 255 * jitter.noise * rng.random() ** 2 if jitter.noise else 0.0

    for image in images:
        own = np.zeros_like(_RELATIVE_DEVIATIONS)
        if jitter.relative:
            own = rng.normal(0, jitter.relative * rng.random(), len(own)) * _RELATIVE_DEVIATIONS
        table = _tone_curve(log_factors + own[:-1], contrast, offset + own[-1])
        if jitter.rounds:
            table = table.round()
        cv2.LUT(image, table.astype(np.uint8)[None], image)
        if noise:
            _add_noise(image, noise, rng)
        if is_grey:
            cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, image)


def _tone_curve(log_factors: Array, contrast: float, offset: float) -> Array:
    """(256, 3): what each level of each channel becomes, from 0 to 255."""
    gamma, gain, *tint = np.exp(log_factors)
    levels = 255 * _LEVELS**gamma * gain * tint
    return (contrast * levels + 255 * ((1 - contrast) / 2 + offset)).clip(0, 255)


def _add_noise(image: Array, deviation: float, rng: np.random.Generator) -> None:
    """A random stretch of stored noise: drawing it anew would take longer than all the rest."""
    stored = _stored_noise()
    start = rng.integers(len(stored))
    noise = stored[start : start + image.size]
    if len(noise) < image.size:
        noise = np.resize(stored, image.size)
    cv2.addWeighted(image, 1, noise.reshape(image.shape), deviation, 0, image, cv2.CV_8U)


@cache
def _stored_noise() -> Array:
    return np.random.default_rng(0).normal(size=_NOISE_SAMPLES).astype(np.float32)
