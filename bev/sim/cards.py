"""Printed cards held before a stereo pair: ring targets, and round things that are not targets."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.poses import invert, transform
from bev.geometry.ring_target import MARGIN, RING_RADII


@dataclass(frozen=True)
class Card:
    ego_from_card: Array  # the card lies in its own x-y plane
    half_side: float
    discs: list[tuple[float, float, float, float]]  # x, y, radius and grey level, painted in order

    @classmethod
    def target(cls, ego_from_card: Array, diameter: float) -> "Card":
        discs = [
            (0.0, 0.0, share * diameter / 2, (25.0, 225.0)[index % 2])
            for index, share in enumerate(RING_RADII)
        ]
        return cls(ego_from_card, MARGIN * diameter / 2, discs)

    @classmethod
    def clutter(cls, ego_from_card: Array, diameter: float, rng: np.random.Generator) -> "Card":
        """A plain disc, a disc with a hole off its centre, or a crescent."""
        radius, (shift, share) = diameter / 2, [(0, 0), (0.4, 0.4), (0.5, 0.8)][rng.integers(3)]
        return cls(
            ego_from_card,
            MARGIN * radius,
            [(0, 0, radius, rng.uniform(20, 90)), (shift * radius, 0, share * radius, 225)],
        )


@lru_cache(maxsize=4)
def _rays(camera: Camera) -> Array:
    return camera.rays(pixel_grid(camera.size)).astype(np.float32)


def draw_cards(background: Array, camera: Camera, cards: list[Card]) -> Array:
    """Paint cards, the farthest first, over a grey picture; edges cover each pixel by their exact share."""
    picture = background.astype(np.float32)
    for card in sorted(
        cards, key=lambda card: -np.linalg.norm(card.ego_from_card[:3, 3] - camera.position)
    ):
        origin, rays = (
            transform(invert(card.ego_from_card), camera.position),
            _rays(camera) @ card.ego_from_card[:3, :3].astype(np.float32),
        )
        x, y = (
            np.float32(origin[axis]) - rays[..., axis] * np.float32(origin[2]) / rays[..., 2]
            for axis in (0, 1)
        )
        outside = np.maximum(np.abs(x), np.abs(y)) - np.float32(card.half_side)
        left, top, width, height = cv2.boundingRect((outside < 0.2 * card.half_side).view(np.uint8))
        if min(width, height) < 2:
            continue
        part = np.s_[top : top + height, left : left + width]
        shapes = [
            (np.hypot(x[part] - u, y[part] - v) - radius, grey)
            for u, v, radius, grey in card.discs
            if radius
        ]
        for distance, grey in [(outside[part], 225.0), *shapes]:
            pixels_outside = distance / np.hypot(*np.gradient(distance)).clip(1e-9)
            picture[part] += (grey - picture[part]) * np.clip(0.5 - pixels_outside, 0, 1)
    return picture


def photograph(picture: Array, rng: np.random.Generator, blur: float, noise: float) -> Array:
    """Through a lens and a sensor with an exposure of its own."""
    exposed = cv2.GaussianBlur(picture, (0, 0), blur) * rng.uniform(0.55, 1.1)
    return (
        (exposed + noise * rng.standard_normal(picture.shape, np.float32))
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )
