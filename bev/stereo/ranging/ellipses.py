"""Finding elliptical edges in a grey image, to a few hundredths of a pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array

_SMALLEST_RADIUS, _FLATTEST = 2.5, 0.35
_AROUND = np.exp(2j * np.pi * np.arange(64) / 64)
_ACROSS = np.linspace(-1, 1, 11)


@dataclass(frozen=True)
class Ellipse:
    """The points `centre + major * cos(t) + minor * sin(t)`, as complex pixels u + iv."""

    centre: complex
    major: complex
    minor: complex

    @classmethod
    def through(cls, points: Array) -> "Ellipse":
        """The least-squares fit to complex points."""
        origin = points[0]
        (u, v), (width, height), degrees = cv2.fitEllipse(
            (points - origin).astype(np.complex64)[:, None].view(np.float32)
        )
        turn = complex(np.cos(np.radians(degrees)), np.sin(np.radians(degrees)))
        return cls(complex(u, v) + origin, 1j * turn * height / 2, -turn * width / 2)

    @property
    def radius(self) -> float:
        return float(abs(self.major) * abs(self.minor)) ** 0.5

    @property
    def half_height(self) -> float:
        return abs(complex(self.major.imag, self.minor.imag))

    @property
    def stretch(self) -> complex:
        """0 for a circle; equal for ellipses of one shape and direction."""
        return (self.major**2 + self.minor**2) / (abs(self.major) ** 2 + abs(self.minor) ** 2)

    def misses(self, points: Array) -> Array:
        """About how many pixels outside each point lies."""
        offsets = points - self.centre
        return np.abs(offsets) * (
            1 - 1 / np.hypot((offsets / self.major).real, (offsets / self.minor).real).clip(1e-9)
        )


@dataclass(frozen=True)
class Edge:
    ellipse: Ellipse
    points: Array  # complex pixels that lie on it
    contrast: float  # outside less inside, over the brighter: positive for a dark inside
    score: float  # the share of its outline along which an edge runs where the ellipse says


def rough_ellipses(grey: Array, nested: bool = False) -> list[Ellipse]:
    """The outlines of patches darker than their surroundings, where they are about elliptical.

    `nested` keeps only those that share their middle with another, before the cost of fitting them.
    """
    window = max(min(grey.shape) // 16, 7) | 1
    limit = cv2.addWeighted(
        surroundings := cv2.blur(grey, (window, window)), 0.95, surroundings, 0, -3
    )
    dark = cv2.compare(cv2.blur(grey, (3, 3)), limit, cv2.CMP_LT)
    outlines = [
        each
        for each in cv2.findContours(dark, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        if len(each) >= 12
    ]
    rounded = [
        (each, area)
        for each in outlines
        if (area := cv2.contourArea(each)) >= 0.05 * len(each) ** 2
    ]
    if nested:
        rounded = [
            rounded[index]
            for index in _sharing_a_middle(
                np.array([cv2.boundingRect(each) for each, _ in rounded])
            )
        ]
    ellipses = []
    for outline, area in rounded:
        points = outline[:: len(outline) // 48 + 1, 0].astype(np.float64).view(np.complex128)[:, 0]
        ellipse = Ellipse.through(points)
        plump = _FLATTEST * abs(ellipse.major) < abs(ellipse.minor)
        if (
            plump
            and ellipse.radius >= _SMALLEST_RADIUS
            and abs(area / np.pi / ellipse.radius**2 - 1) < 0.02 + 0.3 / ellipse.radius
        ):
            ellipses.append(ellipse)
    return ellipses


def _sharing_a_middle(boxes: Array) -> list[int]:
    """Indices into (n, 4) boxes: left, top, width, height."""
    left, top, width, height = boxes.reshape(-1, 4).T
    order = np.argsort(left + width / 2)
    across, down, reach = (
        (left + width / 2)[order],
        (top + height / 2)[order],
        (1.5 + 0.03 * (width + height))[order],
    )
    sharing = np.zeros(len(order), bool)
    # Sorted by column, a box need only be compared with its next few neighbours.
    for step in range(1, len(order)):
        gaps = across[step:] - across[:-step]
        if gaps.min() > reach.max():
            break
        close = np.hypot(gaps, down[step:] - down[:-step]) < np.maximum(reach[step:], reach[:-step])
        sharing[step:] |= close
        sharing[:-step] |= close
    return order[sharing].tolist()


def refine(grey: Array, ellipses: list[Ellipse]) -> list[Edge]:
    """Look across each outline for its edge, and fit again. Those with no edge are dropped."""
    edges: list[Edge] = []
    for first in range(0, len(ellipses), 256):
        rough = _edges(grey, ellipses[first : first + 256])
        edges += _edges(grey, [edge.ellipse for edge in rough if edge.score > 0.5])
    return edges


def _edges(grey: Array, ellipses: list[Ellipse]) -> list[Edge]:
    if not ellipses:
        return []
    centres, majors, minors = np.array(
        [(each.centre, each.major, each.minor) for each in ellipses]
    ).T[..., None]
    outlines = centres + majors * _AROUND.real + minors * _AROUND.imag
    normals = (
        majors / np.abs(majors) ** 2 * _AROUND.real + minors / np.abs(minors) ** 2 * _AROUND.imag
    )
    normals *= np.clip(0.06 * np.abs(minors), 2.5, 10) / np.abs(normals)
    samples = (
        (outlines[..., None] + normals[..., None] * _ACROSS)
        .astype(np.complex64)
        .reshape(-1, len(_ACROSS), 1)
    )
    profiles = cv2.remap(
        grey, samples.view(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    profiles = profiles.reshape(*outlines.shape, -1).astype(np.float32)
    steps = profiles[..., -1] - profiles[..., 0]
    typical = np.median(steps, axis=1, keepdims=True)
    # The centroid of the squared slope, which noise on the flat parts hardly moves.
    slopes = np.maximum(np.diff(profiles) * np.sign(typical)[..., None], 0) ** 2
    points = outlines + normals * (
        slopes @ (_ACROSS[1:] + _ACROSS[:-1]) / 2 / (slopes.sum(axis=2) + 1e-6)
    )
    strong = steps * np.sign(typical) > np.maximum(0.4 * np.abs(typical), 3)
    contrasts = typical[:, 0] / (profiles.max(axis=2).mean(axis=1) + 1)

    edges = []
    for own, usable, contrast in zip(points, strong, contrasts.tolist(), strict=True):
        if np.count_nonzero(usable) > len(own) / 2:
            ellipse = Ellipse.through(own[usable])
            if abs(ellipse.minor) > 1:
                fitting = usable & (np.abs(ellipse.misses(own)) < 0.25 + 0.015 * ellipse.radius)
                edges.append(
                    Edge(ellipse, own[fitting], contrast, np.count_nonzero(fitting) / len(own))
                )
    return edges
