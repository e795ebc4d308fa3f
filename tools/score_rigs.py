"""Score models on unseen simulated towns, through rigs that training never used."""

import argparse
from itertools import product

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.simulated import observe
from bev.evaluation.evaluate import THRESHOLD
from bev.evaluation.iou import IoU
from bev.geometry.stock_rigs import fisheye_rig, ring_rig
from bev.sim.world import World

RIGS = {
    "default": ring_rig(),
    "focal -30 %, 0.4 m higher": ring_rig((384, 176), zoom=0.7, lift=0.4),
    "focal -30 %, 0.3 m lower": ring_rig((384, 176), zoom=0.7, lift=-0.3),
    "focal +30 %, 0.4 m higher": ring_rig((384, 216), zoom=1.3, lift=0.4),
    "focal +30 %, 0.3 m lower": ring_rig((384, 216), zoom=1.3, lift=-0.3),
    "four fisheyes": fisheye_rig(),
}
FRAMES_A_TOWN = 2
SECONDS_APART = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="*", default=["sim"])
    parser.add_argument("--towns", type=int, default=50)
    parser.add_argument("--seed", type=int, default=9100, help="tune on any other seed")
    parser.add_argument("--default-only", action="store_true")
    options = parser.parse_args()
    rigs = {"default": RIGS["default"]} if options.default_only else RIGS
    models = {weights: bev.load(weights) for weights in options.weights}
    scores = {(name, rig): IoU(models[name].classes) for name, rig in product(models, rigs)}
    for town in range(options.towns):
        world = World((options.seed, town), seconds=FRAMES_A_TOWN * SECONDS_APART)
        for _ in range(FRAMES_A_TOWN):
            world.advance(SECONDS_APART)
            for name, rig in rigs.items():
                frame, annotations = observe(world, rig)
                for weights, model in models.items():
                    exact = PROTOCOLS["exact"]
                    labels = draw_labels(frame, annotations, model.table, model.grid, exact)
                    scores[weights, name].add(model.predict_frame(frame).probs > THRESHOLD, labels)
    for (weights, name), overlap in scores.items():
        cells = [f"{key} {value:.3f}" for key, value in overlap.scores().items()]
        print(f"| {weights} | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
