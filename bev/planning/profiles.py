"""Speed profiles: how fast to go over the next five seconds, whatever the path."""

import math
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.planning.driven import TIMES
from bev.planning.vehicle import Vehicle

HARDEST_BRAKING = 0  # the profile's index

# Shares of the vehicle's hardest braking.
_STOPS = np.array([1, 0.75, 0.55, 0.4, 0.28, 0.18])
_GENTLE_BRAKING = 0.4

_TARGET_SPEEDS = np.array([1, 0.75, 0.5, 0.3, 0.12])  # shares of the cruise speed
_BRAKING_TIMES = (0.75, 1.5, 2.5)  # seconds after which a profile may begin to brake gently
_HOLD_SECONDS = 0.75  # at least, at cruise speed before braking for the end of the seen space
_SUBSTEPS = 10  # of the integration, per waypoint
_FINE_TIMES = np.linspace(0, TIMES[-1], _SUBSTEPS * len(TIMES) + 1)


@dataclass(frozen=True)
class Profiles:
    """Speeds and distances are (profiles, 1 + waypoints), and start at the present.

    Attributes:
        intended_speeds: without the braking for the end of the seen space, which the next plan
            will put off.
        stopping_distances: (profiles,) to a standstill, braking hard from the last waypoint.
    """

    speeds: Array
    distances: Array
    intended_speeds: Array
    stopping_distances: Array
    cruise_speed: float


def speed_profiles(vehicle: Vehicle, speed: float, sight_distance: float = math.inf) -> Profiles:
    """Stop; or change to some speed, then hold it or brake gently.

    Each profile brakes in time to stop within `sight_distance`, if the vehicle still can.
    """
    # The speed v at which holding it, then braking, takes the whole sight distance: v t + v^2 / 2b.
    lag = vehicle.braking * _HOLD_SECONDS
    sight_limit = math.sqrt(lag**2 + 2 * vehicle.braking * sight_distance) - lag
    cruise_speed = min(vehicle.wanted_speed(speed), sight_limit)

    intended = _intended_speeds(vehicle, speed, cruise_speed)  # (profiles, fine times)
    speeds = intended
    if sight_distance < math.inf:
        fastest = max(speed, cruise_speed)
        braking_distance = max(sight_distance - 2 * fastest * _HOLD_SECONDS, 1e-6)
        needed = fastest**2 / (2 * braking_distance)
        braking = min(max(needed, _GENTLE_BRAKING * vehicle.braking), vehicle.braking)
        speeds = _stopping_within(sight_distance, intended, braking)

    distances = _distances(speeds)
    return Profiles(
        speeds=speeds[:, ::_SUBSTEPS],
        distances=distances[:, ::_SUBSTEPS],
        intended_speeds=intended[:, ::_SUBSTEPS],
        stopping_distances=distances[:, -1] + speeds[:, -1] ** 2 / (2 * vehicle.braking),
        cruise_speed=cruise_speed,
    )


def _intended_speeds(vehicle: Vehicle, speed: float, cruise_speed: float) -> Array:
    times = _FINE_TIMES
    gentle = _GENTLE_BRAKING * vehicle.braking
    stops = speed - vehicle.braking * _STOPS[:, None] * times
    targets = np.append(cruise_speed * _TARGET_SPEEDS, min(speed, cruise_speed))
    slowest = speed - gentle * times
    fastest = speed + vehicle.acceleration * times
    changes = np.clip(targets[:, None], slowest, fastest)

    profiles = [stops, changes]
    for start in _BRAKING_TIMES:
        speeds_at_start = changes[:, None, round(start / times[1])]
        braked = speeds_at_start - gentle * (times - start)
        profiles.append(np.where(times < start, changes, braked))
    return np.maximum(np.concatenate(profiles), 0)


def _distances(speeds: Array) -> Array:
    """By the trapezoid rule."""
    return (np.cumsum(speeds, axis=1) - (speeds + speeds[:, :1]) / 2) * _FINE_TIMES[1]


def _stopping_within(distance: float, speeds: Array, braking: float) -> Array:
    """Each profile, braking from the last instant that still stops it within `distance`."""
    times = _FINE_TIMES
    too_late = _distances(speeds) + speeds**2 / (2 * braking) > distance
    last = (too_late.argmax(axis=1) - 1).clip(0)[:, None]  # (profiles, 1)
    braked = np.take_along_axis(speeds, last, axis=1) - braking * (times - times[last])
    is_braking = too_late.any(axis=1, keepdims=True) & (times > times[last])
    return np.where(is_braking, braked.clip(0, speeds), speeds)
