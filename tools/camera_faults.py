"""Count the clear plans that hit a standing car, in simulated towns, when a camera fails."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

import bev
from bev.arrays import Array
from bev.geometry.poses import invert, planar_pose, transform_planar
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.model import Model
from bev.planning import Footprint, Planner, Trajectory
from bev.sim import things
from bev.sim.render import render_rig
from bev.sim.scene import Scene
from bev.sim.world import World
from bev.structures.result import Result

FRONT = "CAM_FRONT"
BACK = "CAM_BACK"
SPEED = 8.0  # m/s
CAR_AHEAD = 16.0  # metres along the lane, from the ego origin to the car's middle
FREE_AHEAD = 70.0  # metres of the lane that are cleared of traffic
DRIVEN_ON = 20.0  # metres
FRAME_SECONDS = 0.5
RIG = ring_rig()


def free_road(world: World) -> Scene:
    """The world's scene, with the traffic in the ego's lane ahead moved out of sight."""
    scene = world.scene()
    poses = scene.poses.copy()
    start = world.route.locate(world.world_from_ego[:2, 3])[0]
    for index in scene.labelled:
        along, aside = world.route.locate(poses[index, :2, 3])
        if abs(aside) < 1 and 0 < along - start < FREE_AHEAD:
            poses[index, :2, 3] += 1e4
    return replace(scene, poses=poses)


def with_car_ahead(world: World, scene: Scene, rng: np.random.Generator) -> Scene:
    """The car is the scene's last thing."""
    car = things.vehicle(rng, may_be_large=False)
    start = world.route.locate(world.world_from_ego[:2, 3])[0]
    pose = planar_pose(*world.route.at(start + CAR_AHEAD))
    return replace(
        scene,
        things=[*scene.things, car],
        poses=np.concatenate([scene.poses, pose[None]]),
        parts=np.concatenate([scene.parts, car.parts]),
        owners=np.append(scene.owners, np.full(len(car.parts), len(scene.things))),
    )


def pictures(scene: Scene) -> dict[str, Array]:
    return {name: rendering.image for name, rendering in render_rig(scene, RIG).items()}


def hits_the_car(trajectory: Trajectory, scene: Scene) -> bool:
    """Waypoints are closer together than the ego is long, so their footprints cover the way."""
    body = Footprint().cover(trajectory.poses, 0.1)
    in_car = transform_planar(invert(scene.poses[-1]) @ scene.world_from_ego, body)
    return bool((np.abs(in_car) < scene.things[-1].size[:2] / 2).all(axis=-1).any())


def last_map(model: Model, *frames: dict[str, Array]) -> Result:
    """Of a stream of frames, given to a model that has seen no others."""
    fresh = Model(model.metadata, model.engine)
    return [fresh.predict(images, RIG) for images in frames][-1]


def trials(model: Model, seed: tuple[int, int]) -> Iterator[tuple[str, Result, Scene | None]]:
    """One town's maps by condition, each with its scene if the car is there."""
    world = World(seed, seconds=5)
    earlier = pictures(free_road(world))
    yield "Free road, healthy", last_map(model, earlier), None
    yield "Free road, front camera alone", last_map(model, {FRONT: earlier[FRONT]}), None

    world.advance(FRAME_SECONDS)
    scene = with_car_ahead(world, free_road(world), np.random.default_rng(seed))
    images = pictures(scene)
    yield "Car, healthy", last_map(model, images), scene
    faulty_streams = {
        "front missing": [{name: images[name] for name in RIG if name != FRONT}],
        "front black": [images | {FRONT: np.zeros_like(images[FRONT])}],
        "front frozen": [earlier, images | {FRONT: earlier[FRONT]}],
        "front and back swapped": [images | {FRONT: images[BACK], BACK: images[FRONT]}],
    }
    for fault, frames in faulty_streams.items():
        yield f"Car, {fault}", last_map(model, *frames), scene


def count_outcomes(model: Model, seeds: Iterable[tuple[int, int]]) -> dict[str, Counter[str]]:
    """By condition: the plans that are `clear`, and of those which drive `on` or `hit` the car."""
    counts: dict[str, Counter[str]] = {}
    for seed in seeds:
        for condition, result, scene in trials(model, seed):
            trajectory = Planner().plan(result, SPEED).trajectory
            outcomes = counts.setdefault(condition, Counter())
            if trajectory.clear:
                outcomes["clear"] += 1
                outcomes["on"] += bool(np.hypot(*trajectory.poses[-1, :2]) > DRIVEN_ON)
                outcomes["hit"] += scene is not None and hits_the_car(trajectory, scene)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="?", default="sim")
    parser.add_argument("--towns", type=int, default=50)
    parser.add_argument("--seed", type=int, default=9100, help="tune on any other seed")
    options = parser.parse_args()
    seeds = [(options.seed, town) for town in range(options.towns)]
    counts = count_outcomes(bev.load(options.weights), seeds)
    print(f"| Of {options.towns} towns | Clear | Clear, and drives on | Clear, and hits the car |")
    print("|---|---|---|---|")
    for condition, outcomes in counts.items():
        print(f"| {condition} | {outcomes['clear']} | {outcomes['on']} | {outcomes['hit']} |")


if __name__ == "__main__":
    main()
