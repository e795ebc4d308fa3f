"""Which scenes are trained on and which are scored. They overlap only if the user says so."""

import re
from dataclasses import dataclass
from typing import Literal

from bev.arrays import Array
from bev.datasets.dataset import EVERYTHING, Dataset
from bev.errors import InputError, notice

Purpose = Literal["train", "val", "test"]
NO_SPLIT = "none"

_PURPOSES: dict[str, Purpose] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@dataclass(frozen=True)
class Split:
    """A name for messages, and the indices of its frames."""

    name: str
    indices: Array


def purpose_of(name: str) -> Purpose | None:
    """By a whole word of a split's name.

    `val_2` and `NightVal` are for validation; `valencia` and `train_val` are not.
    """
    words = [re.sub("(?<=..)set$", "", word.lower()) for word in _WORD.findall(name)]
    purposes = {_PURPOSES[word] for word in words if word in _PURPOSES}
    return purposes.pop() if len(purposes) == 1 else None


def validation_name(dataset: Dataset) -> str:
    """The data's validation split: the user's own, else the published one, else empty."""
    own = _named_for("val", dataset.own_splits())
    if own:
        return _union(dataset, own)
    present = [name for name in _named_for("val", dataset.splits()) if _has_frames(dataset, name)]
    # Scenes named for validation add up. Published splits are alternatives, of which the
    # version's own is first.
    single_scenes = [name for name in present if name in dataset.scenes]
    return _union(dataset, single_scenes or present[:1])


def scoring_name(dataset: Dataset) -> str:
    """What is scored when no split is named: the validation split, else everything."""
    name = validation_name(dataset)
    if name and not _has_images(dataset, name) and _has_images(dataset, EVERYTHING):
        notice(
            f"No scene of '{name}' has its images, so the scores are of other scenes, "
            "which training may have seen."
        )
        return EVERYTHING
    return name or EVERYTHING


def scored_after_training(dataset: Dataset, val: str = "") -> str:
    """The split that the user named, else the validation split if it has images, else empty."""
    if val:
        return "" if val == NO_SPLIT else val
    name = validation_name(dataset)
    return name if name and _has_images(dataset, name) else ""


def training_split(dataset: Dataset, scored: str = "") -> Split:
    """The user's own training splits, else everything that is not for validation or test.

    The scenes of the split `scored` are left out in either case.
    """
    everything = dataset.scenes_of(EVERYTHING)
    scenes = everything - _held_out(dataset)
    own = _named_for("train", dataset.own_splits())
    if own:
        listed = dataset.scenes_of(_union(dataset, own))
        if scenes - listed:
            notice(
                f"{dataset.root}: {dataset.splits_source} puts {_some(scenes - listed)} in no "
                "split for training, validation or test."
            )
        scenes = listed
    if scored:
        scenes -= dataset.scenes_of(scored)
    if not scenes:
        raise InputError(
            f"{dataset.root}: every scene is for validation or test; "
            "name the ones to train on with data.train_split"
        )
    name = _training_name(dataset, scenes)
    return Split(name, dataset.frames_in(scenes, name))


def unscored_frames(dataset: Dataset) -> Array:
    """Frames to calibrate on or to learn depth from: the training split, or else everything."""
    scenes = dataset.scenes_of(EVERYTHING) - _held_out(dataset)
    if any(map(dataset.has_images, scenes)):
        return training_split(dataset).indices
    return dataset.select(EVERYTHING)


def choose_splits(
    dataset: Dataset, train: str = "", val: str = "", allow_overlap: bool = False
) -> tuple[Split, Split | None]:
    """The frames to train on and those to score, from the names that the user gave, if any."""
    scored = "" if val == NO_SPLIT else val or validation_name(dataset)
    if train:
        training = Split(train, dataset.select(train))
    else:
        # Scoring on everything is asked for by name, and is no reason to train on nothing.
        training = training_split(dataset, val if val not in (NO_SPLIT, EVERYTHING) else "")

    kept_apart = dataset.scenes_of(scored) if scored else set()
    if not train:
        kept_apart |= _tested(dataset) if val else _held_out(dataset)
    shared = kept_apart & set(dataset.scenes[training.indices].tolist())
    if shared:
        overlap = (
            f"{dataset.root}: '{training.name}' would train on {_some(shared)}, "
            "held out for validation or test"
        )
        names_the_overlap = val == EVERYTHING or (bool(val) and train in (val, EVERYTHING))
        if not (allow_overlap or names_the_overlap):
            raise InputError(f"{overlap}; keep the splits apart, or pass data.allow_overlap=true")
        notice(f"{overlap}. The scores will flatter the model.")

    if not scored:
        return training, None
    if not scored_after_training(dataset, val):
        notice(f"Not scoring: no scene of '{scored}' has its images.")
        return training, None
    return training, Split(scored, dataset.select(scored))


def _training_name(dataset: Dataset, scenes: set[str]) -> str:
    for name in _named_for("train", dataset.splits()):
        if dataset.scenes_of(name) == scenes:
            return name
    return EVERYTHING if scenes == dataset.scenes_of(EVERYTHING) else "all but validation and test"


def _named_for(purpose: Purpose, splits: dict[str, list[str]]) -> list[str]:
    return [name for name in splits if purpose_of(name) == purpose]


def _tested(dataset: Dataset) -> set[str]:
    """The scenes of the test splits. Where the user has drawn up splits, no others count."""
    own = dataset.own_splits()
    splits = own if _named_for("train", own) else dataset.splits()
    return {scene for name in _named_for("test", splits) for scene in dataset.scenes_of(name)}


def _held_out(dataset: Dataset) -> set[str]:
    validation = validation_name(dataset)
    return _tested(dataset) | (dataset.scenes_of(validation) if validation else set())


def _union(dataset: Dataset, names: list[str]) -> str:
    """One name for these splits together."""
    scenes = {scene for name in names for scene in dataset.scenes_of(name)}
    return next((name for name in names if dataset.scenes_of(name) == scenes), "+".join(names))


def _has_frames(dataset: Dataset, split: str) -> bool:
    return bool(dataset.scenes_of(split))


def _has_images(dataset: Dataset, split: str) -> bool:
    return any(map(dataset.has_images, sorted(dataset.scenes_of(split))))


def _some(scenes: set[str]) -> str:
    first, *others = sorted(scenes)
    return f"'{first}' and {len(others)} more" if others else f"'{first}'"
