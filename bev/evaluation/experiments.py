"""The robustness experiments of Philion and Fidler. A case is a name, the data, and a change to its frames."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from bev.datasets.dataset import Dataset
from bev.errors import InputError
from bev.evaluation.evaluate import evaluation
from bev.geometry.miscalibration import miscalibrated
from bev.liftsplat.model import Model
from bev.structures.frame import Frame

Change = Callable[[int, Frame], Frame]
Cases = Iterator[tuple[str, Dataset, Change | None]]


def _only(cameras: Collection[str]) -> Change:
    return lambda _, frame: frame.seen_by(cameras)


def _dropped(model: Model, datasets: Sequence[Dataset]) -> Cases:
    if len(cameras := list(datasets[0].frame(0).rig)) < 2:
        raise InputError(f"{datasets[0].root} has one camera, so none can be dropped")
    yield "all cameras", datasets[0], None
    for name in cameras:
        yield f"no {name}", datasets[0], _only([other for other in cameras if other != name])


def _noisy(model: Model, datasets: Sequence[Dataset]) -> Cases:
    def turned(degrees: float) -> Change:
        return lambda index, frame: replace(
            frame, rig=miscalibrated(frame.rig, degrees, np.random.default_rng(index))
        )

    for degrees in (0, 0.5, 1, 2, 4):
        yield f"{degrees:g} degrees", datasets[0], turned(degrees)


def _added(model: Model, datasets: Sequence[Dataset]) -> Cases:
    cameras = list(datasets[0].frame(0).rig)
    trained, unseen = (
        [name for name in cameras if (name in model.metadata.rig) == seen] for seen in (True, False)
    )
    if not trained or not unseen:
        raise InputError(
            "this needs weights trained on only some of the data's cameras; train with data.cameras=A,B"
        )
    yield "as trained", datasets[0], _only(trained)
    for name in unseen:
        yield f"with {name}", datasets[0], _only([*trained, name])
    if len(unseen) > 1:
        yield "all cameras", datasets[0], None


def _transferred(model: Model, datasets: Sequence[Dataset]) -> Cases:
    for number, dataset in enumerate(datasets, 1):
        yield f"{number}: {dataset.root.resolve().name}", dataset, None


EXPERIMENTS = {"drop": _dropped, "noise": _noisy, "added": _added, "transfer": _transferred}


def run_experiment(
    name: str, model: Model, datasets: Sequence[Dataset], split: str = ""
) -> dict[str, dict[str, dict[str, float]]]:
    """IoU by case, protocol and class."""
    if len(datasets) > 1 and name != "transfer":
        raise InputError(f"`{name}` takes one dataset")
    cases = EXPERIMENTS[name](model, datasets)
    return {
        case: evaluation(model, dataset, split, change).report["iou"]
        for case, dataset, change in cases
    }
