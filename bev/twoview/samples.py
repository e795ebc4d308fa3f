"""Augmented pairs with true flow. Disparity is flow to the left, so stereo trains on these too."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from bev.arrays import Array, Size, size_of
from bev.datasets.matched_sets import Matched
from bev.geometry.camera import intrinsic_matrix, pixel_grid
from bev.geometry.poses import turn
from bev.geometry.warping import pixel_positions
from bev.twoview.config import PairAugment

Rng = np.random.Generator
_KEPT_BYTES = 2 << 30  # of decoded PNGs, which take longer to read than to train on


class PairBatch(NamedTuple):
    first: Tensor  # (n, height, width, 3) RGB uint8
    second: Tensor
    flow: Tensor  # (n, height, width, 2), NaN where unknown


class PairSamples:
    """Each set is drawn from equally often, whatever its size. With `max_disparity`, pairs stay rectified."""

    def __init__(
        self, sets: Sequence[Sequence[Matched]], config: PairAugment, max_disparity: int = 0
    ) -> None:
        self._sets, self._config, self._max_disparity = sets, config, max_disparity
        self._kept: dict[Matched, tuple[Array, Array, Array]] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self._sets) * max(map(len, self._sets))

    def draw(self, position: int, rng: Rng) -> tuple[Array, Array, Array]:
        place, pairs = position // len(self._sets), self._sets[position % len(self._sets)]
        first, second, truth = self._load(pairs[place % len(pairs)])
        flow = truth if truth.ndim == 3 else cv2.merge([-truth, np.zeros_like(truth)])
        config, rectified = self._config, self._max_disparity > 0
        shared = _framing(size_of(first), config, rectified, rng)
        own = (
            _slant(truth, shared, self._max_disparity, config, rng)
            if rectified
            else _nudge(config, rng)
        )
        first, second, flow = transform_pair(first, second, flow, shared, own @ shared, config.crop)
        return *_recolour(first, second, config, rng), flow

    @staticmethod
    def collate(samples: Sequence[tuple[Array, Array, Array]]) -> PairBatch:
        return PairBatch(*(torch.from_numpy(np.stack(part)) for part in zip(*samples, strict=True)))

    def _load(self, pair: Matched) -> tuple[Array, Array, Array]:
        if pair in self._kept:
            return self._kept[pair]
        first, second, truth = pair.load()
        if pair.first.suffix != ".ppm" and self._room > 0:
            self._kept[pair] = first, second, truth
            self._room -= 2 * first.nbytes + truth.nbytes
        return first, second, truth


def transform_pair(
    first: Array, second: Array, flow: Array, move_first: Array, move_second: Array, size: Size
) -> tuple[Array, Array, Array]:
    """Move each image by its 3 x 3 affine map, and the flow to match."""
    # The nearest value: across an object's edge, a blend of two motions would be neither.
    carried = cv2.warpAffine(
        flow, move_first[:2], size, flags=cv2.INTER_NEAREST, borderValue=(np.nan, np.nan)
    )
    drift = cv2.transform(
        pixel_positions(size), (move_second @ np.linalg.inv(move_first) - np.eye(3))[:2]
    )
    return (
        cv2.warpAffine(first, move_first[:2], size, borderMode=cv2.BORDER_REPLICATE),
        cv2.warpAffine(second, move_second[:2], size, borderMode=cv2.BORDER_REPLICATE),
        cv2.transform(carried, move_second[:2, :2]) + drift,
    )


def _about(centre: Array, linear: Array, shift: Array | float = 0.0) -> Array:
    move = np.eye(3)
    move[:2] = np.column_stack([linear, centre - linear @ centre + shift])
    return move


def _framing(size: Size, config: PairAugment, rectified: bool, rng: Rng) -> Array:
    crop, zoom = np.array(config.crop), np.exp(rng.uniform(*np.log(config.zoom)))
    zooms = zoom * np.exp(rng.uniform(-0.12, 0.12, 2))
    # A rectified pair cannot be mirrored from left to right, and most of the world is upright.
    mirrors = np.where(rng.random(2) < ((0, 0.2) if rectified else (0.5, 0.5)), -1, 1)
    room = (size - crop / zooms).clip(0) / 2
    offset = (
        np.clip(rng.uniform(-1.25, 1.25, 2), -1, 1) * room
        + rng.uniform(-1, 1, 2) * config.translate * size[0]
    )
    rotation = turn(2, np.radians(rng.uniform(-1, 1) * config.rotate))[:3, :3]
    to_middle = intrinsic_matrix(1, 1, *-((np.array(size) - 1) / 2 + offset))
    return intrinsic_matrix(*zooms * mirrors, *(crop - 1) / 2) @ rotation @ to_middle


def _nudge(config: PairAugment, rng: Rng) -> Array:
    strength = config.relative * rng.random() ** 2
    linear = turn(2, rng.normal(0, 0.02 * strength))[:2, :2] * np.exp(
        rng.normal(0, 0.03 * strength)
    )
    return _about(np.array(config.crop) / 2, linear, rng.normal(0, 4 * strength, 2))


def _slant(disparity: Array, shared: Array, limit: int, config: PairAugment, rng: Rng) -> Array:
    """Adds a plane to the disparities, keeping them in range, and the row error of a real calibration."""
    slopes = config.relative * rng.normal(0, (0.015, 0.04)) * (rng.random() < 0.5)
    small = np.array(config.crop) // 8
    seen = (
        cv2.warpAffine(
            disparity,
            shared[:2] / 8,
            tuple(small.tolist()),
            flags=cv2.INTER_NEAREST,
            borderValue=np.nan,
        )
        * shared[0, 0]
        - 8 * (pixel_grid(tuple(small)) - small / 2) @ slopes
    )
    low, high = (
        np.percentile(seen[np.isfinite(seen)], (1, 97)) if np.isfinite(seen).any() else (0, 0)
    )
    added = rng.random() ** 2 * max(limit - 6 - (high - low), 0) - low
    linear = np.array([[1 + slopes[0], slopes[1]], [rng.normal(0, 5e-4) * config.relative, 1]])
    return _about(
        np.array(config.crop) / 2, linear, np.array([-added, rng.normal(0, 0.25) * config.relative])
    )


@cache
def _noise() -> Array:
    return np.random.default_rng(0).normal(size=1 << 22).astype(np.float32)


def _recolour(first: Array, second: Array, config: PairAugment, rng: Rng) -> tuple[Array, Array]:
    colour, gamma = (
        np.exp(rng.uniform(np.log(config.colour[0]), np.log(config.colour[1]), 3)),
        np.exp(rng.uniform(*np.log(config.gamma))),
    )
    contrast, brightness = 1 + rng.uniform(*config.contrast), rng.normal(0, config.brightness)
    is_grey, deviation = rng.random() < config.grey, 255 * config.noise * rng.random() ** 2
    images = []
    for image in (first, second):
        own = rng.normal(0, config.relative * rng.random(), 6) * (
            0.08,
            0.06,
            0.015,
            0.02,
            0.02,
            0.02,
        )
        levels = (
            np.linspace(0, 1, 256)[:, None] ** (gamma * np.exp(own[1]))
            * colour
            * np.exp(own[0] + own[3:])
        )
        levels = (levels - 0.5) * contrast + 0.5 + brightness + own[2]
        image = cv2.LUT(image, (255 * levels).clip(0, 255).round().astype(np.uint8)[None])
        start = rng.integers(len(_noise()))
        noise = _noise()[start : start + image.size]
        noise = noise if len(noise) == image.size else np.resize(_noise(), image.size)
        image = cv2.addWeighted(image, 1, noise.reshape(image.shape), deviation, 0, dtype=cv2.CV_8U)
        images.append(
            cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            if is_grey
            else image
        )
    return images[0], images[1]
