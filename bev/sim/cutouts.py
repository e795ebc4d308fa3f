"""Pairs in the manner of Flying Chairs: shapes cut from pictures, each moved by an affine map of its own."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.geometry.warping import pixel_positions
from bev.sim.textures import GRAIN_SIZE, grain

Rng = np.random.Generator
Motions = Callable[
    [Array, Size, Rng], Array
]  # layers' centres (n, 2), back to front -> (n, 2, 3) second from first


def cutout_pair(
    pictures: Sequence[Array], size: Size, motions: Motions, rng: Rng
) -> tuple[Array, Array, Array]:
    """Two RGB images, and the exact flow of the first."""
    centres = np.vstack([np.array(size) / 2, rng.uniform(0, size, (rng.integers(3, 16), 2))])
    images, pixels = np.zeros((2, size[1], size[0], 3), np.uint8), pixel_positions(size)
    flow = np.zeros_like(pixels)
    for layer, (centre, motion) in enumerate(
        zip(centres, motions(centres, size, rng), strict=True)
    ):
        texture = _faded(pictures[rng.integers(len(pictures))], rng)
        from_texture = _similarity(
            rng.uniform(0, 7) * (rng.random() < 0.6), np.exp(rng.uniform(-0.3, 0.6))
        )
        from_texture[:2, 2] = centre - from_texture[:2, :2] @ rng.uniform(0, texture.shape[1::-1])
        outlines = _outlines(min(size), rng) if layer else None
        for image, move in zip(images, (np.eye(3)[:2], motion), strict=True):
            cover = np.full(image.shape[:2], 255 * (outlines is None), np.uint8)
            if outlines is not None:
                moved = [cv2.transform((each + centre)[None], move)[0] for each in outlines]
                # Filled as a whole, overlapping outlines cut holes in one another.
                cv2.fillPoly(
                    cover,
                    [np.round(each * 16).astype(np.int32) for each in moved],
                    255,
                    cv2.LINE_AA,
                    4,
                )
            painted = cv2.warpAffine(
                texture, move @ from_texture, size, borderMode=cv2.BORDER_REFLECT
            )
            share = cover * np.float32(1 / 255)
            image[:] = cv2.blendLinear(painted, image, share, 1 - share)
            if move is not motion:
                cv2.copyTo(cv2.transform(pixels, motion - move), (cover > 127).view(np.uint8), flow)
    return images[0], images[1], flow


def flying(centres: Array, size: Size, rng: Rng) -> Array:
    """Mostly slow, as in real video, and sometimes fast."""

    def wobble(centre: Array, speed: float) -> Array:
        motion = _similarity(rng.normal(0, 0.004 * speed), np.exp(rng.normal(0, 0.004 * speed)))
        motion[:2, :2] += rng.normal(0, 0.0015 * speed, (2, 2))
        motion[:2, 2] = centre - motion[:2, :2] @ centre + rng.normal(0, speed, 2)
        return motion

    pace = np.exp(rng.uniform(np.log(0.5), np.log(14)))
    camera = wobble(centres[0], pace * rng.uniform(0.1, 0.9))
    own = [wobble(centre, pace * rng.uniform(0.1, 1.2)) @ camera for centre in centres[1:]]
    return np.stack([camera, *own])[:, :2]


def sideways(centres: Array, size: Size, rng: Rng) -> Array:
    """Slanted planes before a rectified pair, the nearer on top."""
    farthest = rng.uniform(2, 25)
    disparities = np.sort(
        np.append(farthest, farthest + rng.uniform(1, rng.uniform(10, 60), len(centres) - 1))
    )
    slopes = rng.normal(0, (0.035, 0.06), centres.shape) * rng.uniform(0, 1.5, (len(centres), 1))
    slopes[0] *= min(1, farthest / (np.abs(slopes[0]) @ centres[0]))
    motions = np.tile(np.eye(3)[:2], (len(centres), 1, 1))
    motions[:, 0] -= np.column_stack([slopes, disparities - (slopes * centres).sum(axis=1)])
    return motions


def dead_leaves(rng: Rng, side: int = 384) -> Array:
    """Overlapping shapes of every size, which have the statistics of a photograph (Lee, Mumford and Huang, 2001)."""
    picture = np.full((side, side, 3), rng.uniform(0, 255, 3), np.uint8)
    palette = rng.uniform(20, 235, (rng.integers(2, 12), 1)) + rng.normal(
        0, rng.uniform(5, 50), (1, 3)
    )
    palette = palette + rng.normal(0, rng.uniform(3, 40), (len(palette), 3))
    for radius in np.sort(rng.uniform(2, 8) * rng.random(int(10 ** rng.uniform(1.5, 3.3))) ** -0.7)[
        ::-1
    ].clip(0, side):
        colour = (palette[rng.integers(len(palette))] + rng.normal(0, 12)).clip(0, 255).tolist()
        box = (
            tuple(rng.uniform(0, side, 2)),
            (2 * radius, 2 * radius * rng.uniform(0.1, 1)),
            rng.uniform(0, 180),
        )
        if rng.random() < 0.5:
            cv2.ellipse(picture, box, colour, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(picture, cv2.boxPoints(box).astype(np.int32), colour, cv2.LINE_AA)
    noise = np.roll(grain(), rng.integers(GRAIN_SIZE, size=2), axis=(0, 1))[:side, :side, None]
    speckle = rng.normal(0, rng.uniform(0, 0.06), (side, side, 1))
    return (
        (picture * np.exp(noise * rng.uniform(0.01, 0.25) + speckle)).clip(0, 255).astype(np.uint8)
    )


def _similarity(angle: float, scale: float) -> Array:
    cosine, sine = scale * np.cos(angle), scale * np.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def _faded(picture: Array, rng: Rng) -> Array:
    """Real walls and roads have little contrast."""
    contrast = 1.0 if rng.random() < 0.6 else rng.uniform(0.02, 0.6)
    tone = rng.uniform(20, 235) + rng.normal(0, 25, 3)
    levels = np.arange(256)[:, None] * contrast + tone * (1 - contrast)
    return cv2.LUT(picture, levels.clip(0, 255).round().astype(np.uint8)[None])


def _outlines(side: int, rng: Rng) -> list[Array]:
    """A blob or a polygon, sometimes with a hole; or a few rods."""
    radius, outlines = side * rng.uniform(0.06, 0.45), []
    if rng.random() < 0.25:
        for _ in range(rng.integers(1, 5)):
            box = (
                tuple(rng.normal(0, radius / 2, 2)),
                (rng.uniform(2, 14), 3 * radius),
                rng.normal(0, 45),
            )
            outlines.append(cv2.boxPoints(box).astype(np.float64))
        return outlines
    for scale in (1, 0.4)[: 1 + (rng.random() < 0.25)]:
        angles = (
            np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 9)))
            if rng.random() < 0.5
            else np.arange(63) / 10
        )
        waves = np.sin(np.arange(2, 8) * angles[:, None] + rng.uniform(0, 7, 6)) @ rng.normal(
            0, 0.3 / np.arange(2, 8)
        )
        radii = scale * radius * np.exp(waves)[:, None] * rng.uniform(0.5, 1.2, 2)
        outlines.append(radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    return outlines
