"""Score the planner driving simulated episodes, from the cameras and from true maps."""

import argparse

import bev
from bev.evaluation.closed_loop import drive_episode, drivers_distance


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
    drivers = sum(drivers_distance(seed, options.seconds) for seed in seeds)
    print(
        "| Map | No collision | Time off the road | Distance, of the simulated driver's |\n|---|---|---|---|"
    )
    for source in options.maps:
        model = None if source == "true" else bev.load(source)
        collisions = off_road = distance = seconds = 0.0
        for seed in seeds:
            for step in drive_episode(model, seed, options.seconds, not options.no_route):
                collisions, off_road = collisions + step.collided, off_road + step.seconds_off_road
                distance, seconds = distance + step.distance, seconds + 0.5
        clean = f"{len(seeds) - collisions:.0f} of {len(seeds)}"
        print(
            f"| {source} | {clean} | {off_road / seconds:.1%} | {distance / drivers:.0%} of {drivers:.0f} m |",
            flush=True,
        )


if __name__ == "__main__":
    main()
