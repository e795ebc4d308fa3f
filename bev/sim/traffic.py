"""Vehicles that keep their lane, follow by the intelligent driver model, slow for bends and halt at stop lines."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bev.arrays import Array
from bev.sim import things
from bev.sim.streets import Path, Street, StreetPlan
from bev.sim.things import Thing

ACCELERATION, COMFORTABLE_BRAKING, HARDEST_BRAKING, CORNERING = 1.6, 2.0, 8.0, 2.0  # m/s^2
HEADWAY, STANDING_GAP, PAUSE = 1.4, 2.5, 1.5  # s, m, s


@dataclass(eq=False)
class Driver:
    thing: Thing
    distance: float  # of the vehicle's middle, along its lane
    cruise: float
    speed: float = 0.0
    stop_passed: float = -np.inf
    waited: float = 0.0


@dataclass(eq=False)
class Lane:
    path: Path
    stop_lines: list[float]
    drivers: list[Driver] = field(default_factory=list)

    @cached_property
    def _speed_limits(self) -> Array:
        bend = np.abs(np.gradient(self.path.headings, self.path.distances)) + 1e-6
        # The fastest speed from which every later bend can still be reached by braking gently.
        braking = 2 * COMFORTABLE_BRAKING * 0.6 * self.path.distances
        return np.sqrt(np.minimum.accumulate((CORNERING / bend + braking)[::-1])[::-1] - braking)

    def advance(self, seconds: float, intruder: Driver | None = None) -> None:
        """`intruder` is a vehicle in this lane that someone else drives."""
        queue = sorted(
            self.drivers + ([intruder] if intruder else []), key=lambda driver: -driver.distance
        )
        rear_ahead, speed_ahead = self.path.length + STANDING_GAP, 0.0
        for driver in queue:
            if driver is not intruder:
                self._drive(driver, rear_ahead, speed_ahead, seconds)
            rear_ahead, speed_ahead = driver.distance - driver.thing.size[0] / 2, driver.speed

    def desired_speed(self, driver: Driver) -> float:
        return min(
            driver.cruise,
            float(np.interp(driver.distance, self.path.distances, self._speed_limits)),
        )

    def _drive(self, driver: Driver, rear_ahead: float, speed_ahead: float, seconds: float) -> None:
        nose = driver.distance + driver.thing.size[0] / 2
        crowding = _crowding(driver.speed, rear_ahead - nose, speed_ahead)
        line = next(
            (line for line in self.stop_lines if line > max(driver.stop_passed, nose - 1)), None
        )
        if line is not None:
            crowding = max(crowding, _crowding(driver.speed, line + STANDING_GAP - nose, 0.0))
            driver.waited += seconds * (line - nose < 1.5 and driver.speed < 0.3)
            if driver.waited > PAUSE:
                driver.stop_passed, driver.waited = line, 0.0
        acceleration = ACCELERATION * (
            1 - (driver.speed / self.desired_speed(driver)) ** 4 - crowding
        )
        driver.speed = max(driver.speed + max(acceleration, -HARDEST_BRAKING) * seconds, 0.0)
        driver.distance += driver.speed * seconds


def _crowding(speed: float, gap: float, speed_ahead: float) -> float:
    closing = speed * (speed - speed_ahead) / (2 * (ACCELERATION * COMFORTABLE_BRAKING) ** 0.5)
    return ((STANDING_GAP + max(speed * HEADWAY + closing, 0)) / max(gap, 0.1)) ** 2


def lay_lanes(plan: StreetPlan, rng: np.random.Generator) -> list[Lane]:
    """Every lane with its vehicles; the main street's forward lanes come first. Traffic keeps right."""
    lanes = []
    stops = [junction for junction in plan.junctions if rng.random() < 0.3]
    spacing = rng.uniform(18, 60)
    for street in plan.streets:
        for way in (1, -1):
            for index in range(street.lanes):
                path = _lane_path(plan, street, way, index)
                lines = (
                    sorted(path.locate(stop)[0] - 9 for stop in stops)
                    if street is plan.streets[0]
                    else []
                )
                lanes.append(Lane(path, lines))
                _populate(lanes[-1], spacing, rng)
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
