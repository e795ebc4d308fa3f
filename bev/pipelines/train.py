"""Training a bird's-eye-view model on a dataset."""

from pathlib import Path

import lightning
import numpy as np
from msgspec.structs import replace

from bev.arrays import Array
from bev.datasets.frame import Dataset, describe
from bev.datasets.labels import labelled_classes
from bev.datasets.opening import refuse_broken_images
from bev.documents import to_yaml
from bev.errors import InputError, concerning, notice
from bev.files import refuse_to_replace, write_bytes
from bev.geometry.faults import refuse_faults
from bev.geometry.views import field_of_view
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.samples import Samples
from bev.liftsplat.task import LiftSplatTask
from bev.nn.weights import save_weights, transfer
from bev.planning.driven import DrivenPaths, known
from bev.planning.templates import cluster_templates
from bev.runtime.card import Card
from bev.runtime.config import Config
from bev.runtime.model import find_weights
from bev.runtime.sights import sights_of
from bev.training.loop import Effort, fit

WEIGHTS_NAME = "model.safetensors"


def train(
    config: Config,
    dataset: Dataset,
    out: Path,
    start_from: str | Path | None = None,
    overwrite: bool = False,
    trust_rig: bool = False,
) -> Effort:
    """Write `out`/model.safetensors, config.yaml and tensorboard/."""
    refuse_to_replace(out, [WEIGHTS_NAME], overwrite)
    split = config.data.train_split or dataset.default_split("train")
    indices = dataset.select(split)
    refuse_broken_images(dataset, indices)
    notice(f"Training on {describe(dataset, split, indices)}.")
    config = replace(config, classes=tuple(labelled_classes(dataset, indices, config.classes)))
    config, driven, templates = _prepare_planning(config, dataset, indices)
    card = _card(config, dataset, indices, describe(dataset, split, indices), trust_rig)

    lightning.seed_everything(config.seed, verbose=False)
    network = LiftSplat(card.config, pretrained=config.model.pretrained and start_from is None)
    if start_from is not None:
        _start_from(network, find_weights(start_from))
    if network.shoot is not None and templates is not None:
        network.shoot.use(templates)

    for events in out.glob("tensorboard/events.out.tfevents.*"):
        events.unlink()  # of the run that this one replaces

    def save() -> None:
        save_weights(out / WEIGHTS_NAME, network, card.metadata())
        write_bytes(out / "config.yaml", to_yaml(card.config))

    return fit(LiftSplatTask(network), Samples(dataset, indices, card, driven), config.train, config.seed, out, save)


def _prepare_planning(
    config: Config, dataset: Dataset, indices: Array
) -> tuple[Config, DrivenPaths | None, Array | None]:
    if not config.loss.plan:
        return config, None, None
    track = dataset.track()
    driven = DrivenPaths.of(*track, dataset.scenes) if track else None
    if driven is None or not known(driven.futures[indices]).any():
        notice("Leaving out the cost map: no training frame is followed by five seconds of ego poses.")
        return replace(config, loss=replace(config.loss, plan=0.0)), None, None
    paths = driven.futures[indices]
    templates = cluster_templates(paths[known(paths)], config.templates, config.seed)
    return replace(config, templates=len(templates)), driven, templates


def _card(config: Config, dataset: Dataset, indices: Array, trained_on: str, trust_rig: bool) -> Card:
    """Records the fields of view that training sees, so that other cameras are later resampled to them."""
    rigs = [dataset.frame(index).rig for index in indices[np.unique(dataset.scenes[indices], return_index=True)[1]]]
    card = Card(config, dataset.frame(indices[0]).rig, trained_on)
    with concerning(dataset.root):
        for rig in () if trust_rig else rigs:
            refuse_faults(rig)
        widths = [round(field_of_view(sight.view.camera), 2) for rig in rigs for sight in sights_of(rig, card)]
    if config.image.framing == "level":
        config = replace(config, image=replace(config.image, fov=(min(widths), max(widths))))
    return Card(config, card.rig, trained_on)


def _start_from(network: LiftSplat, path: Path) -> None:
    with concerning(path):
        earlier, card = open_network(path)
    same_outputs = card.classes == network.config.classes
    heads = () if same_outputs else ("decoder.head", "encoder.classify")
    share = transfer(network, earlier.state_dict(), skipping=heads)
    if share < 0.5:
        raise InputError(f"{path}: its `{card.config.model.network}` network does not fit this config; use its preset")
    notice(f"Starting from {path}: {share:.0%} of the weights fit.")
