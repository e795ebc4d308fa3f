"""Augmented pairs with true flow. Disparity is flow to the left, so stereo trains on these too."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from bev.arrays import Array, Size, size_of
from bev.datasets.matched_sets import Matched
from bev.geometry.camera import intrinsic_matrix, pixel_grid
from bev.geometry.poses import axis_rotation
from bev.geometry.warping import pixel_positions
from bev.training.colour import ColourJitter, jitter_colours
from bev.twoview.config import PairAugment

Rng = np.random.Generator
_KEPT_BYTES = 2 << 30  # of decoded PNGs, which take longer to read than to train on
_THINNING = 8  # the range of a crop's disparities is found on one pixel in so many, each way
_DISPARITY_MARGIN = 6  # pixels kept free at the top of the search range


class PairBatch(NamedTuple):
    """Pairs of images, and how far each pixel of the first moves, to the right and down."""

    first: Tensor  # (n, height, width, 3) RGB uint8
    second: Tensor
    flow: Tensor  # (n, height, width, 2), NaN where unknown


class PairSamples:
    """Samples for the training loop. Each set is drawn from equally often, whatever its size.

    With `max_disparity`, pairs stay rectified, and their disparities stay below it.
    """

    def __init__(
        self, sets: Sequence[Sequence[Matched]], config: PairAugment, max_disparity: int = 0
    ) -> None:
        self._sets = sets
        self._config = config
        self._max_disparity = max_disparity
        self._jitter = _colour_jitter(config)
        self._kept: dict[Matched, tuple[Array, Array, Array]] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self._sets) * max(map(len, self._sets))

    def draw(self, position: int, rng: Rng) -> tuple[Array, Array, Array]:
        """Two augmented crops, and the flow between them."""
        place, which_set = divmod(position, len(self._sets))
        pairs = self._sets[which_set]
        first, second, truth = self._load(pairs[place % len(pairs)])
        flow = truth if truth.ndim == 3 else cv2.merge([-truth, np.zeros_like(truth)])

        config = self._config
        rectified = self._max_disparity > 0
        shared = _random_crop(size_of(first), config, rectified, rng)
        if rectified:
            relative = _random_slant(truth, shared, self._max_disparity, config, rng)
        else:
            relative = _random_similarity(config, rng)
        first, second, flow = transform_pair(
            first, second, flow, shared, relative @ shared, config.crop
        )
        jitter_colours([first, second], self._jitter, rng)
        return first, second, flow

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
    """Move each image by its 3 x 3 affine map, A and B, and the flow f to match.

    At a pixel p of the new first image, the new flow is B (A^-1 p + f(A^-1 p)) - p.
    """
    # The nearest value: across an object's edge, a blend of two motions would be neither.
    carried = cv2.warpAffine(
        flow, move_first[:2], size, flags=cv2.INTER_NEAREST, borderValue=(np.nan, np.nan)
    )
    second_from_first = move_second @ np.linalg.inv(move_first)
    drift = cv2.transform(pixel_positions(size), (second_from_first - np.eye(3))[:2])
    return (
        cv2.warpAffine(first, move_first[:2], size, borderMode=cv2.BORDER_REPLICATE),
        cv2.warpAffine(second, move_second[:2], size, borderMode=cv2.BORDER_REPLICATE),
        cv2.transform(carried, move_second[:2, :2]) + drift,
    )


def _about(centre: Array, linear: Array, shift: Array | float = 0.0) -> Array:
    move = np.eye(3)
    move[:2] = np.column_stack([linear, centre - linear @ centre + shift])
    return move


def _random_crop(size: Size, config: PairAugment, rectified: bool, rng: Rng) -> Array:
    """(3, 3): the crop's pixels from the image's, zoomed, mirrored, shifted and rotated."""
    crop = np.array(config.crop)
    zoom = np.exp(rng.uniform(*np.log(config.zoom)))
    zooms = zoom * np.exp(rng.uniform(-0.12, 0.12, 2))  # across and down
    # A rectified pair cannot be mirrored from left to right, and most of the world is upright.
    mirror_chances = (0, 0.2) if rectified else (0.5, 0.5)
    mirrors = np.where(rng.random(2) < mirror_chances, -1, 1)
    room = (size - crop / zooms).clip(0) / 2
    offset = np.clip(rng.uniform(-1.25, 1.25, 2), -1, 1) * room  # often right at the border
    offset += rng.uniform(-1, 1, 2) * config.translate * size[0]
    rotation = axis_rotation(2, np.radians(rng.uniform(-1, 1) * config.rotate))[:3, :3]
    to_middle = intrinsic_matrix(1, 1, *-((np.array(size) - 1) / 2 + offset))
    return intrinsic_matrix(*zooms * mirrors, *(crop - 1) / 2) @ rotation @ to_middle


def _random_similarity(config: PairAugment, rng: Rng) -> Array:
    """(3, 3): the second image's own small rotation, zoom and shift."""
    strength = config.relative * rng.random() ** 2
    rotation = axis_rotation(2, rng.normal(0, 0.02 * strength))[:2, :2]
    zoom = np.exp(rng.normal(0, 0.03 * strength))
    shift = rng.normal(0, 4 * strength, 2)
    return _about(np.array(config.crop) / 2, rotation * zoom, shift)


def _random_slant(
    disparity: Array, shared: Array, limit: int, config: PairAugment, rng: Rng
) -> Array:
    """(3, 3): adds a plane to the disparities, and the row error of a real calibration."""
    slopes = config.relative * rng.normal(0, (0.015, 0.04))  # across and down
    if rng.random() >= 0.5:
        slopes = np.zeros(2)
    low, high = _disparity_range(disparity, shared, slopes, config.crop)
    added = rng.random() ** 2 * max(limit - _DISPARITY_MARGIN - (high - low), 0) - low
    roll = rng.normal(0, 5e-4) * config.relative
    row_error = rng.normal(0, 0.25) * config.relative
    linear = np.array([[1 + slopes[0], slopes[1]], [roll, 1]])
    return _about(np.array(config.crop) / 2, linear, np.array([-added, row_error]))


def _disparity_range(
    disparity: Array, shared: Array, slopes: Array, crop: Size
) -> tuple[float, float]:
    """Of most of the crop's pixels, once it is zoomed and slanted."""
    size = (crop[0] // _THINNING, crop[1] // _THINNING)
    thinned = cv2.warpAffine(
        disparity, shared[:2] / _THINNING, size, flags=cv2.INTER_NEAREST, borderValue=np.nan
    )
    from_middle = _THINNING * (pixel_grid(size) - np.array(size) / 2)
    slanted = thinned * shared[0, 0] - from_middle @ slopes
    known = slanted[np.isfinite(slanted)]
    if not len(known):
        return 0.0, 0.0
    low, high = np.percentile(known, (1, 97))
    return low, high


def _colour_jitter(config: PairAugment) -> ColourJitter:
    return ColourJitter(
        log_gamma=tuple(np.log(config.gamma)),
        log_tint=tuple(np.log(config.colour)),
        contrast=config.contrast,
        offset=config.brightness,
        grey=config.grey,
        noise=config.noise,
        relative=config.relative,
        rounds=True,
    )
