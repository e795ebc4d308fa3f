from dataclasses import replace

import cv2
import numpy as np
import pytest

from bev import Grid, Result
from bev.geometry.poses import invert, planar_pose, transform_planar
from bev.planning import Footprint, Layers, Planner, Vehicle

X, Y = np.moveaxis(Grid().centres(), -1, 0)
FREE = np.zeros((200, 200), bool)
# x, y, heading and field of view in degrees
FRONT = (1.7, 0, 0, 64)
OTHERS = [
    (1.5, 0.5, 55, 64),
    (1.5, -0.5, -55, 64),
    (1, 0.5, 109, 64),
    (1, -0.5, -109, 64),
    (0, 0, 180, 89),
]
ROBOT = Vehicle(
    Footprint(0.4, 0.2, 0.3), 0.04, 0.5, 0.5, 1.5, 1.0, curvature=2.5, curvature_rate=5.0
)


def viewed(cameras, obstacles=None, drivable=None, grid=None, near=4, far=44):
    grid = grid or Grid()
    seen = np.zeros(grid.shape, bool)
    blind = np.zeros(grid.shape, bool)
    for x, y, heading, fov in cameras:
        offsets = (grid.centres() @ (1, 1j) - complex(x, y)) * np.exp(-1j * np.radians(heading))
        seen |= (
            (np.abs(offsets) >= near)
            & (np.abs(offsets) <= far)
            & (np.abs(np.angle(offsets, deg=True)) <= fov / 2)
        )
        blind |= np.abs(offsets) < near
    obstacles = np.zeros(grid.shape) if obstacles is None else obstacles
    return Layers(obstacles, drivable, grid=grid, seen=seen, blind=blind & ~seen)


def bumper_at_rest(trajectory):
    return trajectory.poses[-1, 0] + trajectory.speeds[-1] ** 2 / 12 + 3.3


@pytest.mark.parametrize(
    "cameras", [[FRONT, *OTHERS], [FRONT], [(1.7, 0, 0, 50)], [(3.2, 0.3, 0, 40)]]
)
@pytest.mark.parametrize("speed", [0, 8])
def test_a_camera_that_looks_ahead_is_enough_to_drive(cameras, speed):
    best = Planner().plan(viewed(cameras), speed).trajectory
    assert best.clear and best.poses[-1, 0] > 20 and np.abs(best.poses[:, 1]).max() < 0.5
    assert best.speeds[3] >= min(speed + 1.9, 9.9)


@pytest.mark.parametrize(
    "cameras", [[], OTHERS, OTHERS[-1:], [(1.5, 0.5, 55, 100), (1.5, -0.5, -55, 100)]]
)
@pytest.mark.parametrize("speed", [0, 0.5, 3, 12])
@pytest.mark.parametrize("wish", [{}, {"goal": (10, 15)}, {"yaw_rate": 0.3}])
def test_with_nothing_seen_ahead_it_brakes(cameras, speed, wish):
    plan = Planner().plan(viewed(cameras), speed, **wish)
    assert not plan.clear and not plan.candidates_clear.any() and plan.blocked_by.what == "unseen"
    np.testing.assert_allclose(
        plan.trajectory.speeds, np.maximum(speed - 6 * plan.trajectory.times, 0), atol=1e-9
    )


@pytest.mark.parametrize(("far", "sight"), [(44, 45.7), (58, 50), (20, 21.7)])
@pytest.mark.parametrize("speed", [5, 12, 16, 20, 24, 35])
def test_it_never_outruns_its_sight_and_keeps_straight(far, sight, speed):
    plan = Planner().plan(viewed([FRONT, *OTHERS], far=far), speed)
    assert np.abs(plan.trajectory.poses[:, 1]).max() < 0.05
    assert plan.clear == (speed**2 / 12 + 3.3 < sight)
    if plan.clear:
        assert bumper_at_rest(plan.trajectory) < sight
    else:
        assert plan.blocked_by.what == "unseen" and plan.blocked_by.x == pytest.approx(
            sight, abs=0.75
        )


def test_it_settles_at_the_speed_that_its_sight_allows():
    planner = Planner(Vehicle(cruise_speed=30))
    layers = viewed([FRONT, *OTHERS])
    speeds = [12.0]
    for _ in range(16):
        speeds.append(planner.plan(layers, speeds[-1]).trajectory.speeds[1])
    assert min(speeds[-5:]) > 16 and np.ptp(speeds[-5:]) < 0.3


def test_a_sliver_between_two_cameras_is_crossed_but_a_gap_is_not():
    healthy = viewed([FRONT, *OTHERS])
    for width, is_crossed in ((0.5, True), (1.5, False)):
        strip = (X > 0) & (X < 10) & (Y > 0.5) & (0.5 + width > Y)
        layers = replace(healthy, drivable=np.abs(Y) < 1.5, seen=healthy.seen & ~strip)
        assert (Planner().plan(layers, 0).trajectory.poses[-1, 0] > 15) == is_crossed


def test_a_small_unseen_patch_is_not_driven_over():
    healthy = viewed([FRONT, *OTHERS], drivable=np.abs(Y) < 1.5)
    layers = replace(healthy, seen=healthy.seen & ~((X == 10.25) & (Y == 0.25)))
    assert bumper_at_rest(Planner().plan(layers, 3).trajectory) < 10


@pytest.mark.parametrize("aside", [0, 0.75])
def test_the_shadow_of_something_in_the_ring_is_no_sliver(aside):
    grid = Grid((-5, 30), (-10, 10), cell=0.25)
    x, y = np.moveaxis(grid.centres(), -1, 0)
    layers = viewed([FRONT], drivable=np.abs(y) < 1.6, grid=grid)
    assert Planner().plan(layers, 0).clear
    shadow = (x < 6.2) & (np.abs(y - aside) < 0.5)
    assert (
        Planner().plan(replace(layers, seen=layers.seen & ~shadow), 0).blocked_by.what == "unseen"
    )


def test_in_the_ring_obstacles_block_and_the_surface_decides_nothing():
    dashcam = viewed([FRONT])
    assert Planner().plan(replace(dashcam, drivable=dashcam.seen), 0).trajectory.poses[-1, 0] > 20
    plan = Planner().plan(replace(dashcam, obstacles=X == 4.75), 5)
    assert (plan.blocked_by.what, plan.blocked_by.x) == ("obstacles", 4.75)


def test_it_waits_behind_a_near_car_and_is_clear():
    plan = Planner().plan(viewed([FRONT, *OTHERS], (X > 5) & (X < 9), np.abs(Y) < 2), 0)
    assert plan.clear and plan.trajectory.poses[-1, 0] < 0.5


def test_it_does_not_creep_through_the_ring_off_the_road():
    plan = Planner().plan(viewed([FRONT], drivable=X < 5), 0)
    assert plan.blocked_by.what == "off the road" and not plan.trajectory.poses.any()


@pytest.mark.parametrize("over_the_edge", [0.1, 0.4])
def test_it_returns_to_a_road_whose_edge_shows_only_past_the_ring(over_the_edge):
    pose = planar_pose(0, 0.925 - over_the_edge, -0.03)
    plan = Planner().plan(
        viewed([FRONT, *OTHERS], drivable=transform_planar(pose, Grid().centres())[..., 1] > 0), 0
    )
    assert plan.clear and transform_planar(pose, plan.trajectory.poses[-1, :2])[1] > 1
    assert transform_planar(invert(pose), np.zeros(2))[0] < plan.trajectory.poses[-1, 0] - 8


@pytest.mark.parametrize("seed", range(12))
def test_clear_plans_cross_only_seen_ground_whatever_is_guessed_elsewhere(seed):
    rng = np.random.default_rng(seed)
    cameras = [camera for camera in [FRONT, FRONT, *OTHERS] if rng.random() < 0.6]
    layers = viewed(
        cameras,
        rng.random(X.shape) < 0.002,
        np.abs(Y - rng.uniform(-3, 3)) < 9,
        far=rng.uniform(15, 60),
    )
    request = {"speed": rng.uniform(0, 12), "goal": rng.uniform(-30, 30, 2), "top": 10}
    worst = replace(
        layers, obstacles=layers.obstacles * layers.seen, drivable=layers.drivable * layers.seen
    )
    hopeful = replace(layers, drivable=np.maximum(layers.drivable, ~layers.seen))
    plan = Planner().plan(hopeful, **request)
    assert plan.candidates_clear.sum() <= Planner().plan(worst, **request).candidates_clear.sum()
    ring = (
        cv2.dilate(layers.blind.view(np.uint8), np.ones((3, 3))) > 0
    )  # with the slivers at its edge
    for option in plan.best if plan.clear else ():
        assert Grid().lookup(layers.seen | ring, Footprint().cover(option.poses, 0.2), False).all()


@pytest.mark.parametrize(
    "grid", [Grid((-0.5, 4.5), (-2.5, 2.5), cell=0.025), Grid((0, 6.4), (-3.2, 3.2), cell=0.064)]
)
@pytest.mark.parametrize(("heading", "drives"), [(0, True), (90, False)])
def test_a_small_robot_with_one_camera_at_its_nose(grid, heading, drives):
    plan = Planner(ROBOT).plan(viewed([(0.4, 0, heading, 55)], grid=grid, near=0.3, far=6), 0)
    assert plan.clear == drives and (plan.trajectory.poses[-1, 0] > 2) == drives


def test_layers_taken_from_a_result_bring_its_grid_and_seen_space():
    grid = Grid((-25, 25), (-25, 25), cell=0.25)
    sides = viewed(OTHERS, grid=grid)
    result = Result(
        ("car",), np.zeros((1, *grid.shape), np.float32), grid, seen=sides.seen, blind=sides.blind
    )
    for scene in (
        result["car"],
        Layers(result["car"] > 0.3),
        Layers(result["car"], None, None, None, grid),
    ):
        assert (
            Layers.of(scene).grid == grid and Planner().plan(scene, 5).blocked_by.what == "unseen"
        )


def test_a_file_and_a_dictionary_plan_as_the_result_does(tmp_path):
    grid = Grid((-5, 30), (-10, 10), cell=0.25)
    layers = viewed([FRONT], grid=grid, far=20)
    result = Result(
        ("drivable",),
        layers.seen[None].astype(np.float32),
        grid,
        seen=layers.seen,
        blind=layers.blind,
    )
    result.save(tmp_path / "frame.npz")
    plans = [
        Planner().plan(each, 6).to_document()
        for each in (result, dict(result), Result.load(tmp_path / "frame.npz"))
    ]
    assert (
        plans[0] == plans[1] == plans[2]
        and plans[0]["clear"]
        and 12 < plans[0]["trajectory"][-1][0] < 18.4
    )
