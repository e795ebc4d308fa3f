"""Score the planner driving simulated episodes, from the cameras and from true maps."""

import argparse
from dataclasses import dataclass

import bev
from bev.evaluation.closed_loop import drive_episode, drivers_distance
from bev.evaluation.predictor import CameraModel
from bev.planning.driven import STEP_SECONDS

WAYPOINTS_FOLLOWED = 2  # of each plan


@dataclass
class Totals:
    collisions: int = 0
    seconds: float = 0.0
    seconds_off_road: float = 0.0
    metres: float = 0.0


def drive(
    model: CameraModel | None, seeds: list[tuple[int, int]], seconds: float, with_route: bool
) -> Totals:
    """One episode for each seed."""
    totals = Totals()
    for seed in seeds:
        for step in drive_episode(model, seed, seconds, with_route, WAYPOINTS_FOLLOWED):
            totals.collisions += step.collided
            totals.seconds += WAYPOINTS_FOLLOWED * STEP_SECONDS
            totals.seconds_off_road += step.seconds_off_road
            totals.metres += step.distance
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "maps", nargs="*", default=["true", "sim"], help="weights, or `true` for true maps"
    )
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int, default=9000, help="tune on any other seed")
    parser.add_argument("--no-route", action="store_true")
    options = parser.parse_args()

    seeds = [(options.seed, episode) for episode in range(options.episodes)]
    drivers_metres = sum(drivers_distance(seed, options.seconds) for seed in seeds)
    print("| Map | No collision | Time off the road | Distance, of the simulated driver's |")
    print("|---|---|---|---|")
    for source in options.maps:
        model = None if source == "true" else bev.load(source)
        totals = drive(model, seeds, options.seconds, with_route=not options.no_route)
        clean = f"{len(seeds) - totals.collisions} of {len(seeds)}"
        off_road = f"{totals.seconds_off_road / totals.seconds:.1%}"
        distance = f"{totals.metres / drivers_metres:.0%} of {drivers_metres:.0f} m"
        print(f"| {source} | {clean} | {off_road} | {distance} |", flush=True)


if __name__ == "__main__":
    main()
