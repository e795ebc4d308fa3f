"""Training a bird's-eye-view model on a dataset."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import lightning
import numpy as np
from msgspec.structs import replace
from torch import Tensor

from bev.arrays import Array
from bev.classes import names_of
from bev.datasets.frame import EVERYTHING, Dataset, describe
from bev.datasets.labels import labelled_classes
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.errors import InputError, concerning, notice
from bev.geometry.faults import refuse_faults
from bev.geometry.views import field_of_view
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.engine import TorchEngine
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.samples import Mixture, Samples
from bev.liftsplat.task import LiftSplatTask
from bev.nn.weights import transfer
from bev.pipelines.evaluate import evaluate
from bev.planning.driven import DrivenPaths, known
from bev.planning.templates import cluster_templates
from bev.runtime.card import Card
from bev.runtime.config import Config
from bev.runtime.model import Model, find_weights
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
    start = start_from or config.model.start
    network = LiftSplat(
        card.config, config.model.pretrained and not run.resumes and not (start and config.model.start_backbone)
    )
    if start and not run.resumes:
        _start_from(network, find_weights(start))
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


def _start_from(network: LiftSplat, path: Path) -> None:
    with concerning(path):
        earlier, card = open_network(path)
    tensors, config = earlier.state_dict(), network.config
    if config.model.network == card.config.model.network == "fast":
        # Keep the outputs that both have: a map of the head is four channels, one for each cell of its pixel.
        theirs, ours = ([*each.classes, *["cost"] * (each.loss.plan > 0)] for each in (card.config, config))
        outputs: dict[str, Any] = {
            "decoder.head": (theirs, ours, 4),
            "encoder.classify": (card.classes, config.classes, 1),
        }
        outputs["encoder.depth"] = (*(each.model.depths.round(3).tolist() for each in (card.config, config)), 1)
        for name, own in network.state_dict().items():
            if (layer := name.rpartition(".")[0]) in outputs and own.shape[1:] == tensors[name].shape[1:]:
                tensors[name] = _matched_rows(own, tensors[name], *outputs[layer])
    elif card.classes != config.classes:
        tensors = {name: each for name, each in tensors.items() if not name.startswith("decoder.head")}
    share = transfer(network, tensors, skipping=() if config.model.start_backbone else ("encoder.unet.encoder",))
    if share < 0.1:
        raise InputError(f"{path}: its `{card.config.model.network}` network does not fit this config; use its preset")
    notice(f"Starting from {path}: {share:.0%} of the weights fit.")


def _matched_rows(own: Tensor, earlier: Tensor, theirs: Sequence[Any], ours: Sequence[Any], each: int) -> Tensor:
    merged = own.clone()
    for row, name in enumerate(ours):
        if name in theirs:
            merged[row * each : (row + 1) * each] = earlier[theirs.index(name) * each :][:each]
    return merged
