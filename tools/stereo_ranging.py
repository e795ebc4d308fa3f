"""Range a simulated target from 20 to 150 cm, on the axis and 15 degrees to each side.

It is timed on one core.
"""

import argparse
import time
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.geometry.poses import invert, mounted, transform
from bev.sim.cards import Card, draw_cards, photograph
from bev.sim.render import render
from bev.sim.world import World
from bev.stereo import StereoModel, StereoPair, find_targets

# In metres.
HEIGHT = 1.2
BASELINE = 0.06
DIAMETER = 0.1
PAIR = StereoPair(
    Camera(
        (720, 480),
        intrinsic_matrix(600, 602, 355, 243),
        mounted((0, BASELINE / 2, HEIGHT), 0.01, 0.005),
        make_lens("radtan", (-0.25, 0.08, 1e-3, -1e-3)),
    ),
    Camera(
        (720, 480),
        intrinsic_matrix(607, 606, 366, 236),
        mounted((0, -BASELINE / 2, HEIGHT), -0.005, -0.004, 0.01),
        make_lens("radtan", (-0.22, 0.05, -1e-3, 5e-4)),
    ),
)


def trials(seed: int, distances: Sequence[float]) -> Iterator[tuple[list[Array], Array]]:
    """Image pairs, each with the target's true centre in the ego frame."""
    rng = np.random.default_rng(seed)
    scene = World(seed, 1).scene()
    streets = [
        cv2.cvtColor(render(scene, camera).image, cv2.COLOR_RGB2GRAY) for camera in PAIR.cameras
    ]

    def held(distance: float, bearing: float, elevation: float) -> Array:
        position = distance * np.array([1, np.tan(bearing), np.tan(elevation)]) + (0, 0, HEIGHT)
        return mounted(position, *rng.uniform(-1, 1, 3) * np.radians((30, 30, 180)))

    for distance in distances:
        for bearing in np.radians([0, 15, -15]):
            target = Card.target(held(distance, bearing, 0), DIAMETER)
            behind = [
                held(distance * rng.uniform(1.3, 2), *rng.uniform(-1, 1, 2) * (0.45, 0.3))
                for _ in range(5)
            ]
            cards = [target, *(Card.clutter(pose, DIAMETER, rng) for pose in behind)]
            blur = rng.uniform(0.6, 1.4)
            pictures = [
                draw_cards(street, camera, cards)
                for street, camera in zip(streets, PAIR.cameras, strict=True)
            ]
            images = [photograph(picture, rng, blur, noise=3) for picture in pictures]
            yield images, target.ego_from_card[:3, 3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(900, 905), help="tune on any others"
    )
    parser.add_argument("--network", action="store_true", help="range by the disparity network")
    options = parser.parse_args()
    network = StereoModel.load() if options.network else None
    cv2.setNumThreads(1)
    left_from_ego = invert(PAIR.cameras[0].ego_from_camera)
    errors = []  # of the distance, relative
    offsets = []  # of the 3D point, relative
    deviations = []  # of the distance, in sigmas
    seconds = []
    missed = 0
    false = 0
    for seed in options.seeds:
        for (left, right), centre in trials(seed, np.linspace(0.2, 1.5, 14).tolist()):
            start = time.perf_counter()
            targets = find_targets(left, right, PAIR, network=network)
            seconds.append(time.perf_counter() - start)
            if not targets:
                missed += 1
                continue
            false += len(targets) - 1
            best = targets[0]
            distance = centre[0]
            errors.append(abs(best.distance / distance - 1))
            offsets.append(np.linalg.norm(best.xyz - transform(left_from_ego, centre)) / distance)
            deviations.append(abs(best.distance - distance) / best.sigma)
    print(
        f"{len(seconds)} pairs, {missed} missed, {false} false targets; "
        f"{1 / np.mean(seconds):.0f} pairs a second"
    )
    print(
        f"Distance error: {np.mean(errors):.3%} mean, {max(errors):.3%} worst; "
        f"3D point: {max(offsets):.3%} worst"
    )
    print(f"Within two sigma: {np.mean(np.array(deviations) < 2):.0%}")


if __name__ == "__main__":
    main()
