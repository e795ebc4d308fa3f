"""Concentric-circle targets in one image."""

from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.stereo.ranging.ellipses import Edge, Ellipse, refine, rough_ellipses

SCORE_FLOOR, _EDGE_FLOOR = 0.85, 0.75
SCORE_SLACK = 0.05  # the threshold lies this share under the best target's score
_PRINTED_CONTRAST, _PLAIN_CONTRAST = 0.25, 0.08


@dataclass(frozen=True)
class Circles:
    edges: list[Edge]  # from the outside in

    @property
    def score(self) -> float:
        """Of its two best edges: a third that is partly hidden takes nothing away."""
        return float(np.mean(sorted(edge.score for edge in self.edges)[-2:]))

    @property
    def centre(self) -> complex:
        return self.edges[-1].ellipse.centre


def find_circles(grey: Array, plain: bool = False) -> list[Circles]:
    """Nests of two or more edges, best first. `plain` also takes single circles, and fainter ones."""
    rough = rough_ellipses(grey, nested=not plain)
    least = _PLAIN_CONTRAST if plain else _PRINTED_CONTRAST
    edges = [
        edge
        for edge in refine(grey, rough)
        if abs(edge.contrast) >= least and edge.score >= _EDGE_FLOOR
    ]
    found = [
        Circles(_alternating([edges[index] for index in nest]))
        for nest in _nests([edge.ellipse for edge in edges])
    ]
    found = sorted(
        (each for each in found if plain or len(each.edges) > 1), key=lambda each: -each.score
    )
    if plain or not found:
        return found  # everyday round things differ too much for the best one to set a threshold
    threshold = max((1 - SCORE_SLACK) * found[0].score, SCORE_FLOOR)
    return [each for each in found if each.score >= threshold]


def _nests(ellipses: list[Ellipse]) -> list[list[int]]:
    """Groups with about the same centre and shape, each from the largest down."""
    centres, stretches = (
        np.array([(each.centre, each.stretch) for each in ellipses]).reshape(-1, 2).T
    )
    radii, free, nests = (
        np.array([each.radius for each in ellipses]),
        np.ones(len(ellipses), bool),
        [],
    )
    order = np.argsort(-radii)
    for outer in order:
        if free[outer]:
            same_centre = np.abs(centres - centres[outer]) < 0.7 + 0.09 * radii[outer]
            members = (
                free & same_centre & (np.abs(stretches - stretches[outer]) < 0.15 + 1.2 / radii)
            )
            members[outer] = True
            nests.append(order[members[order]].tolist())
            free &= ~members
    return nests


def _alternating(edges: list[Edge]) -> list[Edge]:
    """Rings are dark and light in turn, and wider than a line."""
    kept = edges[:1]
    for edge in edges[1:]:
        if (
            edge.contrast * kept[-1].contrast < 0
            and edge.ellipse.radius < 0.92 * kept[-1].ellipse.radius
        ):
            kept.append(edge)
    return kept
