"""Training a bird's-eye-view model on a dataset."""

import dataclasses
from copy import deepcopy
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from bev.arrays import Array
from bev.datasets.dataset import Dataset, describe
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.datasets.splits import choose_splits, training_split
from bev.errors import InputError, notice
from bev.evaluation.evaluate import evaluate
from bev.io.model_files import open_weights
from bev.io.user_code import names_code
from bev.liftsplat.checkpoints import contents_of
from bev.liftsplat.config import Config
from bev.liftsplat.heads import Head
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.model import Model
from bev.liftsplat.parts import OUR_PARTS, Parts
from bev.liftsplat.samples import Mixture, Samples
from bev.liftsplat.survey import learn_templates, survey
from bev.liftsplat.task import LiftSplatTask
from bev.liftsplat.torch_engine import TorchEngine
from bev.liftsplat.warm_start import starting_network, with_padding_of
from bev.training.loop import BudgetSpent, fit
from bev.training.run import Run
from bev.training.seeding import seeded
from bev.training.task import SampleSource


def train(
    config: Config,
    dataset: Dataset,
    run: Run,
    start_from: str | Path | None = None,
    trust_rig: bool = False,
    parts: Parts = OUR_PARTS,
) -> BudgetSpent:
    """Choose the frames, see what they hold, then build the network and fit it."""
    data = config.data
    training, validation = choose_splits(
        dataset, data.train_split, data.val_split, data.allow_overlap
    )
    indices = training.indices
    refuse_broken_images(dataset, indices)
    if validation:
        refuse_broken_images(dataset, validation.indices)
    trained_on = describe(dataset, training.name, indices)
    notice(f"Training on {trained_on}.")

    if run.resumes:
        _require_same_parts(run, parts)
    start = start_from or config.model.start
    config = with_padding_of(run.weights if run.resumes else start, config)
    driven, templates = learn_templates(config, dataset, indices)
    metadata = survey(config, dataset, indices, len(templates), trust_rig)
    metadata = dataclasses.replace(metadata, trained_on=trained_on, own_parts=parts.names)
    metadata = _with_views_of(run, metadata)

    with seeded(config.seed):
        network = starting_network(metadata, start, run.resumes, parts)
    if network.shoot is not None:
        network.shoot.use(templates)

    for name, head in network.named_heads().items():
        if type(head).losses is Head.losses and not parts.loss:
            notice(f"Head '{name}' has no method `losses`, so nothing trains it.")

    source: SampleSource
    source = samples = Samples(dataset, indices, metadata, driven, parts)
    if data.mix:
        is_kept_apart = validation and not data.allow_overlap
        scored = dataset.scenes_of(validation.name) if validation and is_kept_apart else set()
        source = Mixture(samples, _mixed_in(metadata, scored, parts), data.mix_share)

    def mean_iou() -> float:
        assert validation is not None
        device = str(next(network.parameters()).device)
        model = Model(metadata, TorchEngine(deepcopy(network), metadata, device), trust_rig)
        by_class = evaluate(model, dataset, validation.name)["iou"][data.protocol]
        return float(np.mean(list(by_class.values()))) if by_class else 0.0

    task = LiftSplatTask(network, metadata, parts.loss)
    run.given_config = config
    score = mean_iou if validation else None
    return fit(task, source, metadata.as_trained(), run, metadata.entries(), score)


def _require_same_parts(run: Run, parts: Parts) -> None:
    _, stored = open_weights(run.weights, contents_of)
    if stored.own_parts != parts.names:
        before, now = (", ".join(names) or "none" for names in (stored.own_parts, parts.names))
        raise InputError(
            f"{run.folder} was started with other parts of your own ({before}; now {now}); "
            "resume it with the same --parts"
        )


def _with_views_of(run: Run, metadata: ModelMetadata) -> ModelMetadata:
    """A resumed run's views stay where they were, whichever version placed them."""
    if (stored := run.stored_config(Config)) is None:
        return metadata
    image = replace(metadata.image, crop_end=stored.image.crop_end)
    if metadata.config.image.horizon is None:
        image = replace(image, horizon=stored.image.horizon)
    return dataclasses.replace(metadata, findings=replace(metadata.learned, image=image))


def _mixed_in(metadata: ModelMetadata, scored_scenes: set[str], parts: Parts) -> Samples:
    """The training frames of `data.mix`, through all their cameras and without measured depth."""
    config = metadata.config
    if names_code(config.data.mix):
        raise InputError("data.mix is a folder: a config never names code")
    dataset = open_dataset(config.data.mix)
    split = training_split(dataset)
    # The second dataset may be another cut of the first, as nuScenes' mini is of its trainval.
    scenes = set(dataset.scenes[split.indices].tolist()) - scored_scenes
    indices: Array = dataset.frames_in(scenes, split.name)
    refuse_broken_images(dataset, indices)
    plain = replace(config, data=replace(config.data, cameras=(), depth=""))
    return Samples(dataset, indices, dataclasses.replace(metadata, config=plain), parts=parts)
