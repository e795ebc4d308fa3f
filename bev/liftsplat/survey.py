"""What training learns of its data before the first step: classes, views and templates."""

import numpy as np

from bev.arrays import Array
from bev.calibration.faults import refuse_faults
from bev.datasets.dataset import Dataset
from bev.datasets.labels import labelled_classes
from bev.errors import concerning, notice
from bev.geometry.rig import Rig
from bev.liftsplat.config import Config
from bev.liftsplat.metadata import Learned, ModelMetadata
from bev.liftsplat.virtual_cameras import fitted_views
from bev.planning.driven import TIMES, DrivenPaths, known
from bev.planning.templates import cluster_templates
from bev.structures.classes import ClassTable, is_standard, names_of

_NO_TEMPLATES = np.zeros((0, len(TIMES), 2), np.float32)


def survey(
    config: Config, dataset: Dataset, indices: Array, templates: int = 0, trust_rig: bool = False
) -> ModelMetadata:
    """The metadata of a model that is to be trained on these frames."""
    table = _labelled_table(config, dataset, indices)
    rigs = training_rigs(config, dataset, indices)
    with concerning(dataset.root):
        if not trust_rig:
            for rig in rigs:
                refuse_faults(rig)
        image = fitted_views(ModelMetadata(config, rigs[0], ""), rigs)
    learned = Learned(table, templates, image, config.data.protocol)
    return ModelMetadata(config, rigs[0], "", findings=learned)


def learn_templates(
    config: Config, dataset: Dataset, indices: Array
) -> tuple[DrivenPaths | None, Array]:
    """The driven paths and their (templates, waypoints, 2) K-means centres, if a plan is wanted."""
    if not config.loss.plan:
        return None, _NO_TEMPLATES
    poses = dataset.ego_poses()
    driven = DrivenPaths.of(*poses, dataset.scenes) if poses else None
    if driven is None or not known(driven.futures[indices]).any():
        notice(
            "Leaving out the cost map: no training frame is followed by five seconds of ego poses."
        )
        return None, _NO_TEMPLATES
    paths = driven.futures[indices]
    return driven, cluster_templates(paths[known(paths)], config.templates, config.seed)


def _labelled_table(config: Config, dataset: Dataset, indices: Array) -> ClassTable:
    """The classes that these frames label, each with all its sources, for other data to come."""
    found = labelled_classes(dataset, indices, config.table)
    for entry in found:
        definition = config.class_table.get(entry.name)
        is_described = entry.categories or entry.layers or is_standard(entry.name)
        if not is_described and not (definition and definition.role):
            notice(
                f"Planners will take {entry.name} for an obstacle; "
                f"class_table.{entry.name}.role= says otherwise."
            )
    return tuple(entry for entry in config.table if entry.name in names_of(found))


def training_rigs(config: Config, dataset: Dataset, indices: Array) -> list[Rig]:
    """Each scene's, in their order, with the cameras that are trained on."""
    _, firsts = np.unique(dataset.scenes[indices], return_index=True)
    rigs = [dataset.frame(index).rig for index in indices[np.sort(firsts)]]
    if not config.data.cameras:
        return rigs
    with concerning("data.cameras"):
        return [rig.subset(list(config.data.cameras)) for rig in rigs]
