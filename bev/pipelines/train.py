"""Training a bird's-eye-view model on a dataset."""

from copy import deepcopy
from pathlib import Path

import lightning
import numpy as np
from msgspec.structs import replace

from bev.arrays import Array
from bev.classes import names_of
from bev.datasets.frame import EVERYTHING, Dataset, describe
from bev.datasets.labels import labelled_classes
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.errors import concerning, notice
from bev.geometry.faults import refuse_faults
from bev.geometry.views import field_of_view
from bev.liftsplat.engine import TorchEngine
from bev.liftsplat.samples import Mixture, Samples
from bev.liftsplat.task import LiftSplatTask
from bev.liftsplat.warm_start import starting_network
from bev.pipelines.evaluate import evaluate
from bev.planning.driven import DrivenPaths, known
from bev.planning.templates import cluster_templates
from bev.runtime.card import Card
from bev.runtime.config import Config
from bev.runtime.model import Model
from bev.runtime.sights import sights_of
from bev.training.loop import Effort, fit
from bev.training.run import Run


def train(
    config: Config, dataset: Dataset, run: Run, start_from: str | Path | None = None, trust_rig: bool = False
) -> Effort:
    split = config.data.train_split or dataset.default_split("train")
    indices = dataset.select(split)
    refuse_broken_images(dataset, indices)
    if val_split := validation_split(config, dataset):
        refuse_broken_images(dataset, dataset.select(val_split))
    notice(f"Training on {describe(dataset, split, indices)}.")
    config = replace(config, classes=names_of(labelled_classes(dataset, indices, config.table)))
    config, driven, templates = _prepare_planning(config, dataset, indices)
    card = _card(config, dataset, indices, describe(dataset, split, indices), trust_rig)

    lightning.seed_everything(config.seed, verbose=False)
    network = starting_network(card.config, start_from or config.model.start, run.resumes)
    if network.shoot is not None and templates is not None:
        network.shoot.use(templates)

    def score() -> float:
        model = Model(card, TorchEngine(deepcopy(network), str(next(network.parameters()).device)), trust_rig)
        return float(np.mean([*evaluate(model, dataset, val_split)["iou"][config.data.protocol].values()] or 0))

    samples = Samples(dataset, indices, card, driven)
    source = Mixture(samples, _mixed_in(card), config.data.mix_share) if config.data.mix else samples
    return fit(LiftSplatTask(network), source, card.config, run, card.metadata(), score if val_split else None)


def validation_split(config: Config, dataset: Dataset) -> str:
    """Empty if there is nothing to score on."""
    split = config.data.val_split or dataset.default_split("val")
    return "" if split == "none" or (split == EVERYTHING and not config.data.val_split) else split


def _mixed_in(card: Card) -> Samples:
    dataset = open_dataset(card.config.data.mix)
    refuse_broken_images(dataset, indices := dataset.select(dataset.default_split("train")))
    plain = replace(card.config, data=replace(card.config.data, cameras=(), depth=""))
    return Samples(dataset, indices, Card(plain, card.rig, card.trained_on))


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
    first = dataset.frame(indices[0]).rig
    if cameras := list(config.data.cameras):
        with concerning("data.cameras"):
            first, rigs = first.subset(cameras), [rig.subset(cameras) for rig in rigs]
    card = Card(config, first, trained_on)
    with concerning(dataset.root):
        for rig in () if trust_rig else rigs:
            refuse_faults(rig)
        widths = [round(field_of_view(sight.view.camera), 2) for rig in rigs for sight in sights_of(rig, card)]
    if config.image.framing == "level":
        config = replace(config, image=replace(config.image, fov=(min(widths), max(widths))))
    return Card(config, card.rig, trained_on)
