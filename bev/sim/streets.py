"""The street plan: one winding main street, with side streets at its junctions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array

TURN_RADIUS = 14.0  # metres, of a right-angled turn
SIDE_STREET_LENGTH = 70  # metres
_SIDE_STREETS_AT_A_JUNCTION = ([-1], [1], [-1, 1])  # right, left or both


@dataclass(frozen=True)
class Path:
    """A polyline on the ground, with positions given as distances along it."""

    points: Array  # (n, 2), about a metre apart

    @cached_property
    def distances(self) -> Array:
        dx, dy = np.diff(self.points, axis=0).T
        return np.concatenate([[0], np.cumsum(np.hypot(dx, dy))])

    @cached_property
    def headings(self) -> Array:
        dx, dy = np.gradient(self.points, axis=0).T
        return np.unwrap(np.arctan2(dy, dx))

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def at(self, distance: ArrayLike, left: ArrayLike = 0.0) -> Array:
        """(..., 3): x, y and heading, `left` metres beside the path."""
        along = np.asarray(distance)
        aside = np.asarray(left)
        heading = np.interp(along, self.distances, self.headings)
        x = np.interp(along, self.distances, self.points[:, 0]) - aside * np.sin(heading)
        y = np.interp(along, self.distances, self.points[:, 1]) + aside * np.cos(heading)
        return np.stack(np.broadcast_arrays(x, y, heading), axis=-1)

    def beside(self, left: ArrayLike) -> "Path":
        return Path(self.at(self.distances, left)[:, :2])

    def locate(self, point: Array) -> tuple[float, float]:
        """How far along the path a point is, and how far to its left."""
        nearest = int(np.argmin(np.hypot(*(self.points - point).T)))
        dx, dy = point - self.points[nearest]
        heading = self.headings[nearest]
        ahead = dx * np.cos(heading) + dy * np.sin(heading)
        left = dy * np.cos(heading) - dx * np.sin(heading)
        return float(self.distances[nearest] + ahead), float(left)


@dataclass(frozen=True)
class Street:
    """A two-way road. A `side` is +1 for its left and -1 for its right."""

    centre: Path
    lanes: int  # each way
    lane_width: float
    verges: tuple[float, float]  # right and left

    def verge(self, side: int) -> float:
        """The width of road beyond the lanes: a shoulder, or room to park."""
        right, left = self.verges
        return left if side > 0 else right

    def kerb(self, side: int) -> float:
        """The signed offset of the left (+1) or right (-1) kerb."""
        return side * (self.lanes * self.lane_width + self.verge(side))

    def outline(self, margin: float = 0.0) -> Array:
        """(corners, 2): the polygon of the road, grown by `margin` on each side."""
        right = self.centre.beside(self.kerb(-1) - margin).points
        left = self.centre.beside(self.kerb(1) + margin).points
        return np.concatenate([right, left[::-1]])

    def covers(self, points: Array, margin: float = 0.0) -> Array:
        """Whether each of (n, 2) points is on the street, give or take half a metre."""
        middle = self.centre.beside((self.kerb(1) + self.kerb(-1)) / 2).points
        squares = (points**2).sum(axis=1)[:, None] - 2 * points @ middle.T + (middle**2).sum(axis=1)
        half_width = (self.kerb(1) - self.kerb(-1)) / 2 + margin
        return squares.min(axis=1, initial=np.inf) < half_width**2


@dataclass(frozen=True)
class StreetPlan:
    """All the streets of a town."""

    streets: list[Street]  # the main street first; each of the others leads away from it
    junctions: list[Array]  # where they meet

    def crossed(self, street: Street, points: Array, margin: float = 0.0) -> Array:
        """Whether each point is on any street but this one."""
        covered = [other.covers(points, margin) for other in self.streets if other is not street]
        return np.any([np.zeros(len(points), bool), *covered], axis=0)

    @cached_property
    def lane_lines(self) -> list[tuple[Array, bool]]:
        """Polylines that break at junctions, and whether each parts the two directions."""
        lines = []
        for street in self.streets:
            for index in range(1 - street.lanes, street.lanes):
                points = street.centre.beside(index * street.lane_width).points
                free = ~self.crossed(street, points, 1.0)
                breaks = np.flatnonzero(np.diff(free)) + 1
                runs = zip(np.split(points, breaks), np.split(free, breaks), strict=True)
                lines += [(run, index == 0) for run, kept in runs if kept[0] and len(run) > 2]
        return lines


class _Branch(NamedTuple):
    """Where a side street leaves the main one."""

    point: int  # of the main street's centre line
    extra_length: float  # metres
    angle: float


def plan_streets(rng: np.random.Generator, length: float) -> StreetPlan:
    """A main street of at least `length` metres, and its side streets."""
    curvature, branches = _wind(rng, length)
    centre = _integrate(np.zeros(2), rng.uniform(-np.pi, np.pi), np.array(curvature))
    streets = [_street(rng, centre, lanes=rng.integers(1, 3))]
    junctions = []
    for branch in branches:
        start = centre.points[branch.point]
        heading = centre.headings[branch.point] + branch.angle
        distances = np.arange(SIDE_STREET_LENGTH + branch.extra_length)
        bend = np.where(distances > 25, rng.uniform(-0.008, 0.008), 0)
        streets.append(_street(rng, _integrate(start, heading, bend), lanes=1))
        junctions.append(start)
    return StreetPlan(streets, junctions)


def _wind(rng: np.random.Generator, length: float) -> tuple[list[float], list[_Branch]]:
    """The main street's curvature at each metre: straights, and bends, junctions or turns."""
    curvature: list[float] = []
    branches = []
    while len(curvature) < length:
        curvature += [0.0] * rng.integers(12, 35)
        # Bending back toward the first heading keeps the street from crossing itself.
        heading = sum(curvature)
        side = -np.sign(heading) if abs(heading) > 0.3 else rng.choice([-1, 1])
        feature = rng.choice(["bend", "junction", "turn"], p=[0.5, 0.38, 0.12])
        if feature == "bend":
            radius = rng.uniform(40, 140)
            angle = rng.uniform(0.25, 0.8)
            curvature += [side / radius] * int(min(radius * angle, 60))
        elif feature == "junction":
            skew = rng.uniform(-0.25, 0.25)
            for way in _SIDE_STREETS_AT_A_JUNCTION[rng.integers(3)]:
                branches.append(_Branch(len(curvature) + 15, 0.0, way * np.pi / 2 + skew))
            curvature += [0.0] * 35
        else:  # the main street turns, and a side street goes straight on
            branches.append(_Branch(len(curvature) - 1, TURN_RADIUS, 0.0))
            curvature += [side / TURN_RADIUS] * round(TURN_RADIUS * np.pi / 2)
            curvature += [0.0] * 20
    return curvature, branches


def _integrate(start: Array, heading: float, curvature: Array) -> Path:
    headings = heading + np.cumsum(curvature)
    steps = np.stack([np.cos(headings), np.sin(headings)], axis=1)
    return Path(start + np.cumsum(steps, axis=0) - steps[0])


def _street(rng: np.random.Generator, centre: Path, lanes: int | np.integer) -> Street:
    verges = (_verge(rng), _verge(rng))
    return Street(centre, int(lanes), rng.uniform(3.4, 3.9), verges)


def _verge(rng: np.random.Generator) -> float:
    has_parking = rng.random() < 0.6
    return rng.uniform(2.6, 3.0) if has_parking else rng.uniform(0.5, 0.9)
