"""What stands in the world: each thing is a few upright boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.sim.textures import Pattern

# `repeat` is the size of a pattern's tile in metres; at 0, one tile covers each face.
PART = np.dtype(
    [
        ("centre", "f8", 3),
        ("size", "f8", 3),
        ("colour", "f4", 3),
        ("sides", "i4"),
        ("ends", "i4"),
        ("repeat", "f4"),
        ("roughness", "f4"),
    ]
)
Triple = Sequence[float] | Array

# Each kind's share of the traffic, and its smallest and largest length, width and height.
_VEHICLE_SHARES = {"car": 0.84, "truck": 0.11, "bus.rigid": 0.05}
_VEHICLE_SIZES = {
    "car": ((4.0, 1.75, 1.4), (5.1, 2.05, 1.9)),
    "truck": ((6.0, 2.2, 2.6), (8.0, 2.45, 3.3)),
    "bus.rigid": ((9.5, 2.45, 3.0), (11.0, 2.55, 3.4)),
}
_HEAD = (0.22, 0.2, 0.25)
_SKIN = np.array([0.9, 0.7, 0.55])
_BARK = (0.3, 0.22, 0.15)


@dataclass(frozen=True)
class Thing:
    """A vehicle, a pedestrian or a piece of scenery, without its place."""

    category: str  # a nuScenes category; empty for scenery, which has no label
    size: Array  # length, width, height
    parts: Array  # of dtype PART, about the middle of the footprint


def _part(
    size: Triple,
    colour: Triple,
    *,
    x: float = 0,
    foot: float = 0,
    pattern: int = Pattern.PLAIN,
    repeat: float = 0,
    roughness: float = 0.05,
) -> Array:
    """A box whose middle is `x` ahead of the thing's, and whose base is `foot` above the ground."""
    centre = (x, 0, foot + size[2] / 2)
    ends = Pattern.BODY_END if pattern == Pattern.BODY_SIDE else pattern
    return np.array((centre, size, colour, pattern, ends, repeat, roughness), PART)


def _paint(rng: np.random.Generator, saturation: float) -> Array:
    return np.clip(rng.uniform(0.15, 0.9) + rng.normal(0, saturation, 3), 0.03, 1)


def vehicle(rng: np.random.Generator, may_be_large: bool = True) -> Thing:
    """A body, with a cabin on it. Unless it may be large, it is a car."""
    paint = _paint(rng, rng.choice([0.03, 0.3]))
    kind = "car"
    if may_be_large:
        kind = str(rng.choice(list(_VEHICLE_SHARES), p=list(_VEHICLE_SHARES.values())))
    size = rng.uniform(*_VEHICLE_SIZES[kind])
    length, width, height = size
    waist = min(0.6 * height, 1.3)
    top = height - waist
    parts = [_part((length, width, waist), paint, pattern=Pattern.BODY_SIDE)]
    if kind == "car":
        cabin = (length * rng.uniform(0.5, 0.65), width * 0.88, top)
        parts.append(_part(cabin, paint, x=-0.1 * length, foot=waist, pattern=Pattern.CABIN))
    elif kind == "truck":
        cab = (1.7, width, top * 0.7)
        parts.append(_part(cab, paint, x=length / 2 - 0.85, foot=waist, pattern=Pattern.CABIN))
        parts.append(_part((length - 1.9, width, top), _paint(rng, 0.08), x=-0.95, foot=waist))
    else:
        parts.append(_part((length, width, top), paint, foot=waist, pattern=Pattern.CABIN))
    return Thing(f"vehicle.{kind}", size, np.array(parts))


def pedestrian(rng: np.random.Generator) -> Thing:
    size = rng.uniform((0.4, 0.5, 1.55), (0.6, 0.7, 1.9))
    length, width, height = size
    shoulders = height - _HEAD[2]
    body = _part((length, width, shoulders), _paint(rng, 0.3), pattern=Pattern.CLOTHES)
    head = _part(_HEAD, _SKIN * rng.uniform(0.3, 1), foot=shoulders)
    return Thing("human.pedestrian.adult", size, np.array([body, head]))


def building(rng: np.random.Generator) -> Thing:
    size = rng.uniform((8, 7, 3.5), (22, 14, 18))
    pattern = int(rng.choice([Pattern.WINDOWS, Pattern.BANDS, Pattern.PANELS]))
    paint = _paint(rng, 0.08)
    walls = _part(size, paint, pattern=pattern, repeat=rng.uniform(2.2, 4), roughness=0.1)
    return Thing("", size, np.array([walls]))


def tree(rng: np.random.Generator) -> Thing:
    spread = rng.uniform(1.8, 3.5)
    clearance = rng.uniform(2.6, 3.6)
    trunk = _part((0.35, 0.35, clearance), _BARK, roughness=0.2)
    leaves = rng.uniform((0.1, 0.25, 0.05), (0.35, 0.5, 0.2))
    crown = _part((spread, spread, spread), leaves, foot=clearance, roughness=0.3)
    return Thing("", np.array([0.35, 0.35, clearance + spread]), np.array([trunk, crown]))


def street_furniture(rng: np.random.Generator) -> Thing:
    """A pole, or a low cabinet that a network must not take for a car."""
    if rng.random() < 0.6:
        size = np.array([0.18, 0.18, rng.uniform(3, 7)])
    else:
        size = rng.uniform((0.6, 0.5, 0.6), (3, 0.9, 1.4))
    return Thing("", size, np.array([_part(size, _paint(rng, 0.1), roughness=0.15)]))
