"""Printed cards held before a stereo pair: ring targets, and round things that are not targets."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.poses import invert, transform
from bev.geometry.ring_target import MARGIN, RING_RADII

_INK = 25.0  # grey levels
_PAPER = 225.0
# The hole of each kind of clutter: its shift and its radius, as shares of the disc's radius.
_HOLES = ((0, 0), (0.4, 0.4), (0.5, 0.8))


class Disc(NamedTuple):
    """In metres on the card."""

    x: float
    y: float
    radius: float
    grey: float


@dataclass(frozen=True)
class Card:
    """A square of paper with discs on it."""

    ego_from_card: Array  # the card lies in its own x-y plane
    half_side: float
    discs: list[Disc]  # painted in order

    @classmethod
    def target(cls, ego_from_card: Array, diameter: float) -> "Card":
        """Concentric rings."""
        rings = zip(RING_RADII, cycle((_INK, _PAPER)))
        discs = [Disc(0.0, 0.0, share * diameter / 2, grey) for share, grey in rings]
        return cls(ego_from_card, MARGIN * diameter / 2, discs)

    @classmethod
    def clutter(cls, ego_from_card: Array, diameter: float, rng: np.random.Generator) -> "Card":
        """A plain disc, a disc with a hole off its centre, or a crescent."""
        radius = diameter / 2
        shift, share = _HOLES[rng.integers(len(_HOLES))]
        disc = Disc(0, 0, radius, rng.uniform(20, 90))
        hole = Disc(shift * radius, 0, share * radius, _PAPER)
        return cls(ego_from_card, MARGIN * radius, [disc, hole])


@lru_cache(maxsize=4)
def _rays(camera: Camera) -> Array:
    return camera.rays(pixel_grid(camera.size)).astype(np.float32)


def draw_cards(background: Array, camera: Camera, cards: list[Card]) -> Array:
    """Paint cards over a grey picture, the farthest first. The result is float32."""

    def distance(card: Card) -> float:
        return float(np.linalg.norm(card.ego_from_card[:3, 3] - camera.position))

    picture = background.astype(np.float32)
    for card in sorted(cards, key=distance, reverse=True):
        _draw_card(picture, camera, card)
    return picture


def _draw_card(picture: Array, camera: Camera, card: Card) -> None:
    # Where each pixel's ray meets the card's plane.
    origin = transform(invert(card.ego_from_card), camera.position).astype(np.float32)
    rays = _rays(camera) @ card.ego_from_card[:3, :3].astype(np.float32)
    x = origin[0] - rays[..., 0] * origin[2] / rays[..., 2]
    y = origin[1] - rays[..., 1] * origin[2] / rays[..., 2]

    outside = np.maximum(np.abs(x), np.abs(y)) - np.float32(card.half_side)
    is_near = outside < 0.2 * card.half_side
    left, top, width, height = cv2.boundingRect(is_near.view(np.uint8))
    if min(width, height) < 2:
        return
    window = np.s_[top : top + height, left : left + width]
    _paint(picture[window], outside[window], _PAPER)
    for disc in card.discs:
        if disc.radius:
            outside_disc = np.hypot(x[window] - disc.x, y[window] - disc.y) - disc.radius
            _paint(picture[window], outside_disc, disc.grey)


def _paint(picture: Array, signed_distance: Array, grey: float) -> None:
    """Fill where the distance is negative. An edge covers each pixel by its exact share."""
    pixels_outside = signed_distance / np.hypot(*np.gradient(signed_distance)).clip(1e-9)
    picture += (grey - picture) * np.clip(0.5 - pixels_outside, 0, 1)


def photograph(picture: Array, rng: np.random.Generator, blur: float, noise: float) -> Array:
    """Through a lens and a sensor with an exposure of its own."""
    exposed = cv2.GaussianBlur(picture, (0, 0), blur) * rng.uniform(0.55, 1.1)
    noisy = exposed + noise * rng.standard_normal(picture.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8)
