"""Training the disparity network and FlowNet."""

from collections.abc import Sequence
from pathlib import Path

import lightning
from msgspec.structs import replace

from bev.datasets.matched_sets import flow_set, stereo_set
from bev.errors import concerning, notice
from bev.flow.checkpoints import open_flownet
from bev.flow.config import FlowConfig
from bev.flow.network import FlowNet
from bev.flow.task import FlowTask
from bev.io.metadata import stamp
from bev.io.model_files import find_weights
from bev.stereo.checkpoints import open_disparity_net
from bev.stereo.config import StereoConfig
from bev.stereo.network import DisparityNet
from bev.stereo.task import DisparityTask
from bev.training.loop import Effort, fit
from bev.training.run import Run
from bev.twoview.samples import PairSamples


def train_stereo(
    config: StereoConfig, roots: Sequence[Path], run: Run, start_from: str | None = None
) -> Effort:
    sets = [stereo_set(root) for root in roots]
    lightning.seed_everything(config.seed, verbose=False)
    network = DisparityNet()
    if start_from:
        with concerning(path := find_weights(start_from)):
            network = open_disparity_net(path)[0]
    samples = PairSamples(sets, config.augment, config.max_disparity)
    metadata = stamp("stereo", _described(roots, sets), config=config)
    return fit(DisparityTask(network, config.max_disparity), samples, config, run, metadata)


def train_flow(
    config: FlowConfig, roots: Sequence[Path], run: Run, start_from: str | None = None
) -> Effort:
    """With `start_from`, the network is that of the weights, whatever the config says."""
    sets = [flow_set(root) for root in roots]
    lightning.seed_everything(config.seed, verbose=False)
    if start_from:
        with concerning(path := find_weights(start_from)):
            network = open_flownet(path)[0]
        config = replace(config, model=network.config)
    else:
        network = FlowNet(config.model)
    metadata = stamp("flow", _described(roots, sets), config=config)
    return fit(FlowTask(network), PairSamples(sets, config.augment), config, run, metadata)


def _described(roots: Sequence[Path], sets: Sequence[Sequence[object]]) -> str:
    text = "; ".join(
        f"{root.resolve().name}, {len(pairs)} pairs"
        for root, pairs in zip(roots, sets, strict=True)
    )
    notice(f"Training on {text}.")
    return text
