"""Training the disparity network."""

from collections.abc import Sequence
from pathlib import Path

from bev.datasets.matched_sets import stereo_set
from bev.io.metadata import stamp
from bev.stereo.checkpoints import open_disparity_net
from bev.stereo.config import StereoConfig
from bev.stereo.network import DisparityNet
from bev.stereo.task import DisparityTask
from bev.training.loop import BudgetSpent, fit
from bev.training.run import Run
from bev.training.seeding import seeded
from bev.twoview.samples import PairSamples
from bev.twoview.train import announce_sets


def train_stereo(
    config: StereoConfig, roots: Sequence[Path], run: Run, start_from: str | None = None
) -> BudgetSpent:
    """Train on the sets under `roots`, mixed equally. `start_from` names weights to fine-tune."""
    sets = [stereo_set(root) for root in roots]
    with seeded(config.seed):
        network = open_disparity_net(start_from)[0] if start_from else DisparityNet()
    samples = PairSamples(sets, config.augment, config.max_disparity)
    metadata = stamp("stereo", announce_sets(roots, sets), config=config)
    return fit(DisparityTask(network, config.max_disparity), samples, config, run, metadata)
