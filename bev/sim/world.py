"""A seeded town with traffic, and an ego vehicle driving through it."""

from functools import cached_property

import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.poses import planar_pose
from bev.geometry.road_map import MapLayer
from bev.sim.ground import KERB_HEIGHT, Ground
from bev.sim.scene import Light, Scene
from bev.sim.scenery import STROLL, place_scenery
from bev.sim.streets import Path, plan_streets
from bev.sim.things import PART, Thing
from bev.sim.traffic import Driver, Lane, lay_lanes

_EGO = Thing("", np.array([Footprint().length, Footprint().width, 1.5]), np.zeros(0, PART))
_AXLE_TO_MIDDLE = 1.2  # metres; the ego frame's origin is under the rear axle
_START = 65.0  # metres along the main street
_CLEAR_AT_START = 16.0  # metres of the ego's lane, each way
_VIEW_AHEAD = 75.0  # metres of street that remain when the drive ends
_TOP_SPEED = 11.0  # m/s
_IN_LANE = 2.5  # metres from a lane's middle, within which its traffic brakes for a steered ego
_TICK = 0.1  # seconds


class World:
    """A town, from a seed. `advance` moves it on in time, and `scene` gives one instant of it.

    `seconds` is how long the ego can drive before the town's edge comes into view.
    """

    def __init__(self, seed: int | tuple[int, ...], seconds: float = 20.0) -> None:
        rng = np.random.default_rng(seed)
        self.time = 0.0
        self.plan = plan_streets(rng, _START + seconds * _TOP_SPEED + _VIEW_AHEAD)
        self.ground = Ground(self.plan, rng)
        self.light = Light.random(rng)
        scenery = place_scenery(self.plan, self.ground, rng)
        self._lanes = lay_lanes(self.plan, rng)
        self._place_ego(rng)

        self._traffic: list[tuple[Lane, Driver]] = []
        for lane in self._lanes:
            self._traffic += [(lane, driver) for driver in lane.drivers if driver is not self._ego]
        # The scenery, with its pedestrians and parked cars, comes first; then the traffic.
        self._things = [thing for thing, _ in scenery]
        self._things += [driver.thing for _, driver in self._traffic]
        self._parts = np.concatenate([thing.parts for thing in self._things])
        part_counts = [len(thing.parts) for thing in self._things]
        self._owners = np.repeat(np.arange(len(self._things)), part_counts)

        self._places = np.array([place for _, place in scenery])  # (scenery, 3): x, y and heading
        is_pedestrian = np.array([thing.category.startswith("human") for thing, _ in scenery])
        speeds = rng.uniform(-0.4, 1.6, len(scenery)).clip(0)  # a fifth stand still
        self._walking_speeds = np.where(is_pedestrian, speeds, 0.0)
        self._heights = np.zeros(len(self._things))
        self._heights[: len(scenery)] = np.where(is_pedestrian, KERB_HEIGHT, 0.0)

    def _place_ego(self, rng: np.random.Generator) -> None:
        lane = self._lanes[rng.integers(self.plan.streets[0].lanes)]
        lane.drivers = [
            other for other in lane.drivers if abs(other.distance - _START) > _CLEAR_AT_START
        ]
        self._ego = Driver(_EGO, _START, cruise=rng.uniform(7, _TOP_SPEED))
        self._ego.speed = lane.desired_speed(self._ego) * rng.uniform(0.3, 0.9)
        lane.drivers.append(self._ego)
        self._ego_lane = lane
        # Nobody holds the middle of a lane exactly.
        amplitude = rng.uniform(0.1, 0.45)
        phases = lane.path.distances / rng.uniform(5, 12) + rng.uniform(0, 7)
        self._ego_path = lane.path.beside(amplitude * np.sin(phases))
        self._steered_pose: Array | None = None

    @property
    def route(self) -> Path:
        """The middle of the ego's lane."""
        return self._ego_lane.path

    @property
    def ego_speed(self) -> float:
        """In m/s."""
        return self._ego.speed

    @property
    def world_from_ego(self) -> Array:
        if self._steered_pose is not None:
            return self._steered_pose
        return planar_pose(*self._ego_path.at(self._ego.distance - _AXLE_TO_MIDDLE))

    @cached_property
    def map(self) -> dict[str, MapLayer]:
        """By the map expansion's layer names.

        A road divider parts the two directions, and a lane divider two lanes of one direction.
        """
        outlines = [street.outline() for street in self.plan.streets]
        layers: dict[str, MapLayer] = {"drivable_area": MapLayer.of_areas(outlines)}
        for name, wanted in (("road_divider", True), ("lane_divider", False)):
            lines = [line for line, is_centre in self.plan.lane_lines if is_centre == wanted]
            if lines:
                layers[name] = MapLayer.of_lines(lines)
        return layers

    def steer(self, world_from_ego: Array, speed: float) -> None:
        """Take the ego from the simulated driver and put it here. Traffic still brakes for it."""
        lane = self._ego_lane
        lane.drivers = [driver for driver in lane.drivers if driver is not self._ego]
        self._steered_pose = world_from_ego
        self._ego.speed = speed

    def advance(self, seconds: float) -> None:
        """Move the traffic, the pedestrians and, unless it is steered, the ego."""
        ticks = max(round(seconds / _TICK), 1)
        for lane in self._lanes:
            intruder = self._steered_ego_in(lane)
            for _ in range(ticks):
                lane.advance(seconds / ticks, intruder)
        self.time += seconds

    def scene(self) -> Scene:
        """The world as it is now."""
        places = self._places.copy()
        walked = STROLL - np.abs(self._stroll_phases() - STROLL)
        places[:, :2] += walked[:, None] * _directions(places[:, 2])
        traffic = [lane.path.at(driver.distance) for lane, driver in self._traffic]
        x, y, heading = np.vstack([places, *traffic]).T
        return Scene(
            ground=self.ground,
            light=self.light,
            things=self._things,
            poses=planar_pose(x, y, heading, self._heights),
            parts=self._parts,
            owners=self._owners,
            world_from_ego=self.world_from_ego,
        )

    def velocities(self) -> Array:
        """(things, 3): the true velocity of each of the scene's things now, in the world."""
        is_returning = self._stroll_phases() >= STROLL
        speeds = np.where(is_returning, -self._walking_speeds, self._walking_speeds)
        walking = speeds[:, None] * _directions(self._places[:, 2])
        driving = [
            driver.speed * _directions(lane.path.at(driver.distance)[2])
            for lane, driver in self._traffic
        ]
        return np.pad(np.vstack([walking, *driving]), ((0, 0), (0, 1)))

    def _stroll_phases(self) -> Array:
        """(scenery,): metres into a walk of STROLL out and STROLL back."""
        return (self._walking_speeds * self.time) % (2 * STROLL)

    def _steered_ego_in(self, lane: Lane) -> Driver | None:
        forward_lanes = self._lanes[: self.plan.streets[0].lanes]
        if self._steered_pose is None or lane not in forward_lanes:
            return None
        along, aside = lane.path.locate(self._steered_pose[:2, 3])
        if abs(aside) >= _IN_LANE:
            return None
        return Driver(_EGO, along + _AXLE_TO_MIDDLE, cruise=0.0, speed=self._ego.speed)


def _directions(headings: Array) -> Array:
    return np.stack([np.cos(headings), np.sin(headings)], axis=-1)
