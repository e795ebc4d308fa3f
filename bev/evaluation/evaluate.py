"""`bev.evaluate`: scoring a model, a function or saved predictions under every protocol at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.opening import open_dataset, refuse_broken_images
from bev.datasets.splits import scoring_name
from bev.errors import InputError
from bev.evaluation.plan_scores import PlannerComparison
from bev.evaluation.predictor import Predictor
from bev.evaluation.saved import SavedPredictions, holds_predictions
from bev.evaluation.subjects import Classes, Subject, frames_for, open_subject
from bev.evaluation.tally import Tally
from bev.geometry.grid import Grid
from bev.planning.driven import DrivenPaths
from bev.progress import progress
from bev.ranks import gather, rank, world_size
from bev.structures.classes import ClassTable, names_of
from bev.structures.frame import Frame
from bev.structures.result import Result

THRESHOLD = 0.5  # a cell of higher probability counts as predicted
DEFAULT_PROTOCOL = "exact"  # for a predictor that does not say which it was trained under

Change = Callable[[int, Frame], Frame]  # given a frame's index too


def evaluate(
    model: Subject | str | Path,
    data: str | Path | Dataset,
    split: str = "",
    *,
    classes: Classes = (),
    grid: Grid | None = None,
) -> dict[str, Any]:
    """Score maps against a dataset's labels. Under `torchrun`, each process scores its share.

    Args:
        model: a model from `bev.load`, the path of saved predictions, or any function of a
            `Frame`. A function returns probabilities, as a `Result`, a mapping of (rows, columns)
            layers by class, or one (classes, rows, columns) array or tensor.
        data: a labelled dataset, or its path.
        split: by default the data's validation split, else everything.
        classes: those to score, by default all. They also name an array's layers, in order.
        grid: of a function's plain arrays, if it is not the default one.

    Returns:
        What `bev eval --json` prints, as in `scores["iou"]["exact"]["vehicle"]`.
    """
    if isinstance(model, (str, Path)):
        if not holds_predictions(Path(model)):
            raise InputError(f"{model}: no saved predictions; open weights with bev.load first")
        model = SavedPredictions(Path(model))
    dataset = open_dataset(data)
    return evaluate_all([model], dataset, split, classes, grid)[0].scores


@dataclass(frozen=True)
class Evaluation:
    """A predictor's scores, with what a report needs in order to draw their frames."""

    predictor: Predictor
    table: ClassTable  # the classes that were scored
    indices: Array  # (frames,) in the dataset, in the order of `scores["by_frame"]`
    scores: dict[str, Any]


def evaluate_all(
    subjects: Sequence[Subject],
    dataset: Dataset,
    split: str = "",
    classes: Classes = (),
    grid: Grid | None = None,
    change: Change | None = None,
) -> list[Evaluation]:
    """Score several subjects on the same frames. `change` alters each frame before they see it."""
    split = split or scoring_name(dataset)
    indices, reads_images = frames_for(subjects, dataset, split)
    if reads_images:
        refuse_broken_images(dataset, _own_share(indices))

    # All are opened first, so that a fault in the last shows before any is scored.
    first = dataset.frame(indices[0])
    opened = [open_subject(subject, first, classes, grid) for subject in subjects]
    tables = [labelled_classes(dataset, indices, wanted) for _, wanted in opened]

    evaluations = []
    for (predictor, _), table in zip(opened, tables, strict=True):
        scores = {
            "split": split,
            "frames": len(indices),
            "trained_on": predictor.trained_on,
            "protocol": predictor.protocol or DEFAULT_PROTOCOL,
            **_score_frames(predictor, table, dataset, _own_share(indices), change),
        }
        evaluations.append(Evaluation(predictor, table, indices, scores))
    return evaluations


def thresholded(result: Result, table: ClassTable) -> Array:
    """(classes, rows, columns) bool: where each class of the table is predicted."""
    return np.stack([result[entry.name] > THRESHOLD for entry in table])


def _own_share(indices: Array) -> Array:
    return np.array_split(indices, world_size())[rank()]


def _score_frames(
    predictor: Predictor, table: ClassTable, dataset: Dataset, indices: Array, change: Change | None
) -> dict[str, Any]:
    """The scores of these frames, together with those of the other processes."""
    tally = Tally(names_of(table), predictor.grid)
    planning = _Planning(predictor, dataset)
    for index in progress(indices, "Scoring"):
        frame = dataset.frame(index)
        given = change(index, frame) if change else frame
        result = predictor.predict_frame(given, planning.ego_state(index))

        annotations = dataset.annotations(index)
        labels = {
            name: draw_labels(frame, annotations, table, predictor.grid, protocol)
            for name, protocol in PROTOCOLS.items()
        }
        scene = str(dataset.scenes[index])
        tally.add(frame, scene, dataset.conditions(index), thresholded(result, table), labels)
        # A collision is with an object's true outline, whichever protocol trained the model.
        planning.add(index, result, table, labels["exact"])

    total, *others = gather(tally)
    for other in others:
        total.extend(other)
    return total.scores() | planning.scores()


class _Planning:
    """A model's ranking of its templates, on the frames that have a past and a future."""

    def __init__(self, predictor: Predictor, dataset: Dataset) -> None:
        self._planners: PlannerComparison | None = None
        self._plannable = np.zeros(len(dataset), bool)
        if predictor.templates is not None and (poses := dataset.ego_poses()):
            self._planners = PlannerComparison(predictor.templates, predictor.grid)
            self._driven = DrivenPaths.of(*poses, dataset.scenes)
            self._plannable = self._driven.complete

    def ego_state(self, index: int) -> Array | None:
        return self._driven.ego_states[index] if self._plannable[index] else None

    def add(self, index: int, result: Result, table: ClassTable, labels: Array) -> None:
        if self._planners and self._plannable[index] and result.template_scores is not None:
            self._planners.add(
                {"model": result.template_scores},
                self._driven.ego_states[index],
                self._driven.futures[index],
                dict(zip(table, labels, strict=True)),
            )

    def scores(self) -> dict[str, Any]:
        report = self._planners.report() if self._planners else None
        return {"planning": report} if report and report["frames"] else {}
