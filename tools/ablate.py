"""Train `fast` for each variant and seed, and score it on scenes held out of the training split."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from bev.datasets.opening import open_dataset
from bev.datasets.splits import training_split
from bev.evaluation.evaluate import evaluate
from bev.liftsplat.config import load_config
from bev.liftsplat.model import load
from bev.liftsplat.train import train
from bev.training.run import Run

HELD_OUT = "scene-0062 scene-0219 scene-0465 scene-0599 scene-0863 scene-1084".split()


def with_held_out_scenes(data: Path, held_out: list[str], root: Path) -> Path:
    """A root of links to the data, whose splits leave out the real validation split."""
    dataset = open_dataset(data)
    tables = root / "v1.0-trainval"
    scenes = np.unique(dataset.scenes[training_split(dataset).indices]).tolist()
    tables.mkdir(parents=True)
    for entry in (*data.iterdir(), *(data / tables.name).iterdir()):
        if entry.name not in (tables.name, "splits.json"):
            (root / entry.relative_to(data)).symlink_to(entry.resolve())
    splits = {"tune_train": [name for name in scenes if name not in held_out], "tune_val": held_out}
    (tables / "splits.json").write_text(json.dumps(splits))
    return root


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "variants",
        nargs="+",
        help='each is overrides in one argument, as in "loss.depth=0 loss.pixels=0"',
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data/nuscenes"))
    parser.add_argument("--held-out", nargs="+", default=HELD_OUT)
    parser.add_argument("--common", default="train.steps=250 data.protocol=lss")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        root = with_held_out_scenes(options.data, options.held_out, Path(folder, "data"))
        dataset = open_dataset(root)
        for variant in options.variants:
            cells = []
            for seed in options.seeds:
                overrides = [*options.common.split(), *variant.split(), f"seed={seed}"]
                config = load_config("fast", overrides)
                run = Run(Path(folder, "run"), overwrite=True)
                spent = train(config, dataset, run)
                scores = evaluate(load(run.weights), dataset)["iou"][config.data.protocol]
                cells.append(f"{100 * scores['vehicle']:.1f} / {100 * scores['drivable']:.1f}")
            cells.append(f"{spent.seconds / spent.steps:.2f} s a step")
            print(f"| `{variant}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
