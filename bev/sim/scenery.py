"""Lining the streets with buildings, trees, parked cars and people."""

from collections.abc import Callable, Iterator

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


def place_scenery(plan: StreetPlan, ground: Ground, rng: np.random.Generator) -> list[Placed]:
    placed: list[Placed] = []
    for street in plan.streets:
        for side in (-1, 1):
            placed += _parked(plan, street, side, rng)
            setback, spacing = PAVEMENT_WIDTH + rng.uniform(1.5, 12), rng.uniform(4, 25)
            for thing, pose in _row(
                street, side, things.building, (setback, setback + 3), spacing, rng
            ):
                if not ground.is_paved(*_probes(pose, thing.size[:2] + 3)).any():
                    placed.append((thing, pose))
            for make, gap in (
                (things.tree, 22.0),
                (things.street_furniture, 25.0),
                (things.pedestrian, 30.0),
            ):
                beyond = (0.6, 1.5) if make is things.pedestrian else (2.2, 3.2)
                for thing, pose in _row(street, side, make, beyond, gap, rng):
                    room = np.add(thing.size[:2], (2 * STROLL if thing.category else 1, 0.6))
                    if not ground.is_road(*_probes(pose, room)).any():
                        placed.append((thing, pose))
    return placed


def _parked(plan: StreetPlan, street: Street, side: int, rng: np.random.Generator) -> list[Placed]:
    if street.verges[side > 0] < 2:
        return []
    row = list(
        _row(
            street,
            side,
            lambda rng: things.vehicle(rng, False),
            (-2.3, -2.1),
            rng.uniform(4, 22),
            rng,
        )
    )
    in_the_way = plan.crossed(street, np.array([pose[:2] for _, pose in row]).reshape(-1, 2), 7.0)
    return [placed for placed, blocks in zip(row, in_the_way, strict=True) if not blocks]


def _row(
    street: Street,
    side: int,
    make: Callable[[np.random.Generator], Thing],
    beyond_kerb: tuple[float, float],
    mean_gap: float,
    rng: np.random.Generator,
) -> Iterator[Placed]:
    """Things one after another along a kerb, facing the way that the traffic on that side goes."""
    kerb = street.centre.beside(street.kerb(side))
    distance = 0.0
    while True:
        thing = make(rng)
        distance += 1.2 + rng.exponential(mean_gap) + thing.size[0]
        if distance > kerb.length:
            return
        pose = kerb.at(
            distance - thing.size[0] / 2, side * (rng.uniform(*beyond_kerb) + thing.size[1] / 2)
        )
        pose[2] += np.pi * (side > 0) + rng.normal(0, 0.015)
        yield thing, pose


def _probes(pose: Array, size: Array) -> tuple[Array, Array]:
    points = transform_planar(planar_pose(*pose), _PROBES * size)
    return points[..., 0], points[..., 1]
