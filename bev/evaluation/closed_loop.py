"""The planner driving the simulated car."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.simulated import observe
from bev.evaluation.predictor import CameraModel
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.geometry.poses import invert, planar_pose, transform_planar
from bev.geometry.rig import Rig
from bev.geometry.stock_rigs import ring_rig
from bev.planning import Plan, Planner, Vehicle, Weights
from bev.planning.driven import STEP_SECONDS
from bev.sim.scene import Scene
from bev.sim.world import World
from bev.structures.classes import DEFAULT_CLASSES, class_table
from bev.structures.frame import Annotations, Frame
from bev.structures.result import Result

# Obstacles are taken to stand still, so leaving the lane to pass one is not safe in moving traffic.
TRAFFIC_PLANNER = Planner(Vehicle(cruise_speed=10.0), Weights(route=25.0), threshold=0.4)

_BODY_SPACING = 0.15  # metres between the points of the ego's body that are tested
_CONTACT_RANGE = 20  # metres; nothing whose centre is farther can touch the ego
_SLOWEST = 1e-3  # m/s; at rest, the yaw rate must still tell the planner the steering's curvature


@dataclass(frozen=True)
class Step:
    """What the planner saw and chose, and what came of following it until the next step."""

    frame: Frame
    truth: Annotations
    result: Result
    plan: Plan
    speed: float  # m/s, when the frame was taken
    collided: bool
    seconds_off_road: float
    distance: float  # metres


def drive_episode(
    model: CameraModel | None,
    seed: int | tuple[int, ...],
    seconds: float,
    with_route: bool = True,
    waypoints_followed: int = 2,
) -> Iterator[Step]:
    """Map, plan and follow the plan exactly, until the time is up or the car collides.

    Args:
        model: without one, the planner gets the true map.
        seed: picks the town and its traffic.
        seconds: of simulated time.
        with_route: whether the planner is given the middle of the ego's lane.
        waypoints_followed: of each plan, before the next is made.
    """
    world = World(seed, seconds)
    rig = ring_rig()
    yaw_rate = 0.0
    for _ in range(round(seconds / STEP_SECONDS / waypoints_followed)):
        world_from_start = world.world_from_ego
        speed = world.ego_speed
        frame, annotations, result = _perceive(model, world, rig)
        route = None
        if with_route:
            route = transform_planar(invert(world_from_start), world.route.points)
        plan = TRAFFIC_PLANNER.plan(result, speed, yaw_rate, route=route)

        collided = False
        seconds_off_road = 0.0
        chosen = plan.trajectory
        waypoints = zip(chosen.poses, chosen.speeds, chosen.curvatures, strict=True)
        for pose, next_speed, curvature in islice(waypoints, waypoints_followed):
            world.steer(world_from_start @ planar_pose(*pose), next_speed)
            world.advance(STEP_SECONDS)
            body = transform_planar(world_from_start, Footprint().cover(pose, _BODY_SPACING))
            collided |= touches_anything(world.scene(), body)
            if not world.ground.is_road(body[None, :, 0], body[None, :, 1]).all():
                seconds_off_road += STEP_SECONDS
            yaw_rate = max(next_speed, _SLOWEST) * curvature

        distance = float(np.linalg.norm(world.world_from_ego[:2, 3] - world_from_start[:2, 3]))
        yield Step(frame, annotations, result, plan, speed, collided, seconds_off_road, distance)
        if collided:
            return


def touches_anything(scene: Scene, points: Array) -> bool:
    """Whether any of (n, 2) world points is in the footprint of a vehicle, a person or scenery."""
    distances = np.linalg.norm(scene.poses[:, :2, 3] - points[0], axis=1)
    for index in np.flatnonzero(distances < _CONTACT_RANGE):
        offsets = transform_planar(invert(scene.poses[index]), points)  # in the thing's frame
        half_size = scene.things[index].size[:2] / 2
        if (np.abs(offsets) < half_size).all(axis=1).any():
            return True
    return False


def drivers_distance(seed: int | tuple[int, ...], seconds: float) -> float:
    """How many metres the simulator's own driver gets in the same episode."""
    world = World(seed, seconds)
    start = world.route.locate(world.world_from_ego[:2, 3])[0]
    world.advance(seconds)
    return world.route.locate(world.world_from_ego[:2, 3])[0] - start


def _perceive(
    model: CameraModel | None, world: World, rig: Rig
) -> tuple[Frame, Annotations, Result]:
    if model:
        frame, annotations = observe(world, rig)
        return frame, annotations, model.predict(frame.images, rig)
    frame = Frame("", {}, rig, world.world_from_ego)  # the true map needs no rendering
    annotations = Annotations(world.scene().boxes(), world.map)
    labels = draw_labels(frame, annotations, class_table(), Grid(), PROTOCOLS["exact"])
    return frame, annotations, Result(DEFAULT_CLASSES, labels.astype(np.float32))
