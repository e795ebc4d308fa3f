"""Pairs in the manner of Flying Chairs: shapes cut from pictures, each with an affine motion."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from bev.arrays import Array, Size, size_of
from bev.geometry.warping import pixel_positions
from bev.sim.textures import GRAIN_SIZE, SUBPIXEL_BITS, fixed_point, grain

Rng = np.random.Generator
# The layers' centres (n, 2), back to front -> (n, 2, 3) affine maps, second image from first.
Motions = Callable[[Array, Size, Rng], Array]

_NO_MOTION = np.eye(3)[:2]
_HARMONICS = np.arange(2, 8)  # of a blob's outline


def cutout_pair(
    pictures: Sequence[Array], size: Size, motions: Motions, rng: Rng
) -> tuple[Array, Array, Array]:
    """Two RGB images, and the exact flow of the first."""
    centres = np.vstack([np.array(size) / 2, rng.uniform(0, size, (rng.integers(3, 16), 2))])
    width, height = size
    first, second = np.zeros((2, height, width, 3), np.uint8)
    pixels = pixel_positions(size)
    flow = np.zeros_like(pixels)
    for layer, motion in enumerate(motions(centres, size, rng)):
        centre = centres[layer]
        texture = _faded(pictures[rng.integers(len(pictures))], rng)
        first_from_texture = _placement(texture, centre, rng)
        # The first layer is the background, which covers everything.
        outlines = [each + centre for each in _outlines(min(size), rng)] if layer else None
        cover = _paste(first, texture, first_from_texture, outlines, _NO_MOTION)
        _paste(second, texture, first_from_texture, outlines, motion)
        layer_flow = cv2.transform(pixels, motion - _NO_MOTION)
        cv2.copyTo(layer_flow, (cover > 127).view(np.uint8), flow)
    return first, second, flow


def _placement(texture: Array, centre: Array, rng: Rng) -> Array:
    """(3, 3): scales the texture, may rotate it, and puts a random point of it at `centre`."""
    angle = rng.uniform(0, 7)
    is_rotated = rng.random() < 0.6
    placement = _similarity(angle if is_rotated else 0.0, np.exp(rng.uniform(-0.3, 0.6)))
    placement[:2, 2] = centre - placement[:2, :2] @ rng.uniform(0, size_of(texture))
    return placement


def _paste(
    image: Array, texture: Array, placement: Array, outlines: list[Array] | None, motion: Array
) -> Array:
    """Paint a layer after its motion, and return how much of each pixel it covers, of 255."""
    if outlines is None:
        cover = np.full(image.shape[:2], 255, np.uint8)
    else:
        cover = np.zeros(image.shape[:2], np.uint8)
        moved = [fixed_point(cv2.transform(outline[None], motion)[0]) for outline in outlines]
        # Filled as a whole, overlapping outlines cut holes in one another.
        cv2.fillPoly(cover, moved, 255, cv2.LINE_AA, SUBPIXEL_BITS)
    size = size_of(image)
    painted = cv2.warpAffine(texture, motion @ placement, size, borderMode=cv2.BORDER_REFLECT)
    share = cover * np.float32(1 / 255)
    image[:] = cv2.blendLinear(painted, image, share, 1 - share)
    return cover


def flying(centres: Array, size: Size, rng: Rng) -> Array:
    """Mostly slow, as in real video, and sometimes fast."""

    def wobble(centre: Array, speed: float) -> Array:
        motion = _similarity(rng.normal(0, 0.004 * speed), np.exp(rng.normal(0, 0.004 * speed)))
        motion[:2, :2] += rng.normal(0, 0.0015 * speed, (2, 2))
        motion[:2, 2] = centre - motion[:2, :2] @ centre + rng.normal(0, speed, 2)
        return motion

    typical_speed = np.exp(rng.uniform(np.log(0.5), np.log(14)))  # pixels
    camera = wobble(centres[0], typical_speed * rng.uniform(0.1, 0.9))
    own = [wobble(centre, typical_speed * rng.uniform(0.1, 1.2)) @ camera for centre in centres[1:]]
    return np.stack([camera, *own])[:, :2]


def sideways(centres: Array, size: Size, rng: Rng) -> Array:
    """Slanted planes before a rectified pair, the nearer on top."""
    farthest = rng.uniform(2, 25)
    spread = rng.uniform(10, 60)
    nearer = farthest + rng.uniform(1, spread, len(centres) - 1)
    disparities = np.sort(np.append(farthest, nearer))  # at each layer's centre
    slopes = rng.normal(0, (0.035, 0.06), centres.shape) * rng.uniform(0, 1.5, (len(centres), 1))
    # The background's disparity stays positive.
    slopes[0] *= min(1, farthest / (np.abs(slopes[0]) @ centres[0]))
    motions = np.tile(_NO_MOTION, (len(centres), 1, 1))
    motions[:, 0] -= np.column_stack([slopes, disparities - (slopes * centres).sum(axis=1)])
    return motions


def dead_leaves(rng: Rng, side: int = 384) -> Array:
    """Overlapping shapes of every size, which have the statistics of a photograph.

    The dead leaves model of Lee, Mumford and Huang (2001): radii follow a power law.
    """
    picture = np.full((side, side, 3), rng.uniform(0, 255, 3), np.uint8)
    greys = rng.uniform(20, 235, (rng.integers(2, 12), 1))
    cast = rng.normal(0, rng.uniform(5, 50), (1, 3))
    palette = greys + cast + rng.normal(0, rng.uniform(3, 40), (len(greys), 3))
    smallest = rng.uniform(2, 8)
    count = int(10 ** rng.uniform(1.5, 3.3))
    radii = np.sort(smallest * rng.random(count) ** -0.7).clip(0, side)
    for radius in radii[::-1]:
        colour = (palette[rng.integers(len(palette))] + rng.normal(0, 12)).clip(0, 255).tolist()
        centre = tuple(rng.uniform(0, side, 2))
        axes = (2 * radius, 2 * radius * rng.uniform(0.1, 1))
        box = (centre, axes, rng.uniform(0, 180))
        if rng.random() < 0.5:
            cv2.ellipse(picture, box, colour, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(picture, cv2.boxPoints(box).astype(np.int32), colour, cv2.LINE_AA)
    noise = np.roll(grain(), rng.integers(GRAIN_SIZE, size=2), axis=(0, 1))[:side, :side, None]
    speckle = rng.normal(0, rng.uniform(0, 0.06), (side, side, 1))
    gain = np.exp(noise * rng.uniform(0.01, 0.25) + speckle)
    return (picture * gain).clip(0, 255).astype(np.uint8)


def _similarity(angle: float, scale: float) -> Array:
    cosine = scale * np.cos(angle)
    sine = scale * np.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def _faded(picture: Array, rng: Rng) -> Array:
    """Real walls and roads have little contrast."""
    contrast = 1.0 if rng.random() < 0.6 else rng.uniform(0.02, 0.6)
    tone = rng.uniform(20, 235) + rng.normal(0, 25, 3)
    levels = np.arange(256)[:, None] * contrast + tone * (1 - contrast)
    return cv2.LUT(picture, levels.clip(0, 255).round().astype(np.uint8)[None])


def _outlines(side: int, rng: Rng) -> list[Array]:
    """A blob or a polygon, sometimes with a hole; or a few rods."""
    radius = side * rng.uniform(0.06, 0.45)
    if rng.random() < 0.25:
        return [_rod(radius, rng) for _ in range(rng.integers(1, 5))]
    has_hole = rng.random() < 0.25
    outlines = [_blob(radius, rng)]
    if has_hole:
        outlines.append(_blob(0.4 * radius, rng))
    return outlines


def _rod(radius: float, rng: Rng) -> Array:
    centre = tuple(rng.normal(0, radius / 2, 2))
    sides = (rng.uniform(2, 14), 3 * radius)
    return cv2.boxPoints((centre, sides, rng.normal(0, 45))).astype(np.float64)


def _blob(radius: float, rng: Rng) -> Array:
    """A wavy ellipse, through a few corners or through many."""
    if rng.random() < 0.5:
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 9)))
    else:
        angles = np.arange(63) / 10
    phases = rng.uniform(0, 7, len(_HARMONICS))
    amplitudes = rng.normal(0, 0.3 / _HARMONICS)
    waves = np.sin(_HARMONICS * angles[:, None] + phases) @ amplitudes
    radii = radius * np.exp(waves)[:, None] * rng.uniform(0.5, 1.2, 2)
    return radii * np.column_stack([np.cos(angles), np.sin(angles)])
