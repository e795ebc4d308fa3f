"""Scoring a model under every protocol in one pass."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.opening import refuse_broken_images
from bev.datasets.splits import scoring_name
from bev.evaluation.iou import iou, overlap_counts
from bev.evaluation.plan_scores import PlanScores
from bev.evaluation.saved import SavedPredictions
from bev.geometry.grid import Grid
from bev.liftsplat.model import Model
from bev.planning.baselines import blind_scores
from bev.planning.driven import TIMES, DrivenPaths
from bev.planning.templates import nearest_templates
from bev.progress import progress
from bev.ranks import gather, rank, world_size
from bev.structures.classes import ClassTable, MapClass, names_of
from bev.structures.frame import Frame

THRESHOLD = 0.5
Predictor = Model | SavedPredictions


class PlannerComparison:
    """Planners that rank the same templates, beside the camera-free baselines and the driver."""

    def __init__(self, templates: Array, grid: Grid) -> None:
        self._templates, self._frames = templates, 0
        self._scores: dict[str, PlanScores] = defaultdict(lambda: PlanScores(TIMES, grid))

    def add(
        self,
        rankings: dict[str, Array],
        ego_state: Array,
        driven: Array,
        layers: dict[MapClass, Array],
    ) -> None:
        """`layers` are the true labels by class."""
        objects = [
            layer == 1
            for entry, layer in layers.items()
            if entry.role == "obstacle" and not entry.is_flat
        ]
        surfaces = [layer != 0 for entry, layer in layers.items() if entry.role == "surface"]
        truth = (
            np.any(objects, axis=0) if objects else None,
            np.any(surfaces, axis=0) if surfaces else None,
        )
        nearest = nearest_templates(driven[None], self._templates)[0]
        for name, scores in (rankings | blind_scores(self._templates, ego_state)).items():
            self._scores[name].add_ranking(scores, nearest)
            self._scores[name].add_path(self._templates[scores.argmax()], driven, *truth)
        self._scores["driver"].add_path(driven, driven, *truth)
        self._frames += 1

    def report(self) -> dict[str, Any]:
        """Over the frames of every process."""
        shares = [share for share in gather(dict(self._scores)) if share]
        planners = {
            name: PlanScores.means(*(share[name] for share in shares)) for name in shares[0]
        }
        return {
            "frames": sum(gather(self._frames)),
            "templates": len(self._templates),
            "scores": planners,
        }


@dataclass(frozen=True)
class Evaluation:
    report: dict[str, Any]
    indices: Array
    table: ClassTable  # of the classes that were scored
    counts: Array  # (frames, protocols, classes, bands, 2): see `overlap_counts`


def evaluate(model: Predictor, dataset: Dataset, split: str = "") -> dict[str, Any]:
    """`split` defaults to the data's validation split, else to everything."""
    return evaluation(model, dataset, split).report


def evaluation(
    model: Predictor,
    dataset: Dataset,
    split: str = "",
    change: Callable[[int, Frame], Frame] | None = None,
) -> Evaluation:
    """`change` alters each frame before the model sees it. Under `torchrun`, each process scores its share."""
    split = split or scoring_name(dataset)
    indices = dataset.select(split, images=isinstance(model, Model))
    if isinstance(model, SavedPredictions) and not all(
        model.holds(dataset.frame(index)) for index in indices
    ):
        # They may have been made from a partial download, which is then scored as it was predicted.
        indices = dataset.select(
            split, images=any(map(dataset.has_images, dataset.scenes_of(split)))
        )
    own = np.array_split(indices, world_size())[rank()]
    if isinstance(model, Model):
        refuse_broken_images(dataset, own)
    table = labelled_classes(dataset, indices, model.table)
    classes = names_of(table)
    track = None if model.templates is None else dataset.ego_poses()
    driven = DrivenPaths.of(*track, dataset.scenes) if track else None
    plannable = driven.complete if driven else np.zeros(len(dataset), bool)
    planners = None if model.templates is None else PlannerComparison(model.templates, model.grid)
    band_names, bands = _distance_bands(model.grid)

    counts = np.zeros((len(own), len(PROTOCOLS), len(classes), len(band_names), 2), np.int64)
    for place, index in enumerate(progress(own, "Scoring")):
        frame, truth = dataset.frame(index), dataset.annotations(index)
        ego_state = driven.ego_states[index] if driven and plannable[index] else None
        result = model.predict_frame(change(index, frame) if change else frame, ego_state)
        predicted = np.stack([result[name] > THRESHOLD for name in classes])
        labels = {
            name: draw_labels(frame, truth, table, model.grid, rule)
            for name, rule in PROTOCOLS.items()
        }
        counts[place] = [
            overlap_counts(predicted, each, bands, len(band_names)) for each in labels.values()
        ]
        if planners and driven and ego_state is not None and result.template_scores is not None:
            layers = dict(zip(table, labels["exact"], strict=True))
            planners.add(
                {"model": result.template_scores}, ego_state, driven.futures[index], layers
            )
    counts = np.concatenate(gather(counts))

    def by_protocol(chosen: Array) -> dict[str, dict[str, float]]:
        return {name: iou(classes, chosen[:, place]) for place, name in enumerate(PROTOCOLS)}

    conditions = [dataset.conditions(index) for index in indices]
    frames_in = {
        name: np.array([name in each for each in conditions]) for name in ("day", "night", "rain")
    }
    report = {
        "split": split,
        "frames": len(indices),
        "trained_on": model.trained_on,
        "iou": by_protocol(counts),
    }
    report["by_distance"] = {
        name: by_protocol(counts[..., [band], :]) for band, name in enumerate(band_names)
    }
    report["by_condition"] = {
        name: by_protocol(counts[chosen]) for name, chosen in frames_in.items() if chosen.any()
    }
    if planners and plannable[indices].any():
        report["planning"] = planners.report()
    return Evaluation(report, indices, table, counts)


def _distance_bands(grid: Grid) -> tuple[list[str], Array]:
    """Five rings around the ego; the last takes in the corners."""
    width = max(map(abs, (*grid.x, *grid.y))) / 5
    names = [f"{width * band:g} to {width * (band + 1):g} m" for band in range(4)] + [
        f"over {width * 4:g} m"
    ]
    return names, np.minimum(np.linalg.norm(grid.centres(), axis=2) // width, 4).astype(int)
