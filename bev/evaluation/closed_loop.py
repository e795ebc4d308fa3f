"""The planner driving the simulated car."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.simulated import observe
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.geometry.poses import invert, planar_pose, transform_planar
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.model import Model
from bev.planning import Plan, Planner, Vehicle, Weights
from bev.planning.driven import STEP_SECONDS
from bev.sim.scene import Scene
from bev.sim.world import World
from bev.structures.classes import DEFAULT_CLASSES, class_table
from bev.structures.frame import Annotations, Frame
from bev.structures.result import Result

# Obstacles are taken to stand still, so leaving the lane to pass one is not safe among moving traffic.
TRAFFIC_PLANNER = Planner(Vehicle(cruise_speed=10.0), Weights(route=25.0), threshold=0.4)


@dataclass(frozen=True)
class Step:
    """What the planner saw and chose, and what came of following it until the next step."""

    frame: Frame
    truth: Annotations
    result: Result
    plan: Plan
    speed: float
    collided: bool
    seconds_off_road: float
    distance: float


def drive_episode(
    model: Model | None,
    seed: int | tuple[int, ...],
    seconds: float,
    with_route: bool = True,
    waypoints_followed: int = 2,
) -> Iterator[Step]:
    """Without a model, the planner gets the true map. The route is the middle of the ego's lane.

    The car follows each plan exactly. The episode ends at the first collision.
    """
    world, rig, yaw_rate = World(seed, seconds), ring_rig(), 0.0
    for _ in range(round(seconds / STEP_SECONDS / waypoints_followed)):
        start, speed = world.world_from_ego, world.ego_speed
        if model:
            frame, truth = observe(world, rig)
            result = model.predict(frame.images, rig)
        else:
            frame, truth = Frame("", {}, rig, start), Annotations(world.scene().boxes(), world.map)
            result = Result(
                DEFAULT_CLASSES,
                draw_labels(frame, truth, class_table(), Grid(), PROTOCOLS["exact"]).astype(
                    np.float32
                ),
            )
        route = transform_planar(invert(start), world.route.points) if with_route else None
        plan = TRAFFIC_PLANNER.plan(result, speed, yaw_rate, route=route)
        chosen, collided, off_road = plan.trajectory, False, 0.0
        for pose, next_speed, curvature in list(
            zip(chosen.poses, chosen.speeds, chosen.curvatures, strict=True)
        )[:waypoints_followed]:
            world.steer(start @ planar_pose(*pose), next_speed)
            world.advance(STEP_SECONDS)
            body = transform_planar(start, Footprint().cover(pose, 0.15))
            collided |= touches_anything(world.scene(), body)
            off_road += STEP_SECONDS * (not world.ground.is_road(*body.T[:, None]).all())
            yaw_rate = max(next_speed, 1e-3) * curvature
        distance = float(np.linalg.norm(world.world_from_ego[:2, 3] - start[:2, 3]))
        yield Step(frame, truth, result, plan, speed, collided, off_road, distance)
        if collided:
            return


def touches_anything(scene: Scene, points: Array) -> bool:
    """Whether any of (n, 2) world points is in the footprint of a vehicle, a person or a piece of scenery."""
    near = np.flatnonzero(np.linalg.norm(scene.poses[:, :2, 3] - points[0], axis=1) < 20)
    inside = (
        np.abs(transform_planar(invert(scene.poses[i]), points)) < scene.things[i].size[:2] / 2
        for i in near
    )
    return any(each.all(axis=1).any() for each in inside)


def drivers_distance(seed: int | tuple[int, ...], seconds: float) -> float:
    """How far the simulator's own driver gets in the same episode."""
    world = World(seed, seconds)
    start = world.route.locate(world.world_from_ego[:2, 3])[0]
    world.advance(seconds)
    return world.route.locate(world.world_from_ego[:2, 3])[0] - start
