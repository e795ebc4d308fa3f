"""Training FlowNet."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from bev.datasets.matched_sets import flow_set
from bev.flow.checkpoints import open_flownet
from bev.flow.config import FlowConfig
from bev.flow.metadata import flow_metadata
from bev.flow.network import FlowNet
from bev.flow.task import FlowTask
from bev.training.loop import BudgetSpent, fit
from bev.training.run import Run
from bev.training.seeding import seeded
from bev.twoview.samples import PairSamples
from bev.twoview.train import announce_sets


def train_flow(
    config: FlowConfig, roots: Sequence[Path], run: Run, start_from: str | None = None
) -> BudgetSpent:
    """Train on the sets under `roots`, mixed equally.

    With `start_from`, the architecture is that of those weights, whatever `config.model` says.
    The model's metadata records it, so a resumed run keeps it too.
    """
    sets = [flow_set(root) for root in roots]
    weights = run.weights if run.resumes and run.weights.is_file() else start_from
    with seeded(config.seed):
        network = open_flownet(weights)[0] if weights else FlowNet(config.model)

    stored = run.stored_config(FlowConfig)
    if start_from and stored and stored.model == network.config:
        # A run of format version 1 has the architecture of its first weights in its config.
        config = replace(config, model=stored.model)

    metadata = flow_metadata(announce_sets(roots, sets), config, network.config)
    return fit(FlowTask(network), PairSamples(sets, config.augment), config, run, metadata)
