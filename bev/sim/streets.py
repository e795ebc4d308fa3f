"""The street plan: one winding main street, with side streets at its junctions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array

TURN_RADIUS = 14.0
SIDE_STREET_LENGTH = 70


@dataclass(frozen=True)
class Path:
    points: Array  # (n, 2), about a metre apart

    @cached_property
    def distances(self) -> Array:
        return np.concatenate([[0], np.cumsum(np.hypot(*np.diff(self.points, axis=0).T))])

    @cached_property
    def headings(self) -> Array:
        return np.unwrap(np.arctan2(*np.gradient(self.points, axis=0).T[::-1]))

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def at(self, distance: ArrayLike, left: ArrayLike = 0.0) -> Array:
        """(..., 3): x, y and heading, `left` metres beside the path."""
        where, aside = np.asarray(distance), np.asarray(left)
        x, y, heading = (
            np.interp(where, self.distances, values) for values in (*self.points.T, self.headings)
        )
        return np.stack(
            np.broadcast_arrays(x - aside * np.sin(heading), y + aside * np.cos(heading), heading),
            -1,
        )

    def beside(self, left: ArrayLike) -> "Path":
        return Path(self.at(self.distances, left)[:, :2])

    def locate(self, point: Array) -> tuple[float, float]:
        """How far along the path a point is, and how far to its left."""
        nearest = int(np.argmin(np.hypot(*(self.points - point).T)))
        (dx, dy), heading = point - self.points[nearest], self.headings[nearest]
        along = dx * np.cos(heading) + dy * np.sin(heading)
        return float(self.distances[nearest] + along), float(
            dy * np.cos(heading) - dx * np.sin(heading)
        )


@dataclass(frozen=True)
class Street:
    centre: Path
    lanes: int  # each way
    lane_width: float
    verges: tuple[
        float, float
    ]  # paved width beyond the lanes, right and left: a shoulder, or room to park

    def kerb(self, side: int) -> float:
        """The signed offset of the left (+1) or right (-1) kerb."""
        return side * (self.lanes * self.lane_width + self.verges[side > 0])

    def outline(self, margin: float = 0.0) -> Array:
        right, left = (
            self.centre.beside(self.kerb(side) + side * margin).points for side in (-1, 1)
        )
        return np.concatenate([right, left[::-1]])

    def covers(self, points: Array, margin: float = 0.0) -> Array:
        """Whether each of (n, 2) points is on the street, give or take half a metre."""
        middle = self.centre.beside((self.kerb(1) + self.kerb(-1)) / 2).points
        squares = (points**2).sum(axis=1)[:, None] - 2 * points @ middle.T + (middle**2).sum(axis=1)
        return (
            squares.min(axis=1, initial=np.inf) < ((self.kerb(1) - self.kerb(-1)) / 2 + margin) ** 2
        )


@dataclass(frozen=True)
class StreetPlan:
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


def plan_streets(rng: np.random.Generator, length: float) -> StreetPlan:
    curvature: list[float] = []
    branches: list[
        tuple[int, float, float]
    ] = []  # from which point, how far ahead of it, at what angle
    while len(curvature) < length:
        curvature += [0.0] * rng.integers(12, 35)
        # Bending back toward the first heading keeps the street from crossing itself.
        side = -np.sign(sum(curvature)) if abs(sum(curvature)) > 0.3 else rng.choice([-1, 1])
        feature = rng.choice(["bend", "junction", "turn"], p=[0.5, 0.38, 0.12])
        if feature == "bend":
            radius = rng.uniform(40, 140)
            curvature += [side / radius] * int(min(radius * rng.uniform(0.25, 0.8), 60))
        elif feature == "junction":
            skew, sides = rng.uniform(-0.25, 0.25), [[-1], [1], [-1, 1]][rng.integers(3)]
            branches += [(len(curvature) + 15, 0.0, way * np.pi / 2 + skew) for way in sides]
            curvature += [0.0] * 35
        else:
            branches.append((len(curvature) - 1, TURN_RADIUS, 0.0))
            curvature += [side / TURN_RADIUS] * round(TURN_RADIUS * np.pi / 2) + [0.0] * 20
    main = _street(
        rng,
        _integrate(np.zeros(2), rng.uniform(-np.pi, np.pi), np.array(curvature)),
        rng.integers(1, 3),
    )
    streets, junctions = [main], []
    for index, ahead, angle in branches:
        start, heading = main.centre.points[index], main.centre.headings[index]
        bend = np.where(np.arange(SIDE_STREET_LENGTH + ahead) > 25, rng.uniform(-0.008, 0.008), 0)
        streets.append(_street(rng, _integrate(start, heading + angle, bend), 1))
        junctions.append(start)
    return StreetPlan(streets, junctions)


def _integrate(start: Array, heading: float, curvature: Array) -> Path:
    headings = heading + np.cumsum(curvature)
    steps = np.stack([np.cos(headings), np.sin(headings)], axis=1)
    return Path(start + np.cumsum(steps, axis=0) - steps[0])


def _street(rng: np.random.Generator, centre: Path, lanes: int | np.integer) -> Street:
    right, left = (
        rng.uniform(2.6, 3.0) if rng.random() < 0.6 else rng.uniform(0.5, 0.9) for _ in range(2)
    )
    return Street(centre, int(lanes), rng.uniform(3.4, 3.9), (right, left))
