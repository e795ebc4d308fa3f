"""Training a bird's-eye-view model on a dataset."""

from copy import deepcopy
from pathlib import Path

import lightning
import numpy as np
from msgspec.structs import replace

from bev.arrays import Array
from bev.calibration.faults import refuse_faults
from bev.datasets.dataset import Dataset, describe
from bev.datasets.labels import labelled_classes
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.datasets.splits import choose_splits, scored_after_training, training_split
from bev.errors import concerning, notice
from bev.evaluation.evaluate import evaluate
from bev.geometry.rig import Rig
from bev.geometry.views import USUAL_HORIZON, field_of_view, fitting_crop_end, fitting_horizon
from bev.liftsplat.config import Config, ImageConfig
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.model import Model
from bev.liftsplat.samples import Mixture, Samples
from bev.liftsplat.task import LiftSplatTask
from bev.liftsplat.torch_engine import TorchEngine
from bev.liftsplat.virtual_cameras import virtual_cameras
from bev.liftsplat.warm_start import starting_network, with_padding_of
from bev.planning.driven import DrivenPaths, known
from bev.planning.templates import cluster_templates
from bev.structures.classes import is_standard, names_of
from bev.training.loop import Effort, fit
from bev.training.run import Run


def train(
    config: Config,
    dataset: Dataset,
    run: Run,
    start_from: str | Path | None = None,
    trust_rig: bool = False,
) -> Effort:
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
    config = _with_labelled_classes(config, dataset, indices)
    config, driven, templates = _prepare_planning(config, dataset, indices)
    start = start_from or config.model.start
    config = with_padding_of(run.weights if run.resumes else start, config)
    metadata = _metadata(config, dataset, indices, trained_on, trust_rig)
    if stored := run.stored_config(
        Config
    ):  # its views stay where they were, whichever version placed them
        horizon = stored.image.horizon if config.image.horizon is None else config.image.horizon
        image = replace(metadata.config.image, horizon=horizon, crop_end=stored.image.crop_end)
        metadata = ModelMetadata(replace(metadata.config, image=image), metadata.rig, trained_on)

    lightning.seed_everything(config.seed, verbose=False)
    network = starting_network(metadata.config, start, run.resumes)
    if network.shoot is not None and templates is not None:
        network.shoot.use(templates)

    def score() -> float:
        assert validation is not None
        model = Model(
            metadata,
            TorchEngine(deepcopy(network), str(next(network.parameters()).device)),
            trust_rig,
        )
        scores = evaluate(model, dataset, validation.name)["iou"][data.protocol]
        return float(np.mean([*scores.values()] or 0))

    samples = Samples(dataset, indices, metadata, driven)
    scored_scenes = (
        dataset.scenes_of(validation.name) if validation and not data.allow_overlap else set()
    )
    source = (
        Mixture(samples, _mixed_in(metadata, scored_scenes), data.mix_share)
        if data.mix
        else samples
    )
    return fit(
        LiftSplatTask(network),
        source,
        metadata.config,
        run,
        metadata.entries(),
        score if validation else None,
    )


def validation_split(config: Config, dataset: Dataset) -> str:
    """Empty if there is nothing to score on."""
    return scored_after_training(dataset, config.data.val_split)


def _with_labelled_classes(config: Config, dataset: Dataset, indices: Array) -> Config:
    """Without the classes that these frames do not label."""
    table = labelled_classes(dataset, indices, config.table)
    definitions = {
        name: each for name, each in config.class_table.items() if name in names_of(table)
    }
    for entry in table:
        has_role = entry.name in definitions and definitions[entry.name].role
        if entry.role == "obstacle" and not (
            has_role or entry.categories or entry.layers or is_standard(entry.name)
        ):
            notice(
                f"Planners will take {entry.name} for an obstacle; class_table.{entry.name}.role= says otherwise."
            )
    return replace(config, classes=names_of(table), class_table=definitions)


def _mixed_in(metadata: ModelMetadata, scored_scenes: set[str]) -> Samples:
    dataset = open_dataset(metadata.config.data.mix)
    split = training_split(dataset)
    # The second dataset may be another cut of the first, as nuScenes' mini is of its trainval.
    indices = dataset.frames_in(
        set(dataset.scenes[split.indices].tolist()) - scored_scenes, split.name
    )
    refuse_broken_images(dataset, indices)
    plain = replace(metadata.config, data=replace(metadata.config.data, cameras=(), depth=""))
    return Samples(dataset, indices, ModelMetadata(plain, metadata.rig, metadata.trained_on))


def _prepare_planning(
    config: Config, dataset: Dataset, indices: Array
) -> tuple[Config, DrivenPaths | None, Array | None]:
    if not config.loss.plan:
        return config, None, None
    track = dataset.ego_poses()
    driven = DrivenPaths.of(*track, dataset.scenes) if track else None
    if driven is None or not known(driven.futures[indices]).any():
        notice(
            "Leaving out the cost map: no training frame is followed by five seconds of ego poses."
        )
        return replace(config, loss=replace(config.loss, plan=0.0)), None, None
    paths = driven.futures[indices]
    templates = cluster_templates(paths[known(paths)], config.templates, config.seed)
    return replace(config, templates=len(templates)), driven, templates


def _metadata(
    config: Config, dataset: Dataset, indices: Array, trained_on: str, trust_rig: bool
) -> ModelMetadata:
    """Records the views that training sees, so that other cameras are later resampled to them."""
    rigs = [
        dataset.frame(index).rig
        for index in indices[np.unique(dataset.scenes[indices], return_index=True)[1]]
    ]
    first = dataset.frame(indices[0]).rig
    if cameras := list(config.data.cameras):
        with concerning("data.cameras"):
            first, rigs = first.subset(cameras), [rig.subset(cameras) for rig in rigs]
    with concerning(dataset.root):
        for rig in () if trust_rig else rigs:
            refuse_faults(rig)
        image = fitted_views(ModelMetadata(config, first, trained_on), rigs)
    return ModelMetadata(replace(config, image=image), first, trained_on)


def fitted_views(metadata: ModelMetadata, rigs: list[Rig]) -> ImageConfig:
    """The card's image settings, with the views' width and their place in the image fitted to these rigs."""
    image = metadata.config.image
    virtuals = [virtual for rig in rigs for virtual in virtual_cameras(rig, metadata)]
    if image.framing == "crop":
        ends = [
            fitting_crop_end(virtual.source, image.size, image.crop_end) for virtual in virtuals
        ]
        return replace(image, crop_end=max(ends))
    if image.horizon is None:
        horizon = float(
            np.median(
                [
                    fitting_horizon(virtual.source, virtual.view.camera, USUAL_HORIZON)
                    for virtual in virtuals
                ]
            )
        )
        image = replace(image, horizon=round(horizon, 2))
    widths = [round(field_of_view(virtual.view.camera), 2) for virtual in virtuals]
    return replace(image, fov=(min(widths), max(widths)))
