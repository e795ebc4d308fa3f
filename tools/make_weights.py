"""Make shipped weights: generate the data, train, and store the kernels in 16 bits."""

import argparse
from dataclasses import replace
from pathlib import Path

from bev.datasets.opening import open_dataset
from bev.datasets.simulate import Simulation, simulate
from bev.flow.checkpoints import open_flownet
from bev.flow.config import FlowConfig
from bev.flow.train import train_flow
from bev.geometry.stock_rigs import ring_rig
from bev.io.configs import override
from bev.io.weights import save_weights
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.config import load_config
from bev.liftsplat.train import train
from bev.stereo.checkpoints import open_disparity_net
from bev.stereo.config import StereoConfig
from bev.stereo.train import train_stereo
from bev.training.run import Run
from bev.twoview.generate import generate_pairs


def sim(options: argparse.Namespace, run: Run, out: Path) -> None:
    """Lift-splat, on simulated towns and varied rigs."""
    data = options.work / "simulated"
    if not data.exists():
        simulate(data, Simulation(scenes=420, frames=13, seed=1, vary_rig=True))
    config = load_config(Path(__file__).with_name("sim.yaml"), options.overrides)
    train(config, open_dataset(data), run)
    network, metadata = open_network(run.weights)
    # Every training scene had a rig of its own; the simulator's default rig stands for them.
    metadata = replace(metadata, exported_for=ring_rig(), simulated_only=True)
    save_weights(out, network, metadata.entries(), half=True)


def stereo(options: argparse.Namespace, run: Run, out: Path) -> None:
    """The disparity network, on Middlebury, shapes cut from it, and simulated towns."""
    cutouts = options.work / "stereo-cutouts"
    if not cutouts.exists():
        generate_pairs(cutouts, True, 1200, (448, 256), seed=1, pictures=options.middlebury)
    towns = options.work / "stereo-towns"
    if not towns.exists():
        generate_pairs(towns, True, 400, (576, 256), seed=1, towns=True)
    config = override(StereoConfig(), options.overrides)
    train_stereo(config, [options.middlebury, cutouts, towns], run)
    network, metadata = open_disparity_net(run.weights)
    credit = (
        "generated pairs, and the Middlebury 2001, 2005 and 2006 stereo sets (Scharstein et al.)"
    )
    save_weights(out, network, {**metadata, "trained_on": credit}, half=True)


def flow(options: argparse.Namespace, run: Run, out: Path) -> None:
    """FlowNet, on generated shapes and simulated towns."""
    cutouts = options.work / "flow/cutouts"
    if not cutouts.exists():
        generate_pairs(cutouts, False, 4000, (320, 256), seed=1)
    towns = options.work / "flow/towns"
    if not towns.exists():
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
