"""Make shipped weights: generate the data, train, and store the kernels in 16 bits."""

import argparse
from dataclasses import replace
from pathlib import Path

from bev.datasets.opening import open_dataset
from bev.datasets.simulate import Simulation, simulate
from bev.flow.checkpoints import open_flownet
from bev.flow.config import FlowConfig
from bev.geometry.stock_rigs import ring_rig
from bev.io.configs import override
from bev.io.weights import save_weights
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.config import load_config
from bev.liftsplat.train import train
from bev.stereo.checkpoints import open_disparity_net
from bev.stereo.config import StereoConfig
from bev.training.run import Run
from bev.twoview.generate import generate_pairs
from bev.twoview.train import train_flow, train_stereo


def sim(options: argparse.Namespace, run: Run, out: Path) -> None:
    if not (data := options.work / "simulated").exists():
        simulate(data, Simulation(scenes=420, frames=13, seed=1, vary_rig=True))
    train(
        load_config(Path(__file__).with_name("sim.yaml"), options.overrides),
        open_dataset(data),
        run,
    )
    network, metadata = open_network(run.weights)
    # Every training scene had a rig of its own; the simulator's default rig stands for them.
    save_weights(
        out,
        network,
        replace(metadata, exported_for=ring_rig(), simulated_only=True).entries(),
        half=True,
    )


def stereo(options: argparse.Namespace, run: Run, out: Path) -> None:
    if not (cutouts := options.work / "stereo-cutouts").exists():
        generate_pairs(cutouts, True, 1200, (448, 256), seed=1, pictures=options.middlebury)
    if not (towns := options.work / "stereo-towns").exists():
        generate_pairs(towns, True, 400, (576, 256), seed=1, towns=True)
    train_stereo(
        override(StereoConfig(), options.overrides), [options.middlebury, cutouts, towns], run
    )
    network, metadata = open_disparity_net(run.weights)
    credit = (
        "generated pairs, and the Middlebury 2001, 2005 and 2006 stereo sets (Scharstein et al.)"
    )
    save_weights(out, network, {**metadata, "trained_on": credit}, half=True)


def flow(options: argparse.Namespace, run: Run, out: Path) -> None:
    if not (cutouts := options.work / "flow/cutouts").exists():
        generate_pairs(cutouts, False, 4000, (320, 256), seed=1)
    if not (towns := options.work / "flow/towns").exists():
        generate_pairs(towns, False, 600, (384, 256), seed=1, towns=True)
    train_flow(override(FlowConfig(), options.overrides), [cutouts.parent], run)
    network, metadata = open_flownet(run.weights)
    save_weights(out, network, {**metadata, "trained_on": "generated pairs only"}, half=True)


def main() -> None:
    recipes = {"sim": sim, "stereo": stereo, "flow": flow}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=recipes)
    parser.add_argument(
        "work", type=Path, help="a folder for the data (up to 6 GB) and the run, which resumes"
    )
    parser.add_argument("overrides", nargs="*", help="key=value")
    parser.add_argument("--middlebury", type=Path, default=Path("../shared/data/stereo/train"))
    parser.add_argument("--out", type=Path, help="by default, in configs/")
    options = parser.parse_args()
    run = Run(options.work / f"{options.name}-run", resume=True)
    recipes[options.name](options, run, options.out or Path(f"configs/{options.name}.safetensors"))


if __name__ == "__main__":
    main()
