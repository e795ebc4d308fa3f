"""Scoring a model under every protocol in one pass."""

from collections import defaultdict
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.datasets.frame import Dataset
from bev.datasets.labels import BOX_CLASSES, PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.opening import refuse_broken_images
from bev.geometry.grid import Grid
from bev.metrics.iou import IoU
from bev.metrics.planning import PlanScores
from bev.planning.baselines import blind_scores
from bev.planning.driven import TIMES, DrivenPaths
from bev.planning.templates import nearest_templates
from bev.progress import progress
from bev.runtime.model import Model

THRESHOLD = 0.5


class PlannerComparison:
    """Planners that rank the same templates, beside the camera-free baselines and the driver."""

    def __init__(self, templates: Array, grid: Grid) -> None:
        self._templates, self._frames = templates, 0
        self._scores: dict[str, PlanScores] = defaultdict(lambda: PlanScores(TIMES, grid))

    def add(self, rankings: dict[str, Array], ego_state: Array, driven: Array, layers: dict[str, Array]) -> None:
        """`layers` are the true labels by class."""
        objects = [layer == 1 for name, layer in layers.items() if name in BOX_CLASSES]
        truth = (
            np.any(objects, axis=0) if objects else None,
            layers["drivable"] != 0 if "drivable" in layers else None,
        )
        nearest = nearest_templates(driven[None], self._templates)[0]
        for name, scores in (rankings | blind_scores(self._templates, ego_state)).items():
            self._scores[name].add_ranking(scores, nearest)
            self._scores[name].add_path(self._templates[scores.argmax()], driven, *truth)
        self._scores["driver"].add_path(driven, driven, *truth)
        self._frames += 1

    def report(self) -> dict[str, Any]:
        planners = {name: scores.means() for name, scores in self._scores.items()}
        return {"frames": self._frames, "templates": len(self._templates), "scores": planners}


def evaluate(model: Model, dataset: Dataset, split: str = "") -> dict[str, Any]:
    """`split` defaults to the data's validation split, else to everything."""
    split = split or dataset.default_split("val")
    indices = dataset.select(split)
    refuse_broken_images(dataset, indices)
    classes = labelled_classes(dataset, indices, model.classes)
    overlaps = {name: IoU(classes) for name in PROTOCOLS}
    track = None if model.templates is None else dataset.track()
    driven = DrivenPaths.of(*track, dataset.scenes) if track else None
    plannable = driven.complete if driven else np.zeros(len(dataset), bool)
    planners = None if model.templates is None else PlannerComparison(model.templates, model.grid)

    for index in progress(indices, "Scoring"):
        frame, truth = dataset.frame(index), dataset.truth(index)
        ego_state = driven.ego_states[index] if driven and plannable[index] else None
        result = model.predict_frame(frame, ego_state)
        predicted = np.stack([result[name] > THRESHOLD for name in classes])
        labels = {name: draw_labels(frame, truth, classes, model.grid, rule) for name, rule in PROTOCOLS.items()}
        for name, overlap in overlaps.items():
            overlap.add(predicted, labels[name])
        if planners and driven and ego_state is not None and result.template_scores is not None:
            layers = dict(zip(classes, labels["exact"], strict=True))
            planners.add({"model": result.template_scores}, ego_state, driven.futures[index], layers)

    report = {"split": split, "frames": len(indices), "trained_on": model.card.trained_on}
    report["iou"] = {name: overlap.scores() for name, overlap in overlaps.items()}
    if planners and plannable[indices].any():
        report["planning"] = planners.report()
    return report
