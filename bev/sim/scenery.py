"""Lining the streets with buildings, trees, parked cars and people."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bev.arrays import Array
from bev.geometry.poses import planar_pose, transform_planar
from bev.sim import things
from bev.sim.ground import PAVEMENT_WIDTH, Ground
from bev.sim.streets import Street, StreetPlan
from bev.sim.things import Thing

Placed = tuple[Thing, Array]  # with its x, y and heading
STROLL = 8.0  # metres that a pedestrian walks before turning round
_PROBES = np.stack(np.meshgrid(np.linspace(-0.5, 0.5, 7), np.linspace(-0.5, 0.5, 5)), axis=-1)
_PARKING_WIDTH = 2.0  # metres
_CLEAR_OF_JUNCTIONS = 7.0  # metres, for parked cars
# What stands on the pavement: how far beyond the kerb, and the mean gap between two, in metres.
_ROADSIDE = (
    (things.tree, (2.2, 3.2), 22.0),
    (things.street_furniture, (2.2, 3.2), 25.0),
    (things.pedestrian, (0.6, 1.5), 30.0),
)


def place_scenery(plan: StreetPlan, ground: Ground, rng: np.random.Generator) -> list[Placed]:
    """Everything but the traffic, along both sides of every street."""
    placed: list[Placed] = []
    for street in plan.streets:
        for side in (-1, 1):
            placed += _parked_cars(plan, street, side, rng)
            placed += _buildings(ground, street, side, rng)
            placed += _roadside(ground, street, side, rng)
    return placed


def _parked_cars(
    plan: StreetPlan, street: Street, side: int, rng: np.random.Generator
) -> list[Placed]:
    if street.verge(side) < _PARKING_WIDTH:
        return []
    car = partial(things.vehicle, may_be_large=False)
    mean_gap = rng.uniform(4, 22)
    row = list(_row(street, side, car, (-2.3, -2.1), mean_gap, rng))
    positions = np.array([pose[:2] for _, pose in row]).reshape(-1, 2)
    in_the_way = plan.crossed(street, positions, _CLEAR_OF_JUNCTIONS)
    return [placed for placed, blocks in zip(row, in_the_way, strict=True) if not blocks]


def _buildings(
    ground: Ground, street: Street, side: int, rng: np.random.Generator
) -> Iterator[Placed]:
    setback = PAVEMENT_WIDTH + rng.uniform(1.5, 12)
    mean_gap = rng.uniform(4, 25)
    for thing, pose in _row(street, side, things.building, (setback, setback + 3), mean_gap, rng):
        if not ground.is_paved(*_probes(pose, thing.size[:2] + 3)).any():
            yield thing, pose


def _roadside(
    ground: Ground, street: Street, side: int, rng: np.random.Generator
) -> Iterator[Placed]:
    for make, beyond_kerb, mean_gap in _ROADSIDE:
        room_to_walk = 2 * STROLL if make is things.pedestrian else 1
        for thing, pose in _row(street, side, make, beyond_kerb, mean_gap, rng):
            room = np.add(thing.size[:2], (room_to_walk, 0.6))
            if not ground.is_road(*_probes(pose, room)).any():
                yield thing, pose


def _row(
    street: Street,
    side: int,
    make: Callable[[np.random.Generator], Thing],
    beyond_kerb: tuple[float, float],
    mean_gap: float,
    rng: np.random.Generator,
) -> Iterator[Placed]:
    """Things one after another along a kerb, facing as the traffic on that side does."""
    kerb = street.centre.beside(street.kerb(side))
    distance = 0.0
    while True:
        thing = make(rng)
        distance += 1.2 + rng.exponential(mean_gap) + thing.size[0]
        if distance > kerb.length:
            return
        outward = rng.uniform(*beyond_kerb) + thing.size[1] / 2
        pose = kerb.at(distance - thing.size[0] / 2, side * outward)
        facing = np.pi if side > 0 else 0.0
        pose[2] += facing + rng.normal(0, 0.015)
        yield thing, pose


def _probes(pose: Array, size: Array) -> tuple[Array, Array]:
    """The x and y of a lattice of points over a rectangle."""
    points = transform_planar(planar_pose(*pose), _PROBES * size)
    return points[..., 0], points[..., 1]
