from dataclasses import replace

import cv2
import numpy as np
import pytest

from bev import Camera
from bev.datasets.opening import open_dataset
from bev.evaluation.closed_loop import touches_anything
from bev.geometry.camera import intrinsic_matrix, pixel_grid
from bev.geometry.footprint import Footprint
from bev.geometry.poses import invert, mounted, transform, transform_planar, yaw_of
from bev.geometry.stock_rigs import fisheye_rig, ring_rig
from bev.sim.ground import KERB_HEIGHT
from bev.sim.render import render
from bev.sim.world import World
from bev.structures.boxes import entry_distance

FRONT = Camera((322, 163), intrinsic_matrix(260, 260, 160, 70), mounted((1.5, 0, 1.5), 0))


def test_a_seed_gives_one_world():
    first, again, other = (render(World(seed, 2).scene(), FRONT).image for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("camera", [FRONT, fisheye_rig((160, 96))["left"]])
def test_distances_match_testing_every_ray_against_every_box(camera):
    scene = World(4, 2).scene()
    rendering = render(scene, camera)
    origin, rays = rendering.camera.position, rendering.camera.rays(pixel_grid(camera.size))
    nearest = np.full(rays.shape[:2], np.inf)
    for pose, part in zip(scene.part_poses, scene.parts, strict=True):
        if np.linalg.norm(pose[:3, 3] - origin) < 130:
            local = (
                transform(invert(pose), origin)[:, None, None],
                np.moveaxis(rays @ pose[:3, :3], -1, 0),
            )
            nearest = np.minimum(nearest, entry_distance(*local, part["size"][:, None, None] / 2))
    on_thing = rendering.things >= 0
    on_ground = np.isfinite(rendering.distance) & ~on_thing
    assert on_thing.mean() > 0.03 and on_ground.mean() > 0.2
    assert np.isclose(rendering.distance[on_thing], nearest[on_thing], rtol=1e-4).mean() > 0.999
    assert (rendering.distance[~on_thing] <= nearest[~on_thing] * 1.0001).mean() > 0.999
    heights = origin[2] + rays[on_ground, 2] * rendering.distance[on_ground]
    assert heights.min() == pytest.approx(0, abs=1e-3) and heights.max() == pytest.approx(
        KERB_HEIGHT, abs=1e-3
    )


def test_flow_carries_one_picture_onto_the_next_moving_cars_included():
    world = World(3, 2)
    first = render(world.scene(), FRONT)
    world.advance(0.1)
    second = render(world.scene(), FRONT)
    target = (pixel_grid(FRONT.size) + first.flow_to(second)).astype(np.float32)
    warped = cv2.remap(second.image, target, None, cv2.INTER_LINEAR)
    inside = ((target > 1) & (target < np.subtract(FRONT.size, 2))).all(axis=-1)
    moving = np.isin(
        first.things, np.flatnonzero((first.scene.poses != second.scene.poses).any(axis=(1, 2)))
    )
    for where in (inside, inside & moving):
        after, before = (
            np.abs(image[where].astype(int) - first.image[where]).mean()
            for image in (warped, second.image)
        )
        assert where.sum() > 100 and after < 0.7 * before
    landed = cv2.remap(second.things.astype(np.float32), target, None, cv2.INTER_NEAREST)
    assert (landed == first.things)[inside & moving].mean() > 0.9


def test_disparity_is_baseline_times_focal_over_depth():
    scene = World(3, 2).scene()
    left, right = (
        render(scene, FRONT),
        render(scene, replace(FRONT, ego_from_camera=mounted((1.5, -0.5, 1.5), 0))),
    )
    np.testing.assert_allclose(left.disparity_to(right), 0.5 * 260 / left.depth(), atol=1e-3)


def test_the_driver_keeps_to_the_road_hits_nothing_and_sometimes_stops():
    speeds = []
    for seed in range(6):
        world = World(seed, 25)
        for _ in range(50):
            world.advance(0.5)
            pose = np.append(world.world_from_ego[:2, 3], yaw_of(world.world_from_ego))
            body = Footprint().cover(pose, 0.3)
            assert world.ground.is_road(*body.T[:, None]).all() and not touches_anything(
                world.scene(), body
            )
            speeds.append(world.ego_speed)
    assert min(speeds) < 0.3 and max(speeds) > 7


def test_the_road_that_is_drawn_is_the_road_that_is_labelled():
    from bev import Grid

    world, grid = World(2, 2), Grid()
    labelled = world.map["drivable_area"].draw(grid, invert(world.world_from_ego))
    drawn = world.ground.is_road(
        *np.moveaxis(transform_planar(world.world_from_ego, grid.centres()), -1, 0)
    )
    assert (labelled & drawn).sum() / (labelled | drawn).sum() > 0.985


def test_written_boxes_lie_on_the_rendered_vehicles(simulated):
    dataset, scene = open_dataset(simulated), World((77, 0), 7.5).scene()
    frame, boxes = dataset.frame(0), dataset.annotations(0).boxes
    visible = boxes[~boxes.hidden & np.char.startswith(boxes.categories, "vehicle")].moved(
        invert(frame.world_from_ego)
    )
    hits = []
    for name, camera in frame.rig.items():
        pixels, seen = camera.project(visible.centres)
        things = render(scene, ring_rig()[name]).things[
            tuple(pixels[seen].round().astype(int).T[::-1])
        ]
        hits += [
            thing >= 0 and scene.things[thing].category.startswith("vehicle") for thing in things
        ]
    assert len(hits) > 3 and np.mean(hits) > 0.8


def test_simulate_keeps_lenses_and_refuses_a_used_folder(cli, tmp_path):
    fisheye_rig((160, 96)).save(tmp_path / "rig.yaml")
    command = (
        "simulate",
        tmp_path / "out",
        "--scenes",
        1,
        "--frames",
        1,
        "--rig",
        tmp_path / "rig.yaml",
    )
    assert cli(*command)[0] == 0 and "exists" in cli(*command)[1]
    assert open_dataset(tmp_path / "out").frame(0).rig["left"].lens == fisheye_rig()["left"].lens
