"""Make the shipped `sim` weights: simulate towns through random rigs, train `fast` on them, store in 16 bits."""

import argparse
from dataclasses import replace
from pathlib import Path

from bev.datasets.opening import open_dataset
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.checkpoints import open_network
from bev.nn.weights import save_weights
from bev.pipelines.simulate import Simulation, simulate
from bev.pipelines.train import WEIGHTS_NAME, train
from bev.runtime.config import load_config


def pack(trained: Path, out: Path) -> None:
    network, card = open_network(trained)
    # Every training scene had a rig of its own; the simulator's default rig stands for them.
    save_weights(out, network, replace(card, exported_for=ring_rig()).metadata(), half=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the frames (0.6 GB) and the run")
    parser.add_argument("overrides", nargs="*", help="key=value")
    parser.add_argument("--out", type=Path, default=Path("configs/sim.safetensors"))
    options = parser.parse_args()
    data, run = options.work / "simulated", options.work / "run"
    if not data.exists():
        simulate(data, Simulation(scenes=420, frames=13, seed=1, vary_rig=True))
    train(load_config(Path(__file__).with_name("sim.yaml"), options.overrides), open_dataset(data), run)
    pack(run / WEIGHTS_NAME, options.out)


if __name__ == "__main__":
    main()
