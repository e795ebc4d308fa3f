"""Vehicles that keep their lane, slow for bends and halt at stop lines.

They follow by the intelligent driver model (Treiber, Hennecke and Helbing, 2000):

    dv/dt = a (1 - (v / v0)^4 - (s* / s)^2),    s* = s0 + v T + v (v - v_ahead) / (2 sqrt(a b))

where s is the gap to whatever is ahead, and v0 the desired speed.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from bev.arrays import Array
from bev.sim import things
from bev.sim.streets import Path, Street, StreetPlan
from bev.sim.things import Thing

ACCELERATION = 1.6  # a, in m/s^2 as are the next three
COMFORTABLE_BRAKING = 2.0  # b
HARDEST_BRAKING = 8.0
CORNERING = 2.0  # sideways
HEADWAY = 1.4  # T, seconds
STANDING_GAP = 2.5  # s0, metres
PAUSE = 1.5  # seconds at a stop line
_AT_THE_LINE = 1.5  # metres
_HALTED = 0.3  # m/s
_LINE_BEFORE_JUNCTION = 9  # metres
_SHARE_WITH_STOP_LINES = 0.3  # of junctions


@dataclass(eq=False)
class Driver:
    """A vehicle in a lane, in metres and seconds."""

    thing: Thing
    distance: float  # of the vehicle's middle, along its lane
    cruise: float  # its speed on a free, straight road
    speed: float = 0.0
    stop_passed: float = -np.inf  # the last stop line that it has waited at
    waited: float = 0.0


@dataclass(eq=False)
class Lane:
    """A path, the distances of its stop lines, and its vehicles."""

    path: Path
    stop_lines: list[float]
    drivers: list[Driver] = field(default_factory=list)

    @cached_property
    def _speed_limits(self) -> Array:
        curvature = np.abs(np.gradient(self.path.headings, self.path.distances)) + 1e-6
        # The fastest speed from which every later bend can still be reached by braking gently:
        # v(d)^2 = min over d' >= d of (CORNERING / curvature(d') + 2 b' (d' - d)).
        braking = 2 * COMFORTABLE_BRAKING * 0.6 * self.path.distances
        from_the_start = CORNERING / curvature + braking
        return np.sqrt(np.minimum.accumulate(from_the_start[::-1])[::-1] - braking)

    def advance(self, seconds: float, intruder: Driver | None = None) -> None:
        """`intruder` is a vehicle in this lane that someone else drives."""
        vehicles = [*self.drivers, intruder] if intruder else self.drivers
        # The lane's end stands before the first vehicle.
        rear_ahead = self.path.length + STANDING_GAP
        speed_ahead = 0.0
        for driver in sorted(vehicles, key=lambda driver: -driver.distance):
            if driver is not intruder:
                self._drive(driver, rear_ahead, speed_ahead, seconds)
            rear_ahead = driver.distance - driver.thing.size[0] / 2
            speed_ahead = driver.speed

    def desired_speed(self, driver: Driver) -> float:
        """v0: the driver's own, or what the bends ahead allow."""
        limit = np.interp(driver.distance, self.path.distances, self._speed_limits)
        return min(driver.cruise, float(limit))

    def _drive(self, driver: Driver, rear_ahead: float, speed_ahead: float, seconds: float) -> None:
        nose = driver.distance + driver.thing.size[0] / 2
        interaction = _interaction(driver.speed, rear_ahead - nose, speed_ahead)
        behind = max(driver.stop_passed, nose - 1)
        line = next((line for line in self.stop_lines if line > behind), None)
        if line is not None:
            gap_to_line = line + STANDING_GAP - nose
            interaction = max(interaction, _interaction(driver.speed, gap_to_line, 0.0))
            if line - nose < _AT_THE_LINE and driver.speed < _HALTED:
                driver.waited += seconds
            if driver.waited > PAUSE:
                driver.stop_passed = line
                driver.waited = 0.0
        free_road = 1 - (driver.speed / self.desired_speed(driver)) ** 4
        acceleration = max(ACCELERATION * (free_road - interaction), -HARDEST_BRAKING)
        driver.speed = max(driver.speed + acceleration * seconds, 0.0)
        driver.distance += driver.speed * seconds


def _interaction(speed: float, gap: float, speed_ahead: float) -> float:
    """(s* / s)^2."""
    closing = speed * (speed - speed_ahead) / (2 * (ACCELERATION * COMFORTABLE_BRAKING) ** 0.5)
    desired_gap = STANDING_GAP + max(speed * HEADWAY + closing, 0)
    return (desired_gap / max(gap, 0.1)) ** 2


def lay_lanes(plan: StreetPlan, rng: np.random.Generator) -> list[Lane]:
    """Every lane with its vehicles, the main street's forward lanes first. Traffic keeps right."""
    lanes = []
    stops = [junction for junction in plan.junctions if rng.random() < _SHARE_WITH_STOP_LINES]
    spacing = rng.uniform(18, 60)
    for street in plan.streets:
        own_stops = stops if street is plan.streets[0] else []
        for way, index in product((1, -1), range(street.lanes)):
            path = _lane_path(plan, street, way, index)
            stop_lines = [path.locate(stop)[0] - _LINE_BEFORE_JUNCTION for stop in own_stops]
            lane = Lane(path, sorted(stop_lines))
            _populate(lane, spacing, rng)
            lanes.append(lane)
    return lanes


def _lane_path(plan: StreetPlan, street: Street, way: int, index: int) -> Path:
    points = street.centre.beside(-way * (index + 0.5) * street.lane_width).points
    if street is not plan.streets[0]:
        # Side streets give way for ever: their lanes end short of the main street.
        points = points[np.argmin(plan.streets[0].covers(points, 3.0)) :]
    return Path(points[::way])


def _populate(lane: Lane, spacing: float, rng: np.random.Generator) -> None:
    distance = 6 + rng.uniform(0, spacing)
    while distance < lane.path.length - 8:
        driver = Driver(things.vehicle(rng), distance, cruise=rng.uniform(6, 11))
        driver.speed = min(lane.desired_speed(driver) * 0.8, (lane.path.length - distance) / 5)
        lane.drivers.append(driver)
        distance += 16 + rng.exponential(spacing)
