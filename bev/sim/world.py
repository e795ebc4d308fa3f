"""A seeded town with traffic, and an ego vehicle driving through it."""

from functools import cached_property

import numpy as np

from bev.arrays import Array
from bev.geometry.poses import planar_pose
from bev.geometry.road_map import MapLayer
from bev.sim.ground import KERB_HEIGHT, Ground
from bev.sim.scene import Light, Scene
from bev.sim.scenery import STROLL, place_scenery
from bev.sim.streets import Path, plan_streets
from bev.sim.things import PART, Thing
from bev.sim.traffic import Driver, lay_lanes

_EGO = Thing("", np.array([4.2, 1.85, 1.5]), np.zeros(0, PART))
_AXLE_TO_MIDDLE = 1.2
_START, _VIEW_AHEAD, _TOP_SPEED = 65.0, 75.0, 11.0
_TICK = 0.1


class World:
    """`seconds` is how long the ego can drive before the town's edge comes into view."""

    def __init__(self, seed: int | tuple[int, ...], seconds: float = 20.0) -> None:
        rng = np.random.default_rng(seed)
        self.plan = plan_streets(rng, _START + seconds * _TOP_SPEED + _VIEW_AHEAD)
        self.ground, self.light = Ground(self.plan, rng), Light.random(rng)
        placed = place_scenery(self.plan, self.ground, rng)
        self._lanes = lay_lanes(self.plan, rng)

        self._ego_lane = self._lanes[rng.integers(self.plan.streets[0].lanes)]
        self._ego_lane.drivers[:] = [
            other for other in self._ego_lane.drivers if abs(other.distance - _START) > 16
        ]
        self._ego = Driver(_EGO, _START, cruise=rng.uniform(7, _TOP_SPEED))
        self._ego.speed = self._ego_lane.desired_speed(self._ego) * rng.uniform(0.3, 0.9)
        self._ego_lane.drivers.append(self._ego)
        # Nobody holds the middle of a lane exactly.
        sway = rng.uniform(0.1, 0.45) * np.sin(
            self.route.distances / rng.uniform(5, 12) + rng.uniform(0, 7)
        )
        self._ego_path = self.route.beside(sway)
        self._steered_pose: Array | None = None

        self._movers = [
            (lane, driver)
            for lane in self._lanes
            for driver in lane.drivers
            if driver is not self._ego
        ]
        self._things = [thing for thing, _ in placed] + [driver.thing for _, driver in self._movers]
        self._parts = np.concatenate([thing.parts for thing in self._things])
        self._owners = np.repeat(
            np.arange(len(self._things)), [len(thing.parts) for thing in self._things]
        )
        self._places = np.array([pose for _, pose in placed])
        walks = np.array([thing.category.startswith("human") for thing, _ in placed])
        self._paces = walks * rng.uniform(-0.4, 1.6, len(placed)).clip(0)
        self._heights = np.zeros(len(self._things))
        self._heights[: len(placed)] = walks * KERB_HEIGHT
        self.time = 0.0

    @property
    def route(self) -> Path:
        """The middle of the ego's lane."""
        return self._ego_lane.path

    @property
    def ego_speed(self) -> float:
        return self._ego.speed

    @property
    def world_from_ego(self) -> Array:
        if self._steered_pose is not None:
            return self._steered_pose
        return planar_pose(*self._ego_path.at(self._ego.distance - _AXLE_TO_MIDDLE))

    @cached_property
    def map(self) -> dict[str, MapLayer]:
        """By the map expansion's layer names: a road divider parts the two directions, a lane divider two lanes."""
        layers: dict[str, MapLayer] = {
            "drivable_area": MapLayer.of_areas([street.outline() for street in self.plan.streets])
        }
        for name, parts_directions in (("road_divider", True), ("lane_divider", False)):
            if lines := [
                line for line, is_centre in self.plan.lane_lines if is_centre == parts_directions
            ]:
                layers[name] = MapLayer.of_lines(lines)
        return layers

    def steer(self, world_from_ego: Array, speed: float) -> None:
        """Take the ego from the simulated driver and put it here. Traffic behind it still brakes for it."""
        self._ego_lane.drivers[:] = [
            driver for driver in self._ego_lane.drivers if driver is not self._ego
        ]
        self._steered_pose, self._ego.speed = world_from_ego, speed

    def advance(self, seconds: float) -> None:
        ticks = max(round(seconds / _TICK), 1)
        for lane in self._lanes:
            intruder = None
            if self._steered_pose is not None:
                along, aside = lane.path.locate(self._steered_pose[:2, 3])
                if abs(aside) < 2.5 and lane in self._lanes[: self.plan.streets[0].lanes]:
                    intruder = Driver(_EGO, along + _AXLE_TO_MIDDLE, 0.0, self._ego.speed)
            for _ in range(ticks):
                lane.advance(seconds / ticks, intruder)
        self.time += seconds

    def scene(self) -> Scene:
        places = self._places.copy()
        walked = STROLL - np.abs((self._paces * self.time) % (2 * STROLL) - STROLL)
        places[:, :2] += walked[:, None] * np.stack(
            [np.cos(places[:, 2]), np.sin(places[:, 2])], axis=1
        )
        x, y, heading = np.vstack(
            [places, *(lane.path.at(driver.distance) for lane, driver in self._movers)]
        ).T
        poses = planar_pose(x, y, heading, self._heights)
        return Scene(
            self.ground,
            self.light,
            self._things,
            poses,
            self._parts,
            self._owners,
            self.world_from_ego,
        )
