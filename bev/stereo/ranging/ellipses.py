"""Finding elliptical edges in a grey image, to a few hundredths of a pixel.

Thresholded outlines give rough ellipses. Profiles across each then place its edge, and the ellipse
is fitted again. Pixels are complex numbers, u + iv.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array

_SMALLEST_RADIUS = 2.5  # pixels
_FLATTEST = 0.35  # the minor axis over the major
_SHORTEST_OUTLINE = 12  # pixels
_LEAST_COMPACTNESS = 0.05  # an outline's area over its length squared; a circle's is about 0.1
_FITTED_POINTS = 48  # of an outline, at most
_AROUND = np.exp(2j * np.pi * np.arange(64) / 64)  # where profiles cross an ellipse
_ACROSS = np.linspace(-1, 1, 11)  # where a profile is sampled, from the inside out
_AT_ONCE = 256  # ellipses; `cv2.remap` takes under 32,768 rows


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
        offsets = (points - origin).astype(np.complex64)[:, None].view(np.float32)
        (u, v), (width, height), degrees = cv2.fitEllipse(offsets)
        rotation = complex(np.cos(np.radians(degrees)), np.sin(np.radians(degrees)))
        return cls(complex(u, v) + origin, 1j * rotation * height / 2, -rotation * width / 2)

    @property
    def radius(self) -> float:
        """Of the circle with the same area."""
        return float(abs(self.major) * abs(self.minor)) ** 0.5

    @property
    def half_height(self) -> float:
        """Rows from the centre to the top."""
        return abs(complex(self.major.imag, self.minor.imag))

    @property
    def stretch(self) -> complex:
        """0 for a circle; equal for ellipses of one shape and direction."""
        return (self.major**2 + self.minor**2) / (abs(self.major) ** 2 + abs(self.minor) ** 2)

    def residuals(self, points: Array) -> Array:
        """About how many pixels outside each point lies."""
        offsets = points - self.centre
        in_radii = np.hypot((offsets / self.major).real, (offsets / self.minor).real)
        return np.abs(offsets) * (1 - 1 / in_radii.clip(1e-9))


@dataclass(frozen=True)
class Edge:
    """An elliptical step in brightness."""

    ellipse: Ellipse
    points: Array  # complex pixels that lie on it
    contrast: float  # outside less inside, over the brighter: positive for a dark inside
    score: float  # the share of its outline along which an edge runs where the ellipse says


def rough_ellipses(grey: Array, nested: bool = False) -> list[Ellipse]:
    """The outlines of patches darker than their surroundings, where they are about elliptical.

    `nested` keeps only those that share their middle with another, before the cost of fitting them.
    """
    outlines = _compact_outlines(grey)
    if nested:
        boxes = np.array([cv2.boundingRect(outline) for outline in outlines])
        outlines = [outlines[index] for index in _sharing_a_middle(boxes)]
    ellipses = []
    for outline in outlines:
        pixels = outline[:: len(outline) // _FITTED_POINTS + 1, 0].astype(np.float64)
        ellipse = Ellipse.through(pixels.view(np.complex128)[:, 0])
        is_plump = _FLATTEST * abs(ellipse.major) < abs(ellipse.minor)
        if not (is_plump and ellipse.radius >= _SMALLEST_RADIUS):
            continue
        area_error = cv2.contourArea(outline) / np.pi / ellipse.radius**2 - 1
        if abs(area_error) < 0.02 + 0.3 / ellipse.radius:
            ellipses.append(ellipse)
    return ellipses


def _compact_outlines(grey: Array) -> list[Array]:
    """Of an adaptive threshold, as OpenCV's contours."""
    window = max(min(grey.shape) // 16, 7) | 1
    local_mean = cv2.blur(grey, (window, window))
    threshold = cv2.addWeighted(local_mean, 0.95, local_mean, 0, -3)
    dark = cv2.compare(cv2.blur(grey, (3, 3)), threshold, cv2.CMP_LT)
    outlines, _ = cv2.findContours(dark, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    return [
        outline
        for outline in outlines
        if len(outline) >= _SHORTEST_OUTLINE
        and cv2.contourArea(outline) >= _LEAST_COMPACTNESS * len(outline) ** 2
    ]


def _sharing_a_middle(boxes: Array) -> list[int]:
    """Indices into (n, 4) boxes: left, top, width, height."""
    left, top, width, height = boxes.reshape(-1, 4).T
    order = np.argsort(left + width / 2)
    u = (left + width / 2)[order]
    v = (top + height / 2)[order]
    tolerance = (1.5 + 0.03 * (width + height))[order]  # pixels
    sharing = np.zeros(len(order), bool)
    # Sorted by column, a box need only be compared with its next few neighbours.
    for step in range(1, len(order)):
        gaps = u[step:] - u[:-step]
        if gaps.min() > tolerance.max():
            break
        distances = np.hypot(gaps, v[step:] - v[:-step])
        close = distances < np.maximum(tolerance[step:], tolerance[:-step])
        sharing[step:] |= close
        sharing[:-step] |= close
    return order[sharing].tolist()


def refine(grey: Array, ellipses: list[Ellipse]) -> list[Edge]:
    """Look across each outline for its edge, and fit again. Those with no edge are dropped."""
    edges: list[Edge] = []
    for first in range(0, len(ellipses), _AT_ONCE):
        rough = _edges(grey, ellipses[first : first + _AT_ONCE])
        edges += _edges(grey, [edge.ellipse for edge in rough if edge.score > 0.5])
    return edges


def _edges(grey: Array, ellipses: list[Ellipse]) -> list[Edge]:
    if not ellipses:
        return []
    outlines, normals = _crossings(ellipses)
    profiles = _profiles(grey, outlines, normals)
    steps = profiles[..., -1] - profiles[..., 0]  # outside less inside
    typical = np.median(steps, axis=1, keepdims=True)
    polarity = np.sign(typical)

    # The edge is the centroid of the squared slope, which noise on the flat parts hardly moves.
    slopes = np.maximum(np.diff(profiles) * polarity[..., None], 0) ** 2
    centroids = slopes @ (_ACROSS[1:] + _ACROSS[:-1]) / 2 / (slopes.sum(axis=2) + 1e-6)
    points = outlines + normals * centroids
    strong = steps * polarity > np.maximum(0.4 * np.abs(typical), 3)
    contrasts = typical[:, 0] / (profiles.max(axis=2).mean(axis=1) + 1)

    edges = []
    for own, usable, contrast in zip(points, strong, contrasts.tolist(), strict=True):
        if np.count_nonzero(usable) <= len(own) / 2:
            continue
        ellipse = Ellipse.through(own[usable])
        if abs(ellipse.minor) > 1:
            inliers = usable & (np.abs(ellipse.residuals(own)) < 0.25 + 0.015 * ellipse.radius)
            score = np.count_nonzero(inliers) / len(own)
            edges.append(Edge(ellipse, own[inliers], contrast, score))
    return edges


def _crossings(ellipses: list[Ellipse]) -> tuple[Array, Array]:
    """Two (ellipses, 64): points on each outline, and outward normals half a profile long."""
    axes = np.array([(each.centre, each.major, each.minor) for each in ellipses])
    centres, majors, minors = axes.T[..., None]
    cos = _AROUND.real
    sin = _AROUND.imag
    outlines = centres + majors * cos + minors * sin
    normals = majors / np.abs(majors) ** 2 * cos + minors / np.abs(minors) ** 2 * sin
    normals *= np.clip(0.06 * np.abs(minors), 2.5, 10) / np.abs(normals)
    return outlines, normals


def _profiles(grey: Array, outlines: Array, normals: Array) -> Array:
    """(ellipses, 64, 11): the grey levels along each normal."""
    samples = (outlines[..., None] + normals[..., None] * _ACROSS).astype(np.complex64)
    pixels = samples.reshape(-1, len(_ACROSS), 1).view(np.float32)
    levels = cv2.remap(grey, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return levels.reshape(*outlines.shape, -1).astype(np.float32)
