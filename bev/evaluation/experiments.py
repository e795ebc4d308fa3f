"""The robustness experiments of Lift, Splat, Shoot (Philion and Fidler, 2020)."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bev.datasets.dataset import Dataset
from bev.errors import InputError
from bev.evaluation.evaluate import Change, evaluate_all
from bev.evaluation.predictor import CameraModel
from bev.evaluation.tally import IouByProtocol
from bev.geometry.miscalibration import miscalibrated
from bev.structures.frame import Frame

NOISE_DEGREES = (0, 0.5, 1, 2, 4)


class Case(NamedTuple):
    """One bar of an experiment: some data, and a change to each of its frames."""

    name: str
    dataset: Dataset
    change: Change | None = None


def run_experiment(
    name: str, model: CameraModel, datasets: Sequence[Dataset], split: str = ""
) -> dict[str, IouByProtocol]:
    """The IoU in each case of one of `EXPERIMENTS`. Only `transfer` takes several datasets."""
    if len(datasets) > 1 and name != "transfer":
        raise InputError(f"`{name}` takes one dataset")
    scores = {}
    for case in EXPERIMENTS[name](model, datasets):
        (evaluation,) = evaluate_all([model], case.dataset, split, change=case.change)
        scores[case.name] = evaluation.scores["iou"]
    return scores


def _camera_dropout(model: CameraModel, datasets: Sequence[Dataset]) -> Iterator[Case]:
    dataset = datasets[0]
    cameras = list(dataset.frame(0).rig)
    if len(cameras) < 2:
        raise InputError(f"{dataset.root} has one camera, so none can be dropped")
    yield Case("all cameras", dataset)
    for dropped in cameras:
        others = [name for name in cameras if name != dropped]
        yield Case(f"no {dropped}", dataset, _only(others))


def _extrinsic_noise(model: CameraModel, datasets: Sequence[Dataset]) -> Iterator[Case]:
    for degrees in NOISE_DEGREES:
        yield Case(f"{degrees:g} degrees", datasets[0], _rotated_cameras(degrees))


def _added_cameras(model: CameraModel, datasets: Sequence[Dataset]) -> Iterator[Case]:
    dataset = datasets[0]
    cameras = list(dataset.frame(0).rig)
    trained = [name for name in cameras if name in model.training_rig]
    unseen = [name for name in cameras if name not in model.training_rig]
    if not trained or not unseen:
        raise InputError(
            "this needs weights trained on only some of the data's cameras; "
            "train with data.cameras=A,B"
        )
    yield Case("as trained", dataset, _only(trained))
    for added in unseen:
        yield Case(f"with {added}", dataset, _only([*trained, added]))
    if len(unseen) > 1:
        yield Case("all cameras", dataset)


def _transfer(model: CameraModel, datasets: Sequence[Dataset]) -> Iterator[Case]:
    for number, dataset in enumerate(datasets, 1):
        yield Case(f"{number}: {dataset.root.resolve().name}", dataset)


def _only(cameras: Collection[str]) -> Change:
    return lambda _, frame: frame.seen_by(cameras)


def _rotated_cameras(degrees: float) -> Change:
    def change(index: int, frame: Frame) -> Frame:
        rng = np.random.default_rng(index)
        return replace(frame, rig=miscalibrated(frame.rig, degrees, rng))

    return change


EXPERIMENTS = {
    "drop": _camera_dropout,
    "noise": _extrinsic_noise,
    "added": _added_cameras,
    "transfer": _transfer,
}
