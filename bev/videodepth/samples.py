"""Pairs of posed frames, as batches for the depth and motion networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.poses import invert
from bev.training.colour import ColourJitter, jitter_colours

_JITTER = ColourJitter.symmetric(gamma=0.4, gain=0.3, tint=0.08)

Side = tuple[Array, ...]  # one frame's row of each field of `FrameBatch`


@dataclass(frozen=True)
class PosedImage:
    """A frame at the networks' size, with lengths in their scale."""

    image: Array  # (rows, columns, 3) RGB uint8
    camera: Camera  # posed in the world
    mobile: Array | None = None  # (rows, columns), true where things may move
    points: Array | None = None  # (n, 3) in the camera's frame


class FrameBatch(NamedTuple):
    """The first frames of the pairs, then the second ones."""

    images: Tensor  # (n, height, width, 3) RGB uint8
    altered: Tensor  # for the depth network: recoloured, and mirrored where `mirrored`
    mirrored: Tensor  # (n,)
    optics: Tensor  # (n, 6), as `optics_of` gives them
    guesses: Tensor  # (n, 4, 4): the partner's camera from this one
    mobile: Tensor  # (n, 1, height, width)
    point_depths: Tensor  # the same shape; 0 where there is no point


def optics_of(camera: Camera) -> Array:
    """fx, fy, cx, cy, k1, k2."""
    (fx, _, cx), (_, fy, cy) = camera.intrinsics[:2]
    k1, k2, *_ = (*camera.lens.distortion, 0, 0)
    return np.array([fx, fy, cx, cy, k1, k2], np.float32)


class FramePairs:
    """Samples for the training loop. `pairs` are indices into `frames`."""

    def __init__(self, frames: Sequence[PosedImage], pairs: Sequence[tuple[int, int]]) -> None:
        self._frames = frames
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def draw(self, position: int, rng: np.random.Generator) -> tuple[Side, Side]:
        """A pair, in both directions."""
        first, second = (self._frames[index] for index in self._pairs[position])
        return _side(first, second, rng), _side(second, first, rng)

    @staticmethod
    def collate(samples: Sequence[tuple[Side, Side]]) -> FrameBatch:
        firsts, seconds = zip(*samples, strict=True)
        fields = zip(*firsts, *seconds, strict=True)
        return FrameBatch(*(torch.from_numpy(np.stack(field)) for field in fields))


def _side(frame: PosedImage, partner: PosedImage, rng: np.random.Generator) -> Side:
    altered = frame.image.copy()
    jitter_colours([altered], _JITTER, rng)
    mirrored = rng.random() < 0.5
    if mirrored:
        altered = altered[:, ::-1]
    mobile = np.zeros((1, *frame.image.shape[:2]), np.float32)
    if frame.mobile is not None:
        mobile[0] = frame.mobile
    guess = invert(partner.camera.ego_from_camera) @ frame.camera.ego_from_camera
    return (
        frame.image,
        altered,
        np.array(mirrored),
        optics_of(frame.camera),
        guess.astype(np.float32),
        mobile,
        _point_depths(frame),
    )


def _point_depths(frame: PosedImage) -> Array:
    depths = np.zeros((1, *frame.image.shape[:2]), np.float32)
    if frame.points is not None and len(frame.points):
        pixels, seen = frame.camera.project_rays(frame.points @ frame.camera.rotation.T)
        columns, rows = (pixels[seen] + 0.499).astype(int).T  # rounded, but never off the edge
        depths[0, rows, columns] = frame.points[seen, 2]
    return depths
