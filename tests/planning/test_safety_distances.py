"""The planner keeps the whole of its margin, and counts the whole of its braking distance."""

import numpy as np
import pytest

from bev import Grid
from bev.planning import Footprint, Planner, Vehicle
from bev.planning.library import speed_profiles

X = Grid().centres()[..., 0]


@pytest.mark.parametrize(("gap", "is_clear"), [(1.5, False), (2.5, True)])
def test_stopping_before_a_wall_is_clear_only_outside_the_margin(gap, is_clear):
    vehicle = Vehicle(margin=2.0, braking=6.0)
    wall = 14.0
    braking_distance = wall - gap - Footprint().front
    speed = np.sqrt(2 * vehicle.braking * braking_distance)
    assert Planner(vehicle).plan(wall < X, speed).clear == is_clear


@pytest.mark.parametrize("speed", [8, 30])
def test_a_stopping_distance_includes_braking_from_the_last_waypoint(speed):
    profiles = speed_profiles(Vehicle(braking=4.0), speed)
    assert profiles.speeds[:, -1].max() >= speed
    beyond = profiles.stopping_distances - profiles.distances[:, -1]
    np.testing.assert_allclose(beyond, profiles.speeds[:, -1] ** 2 / (2 * 4.0), atol=1e-9)
    # The hardest braking goes v^2 / 2b, also where that outlasts the horizon.
    assert profiles.stopping_distances.min() == pytest.approx(speed**2 / (2 * 4.0), rel=1e-3)
