import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import Grid, InputError, Result
from bev.planning import Clearance, Footprint, Layers, Planner, Vehicle, shoot
from bev.structures.classes import ClassDefinition, class_table

X, Y = np.moveaxis(Grid().centres(), -1, 0)
FREE = np.zeros((200, 200), bool)


def densely(poses, times=10):
    poses = np.vstack([(0, 0, 0), poses])
    return np.column_stack(
        [
            np.interp(np.arange(0, len(poses) - 1 + 1e-9, 1 / times), np.arange(len(poses)), column)
            for column in poses.T
        ]
    )


def touches(blocked, poses, grid=None, footprint=None):
    grid = grid or Grid()
    return grid.lookup(blocked, (footprint or Footprint()).cover(poses, grid.cell / 8), False).any()


@pytest.mark.parametrize("speed", [0, 3, 10, 25])
def test_it_drives_straight_on_a_free_road(speed):
    best = Planner().plan({"drivable": np.abs(Y) < 4}, speed).trajectory
    assert best.clear and best.poses[-1, 0] > 20 and np.abs(best.poses[:, 1]).max() < 0.2
    assert best.speeds[-1] == pytest.approx(max(10, speed))


@given(st.floats(0, 30), st.floats(-1, 1), st.integers(0, 2**32 - 1), st.booleans())
def test_whatever_it_offers_is_drivable_and_clear_means_clear(speed, turning, seed, routed):
    rng, vehicle = np.random.default_rng(seed), Vehicle()
    blocked = rng.random((200, 200)) < rng.uniform(0, 0.004)
    yaw_rate = turning * min(0.15 * speed, 2.5 / max(speed, 1))
    route = [[0, 0], [15, 0], rng.uniform((20, -30), (50, 30))] if routed else None
    for option in Planner().plan(blocked, speed, yaw_rate, route=route, top=8).best:
        speeds = np.append(speed, option.speeds)
        changes = np.diff(speeds) / 0.25
        assert (
            -vehicle.braking - 1e-6 <= changes.min()
            and changes.max() <= vehicle.acceleration + 1e-6
        )
        steps = np.diff(np.vstack([(0, 0, 0), option.poses]), axis=0)
        lengths = np.hypot(*steps[:, :2].T)
        np.testing.assert_allclose(lengths, (speeds[1:] + speeds[:-1]) / 8, atol=0.06)
        assert (np.abs(steps[:, 2]) <= vehicle.curvature * lengths * 1.05 + 1e-3).all()
        assert (np.abs(steps[:, 2]) * lengths / 0.25**2 <= vehicle.lateral_acceleration * 1.1).all()
        assert not (option.clear and touches(blocked, densely(option.poses)))


def test_a_thin_wall_between_two_waypoints_is_seen():
    wall = np.abs(X - 40.25) < 0.1
    best = (
        Planner(Vehicle(cruise_speed=20))
        .plan({"vehicle": wall, "drivable": np.abs(Y) < 3}, 20)
        .trajectory
    )
    assert best.clear and best.poses[-1, 0] + 3.3 < 40
    jumping = np.array([[[30, 0, 0], [48, 0, 0]], [[10, 0, 0], [28, 0, 0]]], float)
    assert (Clearance(wall, Grid()).swept(jumping) < 0).tolist() == [True, False]


def test_a_post_beside_the_centre_line_is_passed_at_a_distance():
    post = (np.abs(X - 20.25) < 0.1) & (np.abs(Y - 0.75) < 0.1)
    best = Planner().plan(post, 8).trajectory
    assert best.clear and best.poses[-1, 0] > 30 and not touches(post, densely(best.poses))


@pytest.mark.parametrize(("gap", "passes"), [(1.5, False), (3.0, True)])
def test_a_gate(gap, passes):
    gate = (np.abs(X - 20) < 0.5) & (np.abs(Y) > gap / 2)
    assert (
        Planner().plan({"vehicle": gate, "drivable": np.abs(Y) < 4}, 6).trajectory.poses[-1, 0] > 21
    ) == passes


@pytest.mark.parametrize("scene", [np.abs(X - 9) < 0.5, ~FREE, {"drivable": FREE}])
def test_it_brakes_as_hard_as_allowed_when_nothing_is_clear(scene):
    plan = Planner().plan(scene, 12)
    assert not plan.clear and plan.trajectory.poses[-1] == pytest.approx([12, 0, 0], abs=0.01)
    np.testing.assert_allclose(
        plan.trajectory.speeds, np.maximum(12 - 6 * plan.trajectory.times, 0), atol=1e-9
    )


def test_it_leaves_a_tight_spot_and_returns_to_the_road():
    assert Planner().plan(X < -1, 0).trajectory.poses[-1, 0] > 15
    best = Planner().plan({"drivable": np.abs(Y - 3.5) < 4}, 1).trajectory
    assert best.clear and best.poses[-1, 0] > 10 and best.poses[-1, 1] > 0.5


@pytest.mark.parametrize("goal", [(20, 10), (15, -8), (12, 0)])
def test_it_heads_for_a_goal_and_stays_near_it(goal):
    assert np.hypot(*(Planner().plan(FREE, 5, goal=goal).trajectory.poses[-1, :2] - goal)) < 3.5


def test_it_follows_a_route_round_a_corner():
    arc = np.linspace(0, np.pi / 2, 9)
    route = [(-5, 0), *zip(10 + 12 * np.sin(arc), 12 - 12 * np.cos(arc), strict=True), (22, 60)]
    end = Planner().plan(FREE, 5, route=route).trajectory.poses[-1]
    assert end[1] > 5 and (np.hypot(end[0] - 10, min(end[1], 12) - 12) == pytest.approx(12, abs=1))


def test_a_cost_map_alone_steers_it():
    best = Planner().plan({"cost": 5.0 * (Y < 2)}, 6, top=3)
    assert best.trajectory.poses[-1, 1] > 2
    totals = [sum(option.costs.values()) for option in best.best]
    assert totals == sorted(totals) and len({option.poses.tobytes() for option in best.best}) == 3


WALL = np.abs(X - 9.25) < 0.1


@pytest.mark.parametrize(
    "name", ["pallet", "cone", "truck", "Vehicle", "obstacles", "walkway", "cost"]
)
@pytest.mark.parametrize("others", [{}, {"drivable": ~FREE, "car": FREE}])
def test_a_wall_of_any_name_blocks_and_is_named(name, others):
    plan = Planner().plan({**others, name: WALL * 1.0}, 12)
    assert not plan.clear and (plan.blocked_by.what, plan.blocked_by.x, abs(plan.blocked_by.y)) == (
        name,
        9.25,
        0.25,
    )
    assert not touches(
        WALL, densely(Planner().plan({**others, name: WALL * 1.0}, 2).trajectory.poses)
    )


def test_roles_come_from_the_table_and_survive_a_dictionary():
    grid = Grid((-6.4, 6.4), (-6.4, 6.4), cell=0.064)
    x = grid.centres()[..., 0]
    table = class_table(
        ["floor", "tape"], {"floor": ClassDefinition("surface"), "tape": ClassDefinition("marking")}
    )
    result = Result(("floor", "tape"), np.float32([x < 5, x > 0]), grid, table=table)
    for scene in (result, dict(result)):
        blockage = Planner().plan(scene, 6).blocked_by
        assert blockage.what == "off the road" and blockage.x == pytest.approx(5, abs=0.07)


@pytest.mark.parametrize("scale", [1, 254])
def test_the_dearest_cells_of_a_cost_map_block_at_any_scale(scale):
    background = np.random.default_rng(0).uniform(0, 0.6, X.shape)
    assert (
        Planner().plan(Layers(cost=scale * np.maximum(background, WALL)), 12).blocked_by.what
        == "cost"
    )
    assert Planner().plan(Layers(cost=np.full(X.shape, scale)), 12).clear


@pytest.mark.parametrize("wall", [1, 100])
def test_a_wall_of_cost_blocks_though_another_cell_costs_more(wall):
    cost = np.float32(wall) * WALL
    cost[5, 5] = 2 * wall
    assert Planner().plan({"car": FREE, "cost": cost}, 12).blocked_by.what == "cost"


def test_a_layer_outside_probs_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", classes=["car"], probs=[FREE], wall=WALL, token="a", note=None)
    with pytest.raises(InputError, match="`wall` is a layer outside `probs`"):
        Result.load(tmp_path / "a.npz")


def test_layers_that_numpy_edits_keep_what_was_seen():
    result = Result(("car",), np.zeros((1, *X.shape), np.float32), seen=X < 0)
    edited = {name: np.where(layer > 0.3, layer, 0) for name, layer in dict(result).items()}
    assert not Planner().plan(edited, 8).clear


def test_a_route_that_leads_backward_is_joined_by_turning():
    route = [[0, 0], [-40, 0]]
    assert abs(Planner().plan(FREE, 2, route=route).trajectory.poses[-1, 2]) > 1.5
    assert Planner().plan({"drivable": np.abs(Y) < 3}, 2, route=route).goal_blocked_by


def test_a_learned_cost_map_that_saturates_on_the_road_does_not_block():
    cost = 1 / (1 + np.exp(np.float32(10 - 2 * X).clip(-40, 40)))
    assert cost[-50:].min() == 1
    assert Planner().plan(Layers(FREE, np.abs(Y) < 4, None, cost), 14).clear


def test_a_small_robot_on_its_own_grid():
    grid, footprint = Grid((-1, 5), (-3, 3), cell=0.05), Footprint(0.3, 0.1, 0.35)
    box = (np.abs(grid.centres() - (2, 0)) < 0.2).all(axis=-1)
    robot = Vehicle(
        footprint,
        margin=0.03,
        cruise_speed=0.8,
        acceleration=0.8,
        braking=1.5,
        curvature=2.5,
        curvature_rate=5,
    )
    best = Planner(robot).plan(Layers(box, grid=grid), 0.5).trajectory
    assert (
        best.clear
        and best.poses[-1, 0] > 2.5
        and not touches(box, densely(best.poses), grid, footprint)
    )


@given(st.integers(0, 2**32 - 1))
def test_clearance_never_misses_a_contact_and_overstates_by_little(seed):
    rng = np.random.default_rng(seed)
    blocked, poses = (
        rng.random((200, 200)) < 0.01,
        rng.uniform((-51, -51, -4), (51, 51, 4), (60, 3)),
    )
    room = Clearance(blocked, Grid()).at(poses[:, 0] + 1j * poses[:, 1], np.exp(1j * poses[:, 2]))
    for pose, metres in zip(poses, room, strict=True):
        assert metres < 0 or not touches(blocked, pose)
        assert metres > 0 or touches(blocked, pose, footprint=Footprint(3.8, 1.4, 2.85))


def test_shooting_sums_the_map_and_leaving_it_is_never_free():
    paths = np.array([[[0, 0], [1, 0]], [[0, 0], [60, 0]]], float)
    assert shoot(np.where(X > 0.5, 3, 2), paths).tolist() == [5, 5] and shoot(
        FREE, paths
    ).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("scene", "speed"),
    [
        (FREE, -1),
        (FREE, np.nan),
        (FREE[:9], 1),
        (FREE * np.nan, 1),
        (~FREE * 100, 1),
        ({"lane": FREE}, 1),
    ],
)
def test_bad_input(scene, speed):
    with pytest.raises(InputError):
        Planner().plan(scene, speed)


def test_the_command_on_a_bare_file_with_settings(cli, tmp_path):
    np.savez(tmp_path / "frame.npz", classes=["pedestrian"], probs=FREE[None])
    (tmp_path / "slow.yaml").write_text("vehicle: {cruise_speed: 2, footprint: {width: 1.}}")
    command = "plan", tmp_path / "frame.npz", "--speed", 2, "--settings", tmp_path / "slow.yaml"
    plan = json.loads(cli(*command, "--json", "--picture", tmp_path / "plan.png")[1])
    assert plan["clear"] is True and plan["trajectory"][-1] == pytest.approx([10, 0], abs=0.01)
    (tmp_path / "slow.yaml").write_text("vehicle: {cruise_sped: 2}")
    assert "did you mean 'vehicle.cruise_speed'" in cli(*command)[1]
    assert "not a map file" in cli("plan", tmp_path / "slow.yaml", "--speed", 2)[1]


def test_the_command_says_what_blocks(cli, tmp_path):
    np.savez(tmp_path / "frame.npz", classes=["pallet"], probs=(WALL & (Y > 0))[None])
    command = "plan", tmp_path / "frame.npz", "--speed", 14, "--picture", tmp_path / "plan.png"
    assert (
        "NOT CLEAR: braking as hard as allowed. In the way: pallet at x 9.25 m, y 0.25 m"
        in cli(*command)[1]
    )
    assert json.loads(cli(*command, "--json")[1])["blocked_by"] == {
        "what": "pallet",
        "x": 9.25,
        "y": 0.25,
    }


def test_the_command_replaces_only_its_own_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("frame.npz", classes=["car"], probs=FREE[None])
    theirs = {
        "rig.yaml": "cameras: {}",
        "slow.yaml": "threshold: 0.4",
        "site.pgm": "P5",
        "photo.png": "a photo",
    }
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    command = "plan", "frame.npz", "--speed", 2, "--settings", "slow.yaml"
    for refused in (
        "--nav2 rig.yaml",
        "--nav2 site.yaml",
        "--picture photo.png",
        "--nav2 slow.yaml --overwrite",
    ):
        assert cli(*command, *refused.split())[0] != 0
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    for _ in range(2):
        assert cli(*command, "--nav2", "map.yaml", "--picture", "plan.png")[0] == 0
    assert (
        "image: map.pgm" in (tmp_path / "map.yaml").read_text() and (tmp_path / "map.pgm").is_file()
    )


def test_a_result_keeps_its_grid_and_cost(tmp_path):
    grid = Grid((-2, 8), (-1, 4))
    Result(("car",), np.ones((1, 20, 10), np.float32), grid, np.zeros((20, 10))).save(
        tmp_path / "a.npz"
    )
    layers = Layers.of(Result.load(tmp_path / "a.npz"))
    assert layers.grid == grid and layers.obstacles.all() and not layers.cost.any()


@pytest.mark.parametrize(
    "route", [[[-30, 3], [60, 3]], [[12, 3], [13, 3]], [[-9, 3], [-9, 3], [-2, 3]]]
)
def test_a_route_may_begin_ahead_or_end_behind(route):
    assert Planner().plan(FREE, 8, route=route).trajectory.poses[-1, 1:] == pytest.approx(
        [3, 0], abs=0.2
    )


def test_noise_in_the_yaw_rate_does_not_steer_a_vehicle_at_rest():
    assert np.abs(Planner().plan(FREE, 0.01, yaw_rate=0.005).trajectory.poses[:, 1]).max() < 0.01
