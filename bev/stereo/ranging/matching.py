"""Which nest of circles in the left image is which in the right."""

from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.stereo.pair import StereoPair
from bev.stereo.ranging.circles import Circles
from bev.stereo.ranging.ellipses import Ellipse

_LEAST_ROW_TOLERANCE = 2.0  # pixels
_ROW_TOLERANCE = 0.004  # radians
_OTHER_POLARITY = 1e6  # a difference in size that no match survives

_Link = tuple[int, int]  # the indices of a left and a right nest


@dataclass(frozen=True)
class RectifiedNest:
    """A nest in rectified pixels. Each array has an entry for each edge."""

    circles: Circles  # in the raw image
    centres: Array  # u + iv
    half_heights: Array  # unlike a width, the same in both rectified images
    variances: Array  # of a centre's coordinates


def rectify_nests(nests: list[Circles], pair: StereoPair, side: int) -> list[RectifiedNest]:
    """Those of the left (0) or the right (1) image, in their order from left to right.

    Only the edge points are rectified: that is quicker than a whole image, and blurs nothing.
    """
    outlines = [edge.points for nest in nests for edge in nest.edges]
    if not outlines:
        return []
    u, v = pair.rectify_pixels(side, np.concatenate(outlines)[:, None].view(np.float64)).T
    ends = np.cumsum([len(outline) for outline in outlines])
    rectified_outlines = iter(np.split(u + 1j * v, ends))
    rectified = []
    for nest in nests:
        own = [next(rectified_outlines) for _ in nest.edges]
        if all(np.isfinite(points).all() for points in own):
            rectified.append(_fitted(nest, own))
    return sorted(rectified, key=lambda nest: nest.centres[-1].real)


def _fitted(nest: Circles, outlines: list[Array]) -> RectifiedNest:
    ellipses = [Ellipse.through(points) for points in outlines]
    # Around a small circle, neighbouring points share their pixels.
    variances = [
        2 * ellipse.residuals(points).var() / min(len(points), 3 * ellipse.radius)
        for ellipse, points in zip(ellipses, outlines, strict=True)
    ]
    centres = np.array([ellipse.centre for ellipse in ellipses])
    half_heights = np.array([ellipse.half_height for ellipse in ellipses])
    return RectifiedNest(nest, centres, half_heights, np.array(variances) + 1e-5)


def shared_edges(left: RectifiedNest, right: RectifiedNest) -> tuple[Array, Array]:
    """The indices, in each nest, of the edges of the same size that are dark on the same side."""
    left_signs = np.sign([edge.contrast for edge in left.circles.edges])
    right_signs = np.sign([edge.contrast for edge in right.circles.edges])
    differences = np.abs(left.half_heights[:, None] - right.half_heights)
    differences[left_signs[:, None] != right_signs] += _OTHER_POLARITY
    in_left = np.arange(len(differences))
    in_right = differences.argmin(axis=1)
    close = differences[in_left, in_right] < _size_tolerance(left.half_heights)
    return in_left[close], in_right[close]


def match_nests(
    lefts: list[RectifiedNest], rights: list[RectifiedNest], focal: float
) -> list[tuple[RectifiedNest, RectifiedNest]]:
    """By row and size. Equal targets in a row, as on a grid of dots, keep their order."""
    tolerance = max(_LEAST_ROW_TOLERANCE, _ROW_TOLERANCE * focal)
    rows = np.array([nest.centres[-1].imag for nest in rights])
    similarities = {}
    for i, left in enumerate(lefts):
        is_near = np.abs(rows - left.centres[-1].imag) < tolerance + 0.1 * left.half_heights[0]
        for j in np.flatnonzero(is_near).tolist():
            similarity = _similarity(left, rights[j], tolerance)
            if similarity:
                similarities[i, j] = similarity

    matches = []
    while similarities:
        group = {link: similarities.pop(link) for link in _competing(list(similarities))}
        matches += [(lefts[i], rights[j]) for i, j in _best_chain(group)]
    return matches


def _size_tolerance(half_heights: Array) -> Array:
    return 0.6 + 0.04 * half_heights  # pixels


def _similarity(left: RectifiedNest, right: RectifiedNest, row_tolerance: float) -> float:
    """1 for a perfect match, 0 for none."""
    in_left, in_right = shared_edges(left, right)
    if len(in_left) < min(2, len(left.centres), len(right.centres)):
        return 0.0
    offset = (left.centres[in_left] - right.centres[in_right]).mean()  # disparity + i row error
    if not offset.real > 0:
        return 0.0
    heights = left.half_heights[in_left]
    size_error = (np.abs(heights - right.half_heights[in_right]) / _size_tolerance(heights)).mean()
    return max(1 - abs(offset.imag) / row_tolerance - size_error / 2, 0.0)


def _competing(links: list[_Link]) -> set[_Link]:
    """The first link, and all that share a nest with it, directly or through others."""
    group = {links[0]}
    while True:
        lefts = {i for i, _ in group}
        rights = {j for _, j in group}
        grown = {(i, j) for i, j in links if i in lefts or j in rights}
        if grown == group:
            return group
        group = grown


def _best_chain(similarities: dict[_Link, float]) -> list[_Link]:
    """The links of most similarity that keep their order in both images: dynamic programming."""
    ending_at: dict[_Link, tuple[float, list[_Link]]] = {}
    for i, j in sorted(similarities):
        earlier = (best for (left, right), best in ending_at.items() if left < i and right < j)
        total, chain = max(earlier, default=(0.0, []))
        ending_at[i, j] = (total + similarities[i, j], [*chain, (i, j)])
    _, chain = max(ending_at.values())
    return chain
