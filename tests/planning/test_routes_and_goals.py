import numpy as np
import pytest

from bev import Grid
from bev.geometry.poses import invert, planar_pose, transform_planar
from bev.planning import Layers, Planner, Vehicle

GRID = Grid((-30, 30), (-30, 30), cell=1.0)
OPEN = Layers(np.zeros(GRID.shape), grid=GRID)
CROSSING = [[-20, 0.3], [60, 0.3], [60, 30], [0, 30], [0, -40]]


def drive(seconds, speed=0.0, planner=None, **wishes):
    """World positions a second apart, following each plan for that long."""
    pose = np.eye(4)
    yaw_rate = 0.0
    positions = []
    for _ in range(seconds):
        local = {
            name: transform_planar(invert(pose), np.array(each, float))
            for name, each in wishes.items()
        }
        plan = (planner or Planner()).plan(OPEN, speed, yaw_rate, **local)
        assert plan.clear and plan.goal_blocked_by is None
        pose = pose @ planar_pose(*plan.trajectory.poses[3])
        speed = plan.trajectory.speeds[3]
        yaw_rate = speed * plan.trajectory.curvatures[3]
        positions.append(complex(*pose[:2, 3]))
    return np.array(positions), speed


def test_a_route_that_crosses_itself_is_followed_along_the_present_leg():
    assert Planner().plan(OPEN, 8, route=CROSSING).trajectory.poses[-1] == pytest.approx(
        [49, 0.3, 0], abs=0.2
    )
    on_the_last_leg = transform_planar(
        invert(planar_pose(0.4, 0.3, -np.pi / 2)), np.array(CROSSING)
    )
    assert Planner().plan(OPEN, 8, route=on_the_last_leg).trajectory.poses[-1, :2] == pytest.approx(
        [49, -0.4], abs=0.2
    )


def test_a_later_leg_that_passes_a_little_nearer_is_not_skipped_to():
    route = [[-20, 0.3], [60, 0.3], [60, 30], [-30, 30], [-30, 0], [10, 0], [30, -30]]
    assert Planner().plan(OPEN, 8, route=route).trajectory.poses[-1, :2] == pytest.approx(
        [49, 0.3], abs=0.2
    )


@pytest.mark.parametrize("repeats_the_start", [True, False])
def test_it_laps_a_closed_circuit(repeats_the_start):
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=repeats_the_start)
    positions, _ = drive(
        25, 6, route=np.column_stack([20 * np.sin(angles), 20 - 20 * np.cos(angles)])
    )
    assert np.abs(np.abs(positions - 20j) - 20).max() < 1.5
    assert np.ptp(np.unwrap(np.angle(positions - 20j))) > 2.3 * np.pi


def test_it_goes_round_a_hairpin_without_cutting_across():
    bend = np.linspace(0, np.pi, 12)
    route = [(-5, 0), *zip(40 + 7 * np.sin(bend), 7 - 7 * np.cos(bend), strict=True), (-60, 14)]
    positions, _ = drive(17, 5, route=route)
    assert (
        positions.real.max() > 44.5
        and positions[-1].real < 30
        and positions[-1].imag == pytest.approx(14, abs=0.7)
    )


@pytest.mark.parametrize(
    ("goal", "speed"), [((-20, 10), 0), ((-15, 0), 0), ((-20, -10), 10), ((0, 5), 0), ((0, 15), 0)]
)
def test_it_turns_to_reach_a_goal_and_stops_there(goal, speed):
    positions, speed = drive(20, speed, goal=goal)
    assert abs(positions[-1] - complex(*goal)) < 2.6 and speed < 0.5


def test_a_slow_vehicle_turns_round_too():
    positions, _ = drive(28, planner=Planner(Vehicle(cruise_speed=1.5)), goal=(-5, 10))
    assert abs(positions[-1] - (-5 + 10j)) < 2.6


@pytest.mark.parametrize("speed", [0, 8])
def test_it_halts_and_says_so_where_there_is_no_room_to_turn(speed):
    plan = Planner().plan({"drivable": np.abs(Grid().centres()[..., 1]) < 4}, speed, goal=(-20, 0))
    assert plan.goal_blocked_by.what == "off the road" and abs(plan.goal_blocked_by.y) == 4.25
    assert plan.trajectory.speeds[-1] == 0 and np.abs(plan.trajectory.poses[:, 1]).max() < 0.1
