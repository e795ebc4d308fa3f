"""From whatever a user asks to have scored, to a `Predictor` and its frames."""

from collections.abc import Sequence
from typing import Any

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.errors import InputError, unknown
from bev.evaluation.functions import FunctionPredictor, MapFunction
from bev.evaluation.predictor import Predictor
from bev.evaluation.saved import SavedPredictions
from bev.geometry.grid import Grid
from bev.structures.classes import ClassTable, MapClass, class_table
from bev.structures.frame import Frame

Subject = Predictor | MapFunction
Classes = str | Sequence[str | MapClass]  # one string holds names with commas between them


def open_subject(
    subject: Any, first: Frame, classes: Classes = (), grid: Grid | None = None
) -> tuple[Predictor, ClassTable]:
    """The subject as a predictor, and those of its classes that are to be scored."""
    wanted = _listed(classes)
    if _is_predictor(subject):
        predictor = subject
    elif isinstance(subject, type):
        raise InputError(f"{subject.__name__} is a class; give a function, or an instance to call")
    elif callable(subject):
        predictor = FunctionPredictor(subject, first, _table_of(wanted), grid)
    else:
        kind = type(subject).__name__
        raise InputError(f"cannot score a value of type {kind}; give a model, or a function")

    if grid is not None and grid != predictor.grid:
        raise InputError(f"these maps have their own grid, {predictor.grid}; leave out `grid`")
    return predictor, _chosen(predictor.table, wanted)


def frames_for(subjects: Sequence[Subject], dataset: Dataset, split: str) -> tuple[Array, bool]:
    """The indices of the frames that all the subjects can predict, and whether images are read.

    After a partial download, these are the scenes that have their images.
    """
    everything = dataset.select(split, images=False)
    saved = [subject for subject in subjects if isinstance(subject, SavedPredictions)]
    live = [subject for subject in subjects if not isinstance(subject, SavedPredictions)]
    if not live and all(_holds(each, dataset, everything) for each in saved):
        return everything, False

    # A model cannot do without images. A function may: a mean map reads none.
    has_images = any(map(dataset.has_images, dataset.scenes_of(split)))
    needs_images = has_images or any(map(_is_predictor, live))
    return dataset.select(split, images=needs_images), needs_images and bool(live)


def _is_predictor(subject: object) -> bool:
    return hasattr(subject, "predict_frame") and not isinstance(subject, type)


def _holds(saved: SavedPredictions, dataset: Dataset, indices: Array) -> bool:
    return all(saved.holds(dataset.frame(index)) for index in indices)


def _listed(classes: Classes) -> list[str | MapClass]:
    if isinstance(classes, str):
        return [name.strip() for name in classes.split(",") if name.strip()]
    return list(classes)


def _table_of(classes: list[str | MapClass]) -> ClassTable:
    return tuple(class_table([each])[0] if isinstance(each, str) else each for each in classes)


def _chosen(table: ClassTable, wanted: list[str | MapClass]) -> ClassTable:
    """The wanted classes. A name means what the predictor says; a definition stands as given."""
    known = {entry.name: entry for entry in table}
    chosen = {}
    for each in wanted:
        name = each if isinstance(each, str) else each.name
        if name not in known:
            raise unknown("class", name, known)
        if name in chosen:
            raise InputError(f"the classes name '{name}' twice")
        chosen[name] = known[name] if isinstance(each, str) else each
    return tuple(chosen.values()) or table
