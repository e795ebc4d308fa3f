"""Concentric-circle targets in one image."""

from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.stereo.ranging.ellipses import Edge, refine, rough_ellipses

SCORE_FLOOR = 0.85  # of a target
_EDGE_FLOOR = 0.75  # the same, of each of its edges
SCORE_SLACK = 0.05  # the threshold lies this share under the best target's score
_PRINTED_CONTRAST = 0.25
_PLAIN_CONTRAST = 0.08
_THINNEST_RING = 0.92  # its inner radius over its outer


@dataclass(frozen=True)
class Circles:
    """A nest of concentric edges, as one camera sees it."""

    edges: list[Edge]  # from the outside in

    @property
    def score(self) -> float:
        """Of its two best edges: a third that is partly hidden takes nothing away."""
        return float(np.mean(sorted(edge.score for edge in self.edges)[-2:]))

    @property
    def centre(self) -> complex:
        """The innermost ellipse's, as u + iv."""
        return self.edges[-1].ellipse.centre


def find_circles(grey: Array, plain: bool = False) -> list[Circles]:
    """Nests of two or more edges, best first. `plain` also takes single and fainter circles."""
    least_contrast = _PLAIN_CONTRAST if plain else _PRINTED_CONTRAST
    edges = [
        edge
        for edge in refine(grey, rough_ellipses(grey, nested=not plain))
        if abs(edge.contrast) >= least_contrast and edge.score >= _EDGE_FLOOR
    ]
    nests = [Circles(_alternating(group)) for group in _concentric_groups(edges)]
    nests = [nest for nest in nests if plain or len(nest.edges) > 1]
    nests.sort(key=lambda nest: -nest.score)
    if plain or not nests:
        return nests  # everyday round things differ too much for the best one to set a threshold
    threshold = max((1 - SCORE_SLACK) * nests[0].score, SCORE_FLOOR)
    return [nest for nest in nests if nest.score >= threshold]


def _concentric_groups(edges: list[Edge]) -> list[list[Edge]]:
    """Those with about the same centre and shape, each group from the largest down."""
    centres = np.array([edge.ellipse.centre for edge in edges])
    stretches = np.array([edge.ellipse.stretch for edge in edges])
    radii = np.array([edge.ellipse.radius for edge in edges])
    order = np.argsort(-radii)
    free = np.ones(len(edges), bool)
    groups = []
    for outer in order:
        if not free[outer]:
            continue
        same_centre = np.abs(centres - centres[outer]) < 0.7 + 0.09 * radii[outer]
        same_shape = np.abs(stretches - stretches[outer]) < 0.15 + 1.2 / radii
        members = free & same_centre & same_shape
        members[outer] = True
        groups.append([edges[index] for index in order[members[order]]])
        free &= ~members
    return groups


def _alternating(edges: list[Edge]) -> list[Edge]:
    """Rings are dark and light in turn, and wider than a line."""
    kept = edges[:1]
    for edge in edges[1:]:
        outer = kept[-1]
        alternates = edge.contrast * outer.contrast < 0
        if alternates and edge.ellipse.radius < _THINNEST_RING * outer.ellipse.radius:
            kept.append(edge)
    return kept
