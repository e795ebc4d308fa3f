"""One HTML file with an evaluation's scores, its plots, and its best and worst frames."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.errors import InputError
from bev.evaluation.evaluate import Evaluation, Predictor
from bev.evaluation.iou import iou
from bev.io.files import write_bytes
from bev.structures.classes import ClassTable, names_of
from bev.viz.maps import draw_map
from bev.viz.page import Page
from bev.viz.panels import camera_sheet, side_by_side
from bev.viz.plots import draw_bars
from bev.viz.previews import previews

_SHOWN = 3  # frames at each end


def write_report(
    path: Path, title: str, model: Predictor, dataset: Dataset, done: Evaluation
) -> None:
    report, page = done.report, Page(title)
    page.text(
        f"{dataset.root.resolve().name}, split '{report['split']}', {report['frames']} frames."
    )
    page.text(f"Trained on: {report['trained_on']}.")
    page.text("IoU by protocol", "h2")
    page.table(report["iou"])
    for key in ("by_distance", "by_condition"):
        if groups := {name: scores["exact"] for name, scores in report[key].items()}:
            page.text(heading := f"IoU {key.replace('_', ' ')}, exact protocol", "h2")
            page.picture(draw_bars(groups, "IoU"), heading, "png")
            page.table(groups)
    if "planning" in report:
        page.text(f"Planning, on {report['planning']['frames']} frames", "h2")
        page.table(report["planning"]["scores"])

    by_frame = [
        iou(names_of(done.table), counts[list(PROTOCOLS).index("exact")]) for counts in done.counts
    ]
    order = sorted(
        (place for place, each in enumerate(by_frame) if each),
        key=lambda place: np.mean([*by_frame[place].values()]),
    )
    for heading, places in (
        ("Best frames", order[::-1][:_SHOWN]),
        ("Worst frames", order[:_SHOWN]),
    ):
        page.text(heading, "h2")
        page.text("By their mean IoU over the classes: the cameras, the prediction, and the truth.")
        for place in places:
            index = done.indices[place]
            scores = ", ".join(f"{name} {score:.2f}" for name, score in by_frame[place].items())
            page.text(
                caption := f"{dataset.scenes[index]}, {dataset.frame(index).name}: {scores}", "h4"
            )
            page.picture(_draw_frame(model, dataset, index, done.table), caption)
    write_bytes(path, page.encoded())


def _draw_frame(model: Predictor, dataset: Dataset, index: int, table: ClassTable) -> Array:
    frame, classes = dataset.frame(index), names_of(table)
    result, labels = (
        model.predict_frame(frame),
        draw_labels(frame, dataset.annotations(index), table, model.grid, PROTOCOLS["exact"]),
    )
    layers = {name: result[name] for name in classes}, dict(zip(classes, labels == 1, strict=True))
    try:
        images = previews(frame)
    except InputError:  # saved predictions are scored without the images
        images = {}
    return side_by_side(
        [
            camera_sheet(images, frame.rig, 260),
            *(draw_map(each, model.grid, 360) for each in layers),
        ]
    )
