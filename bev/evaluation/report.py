"""One HTML file with the scores of one or several runs, and pictures of what they learned."""

from pathlib import Path

import numpy as np

from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS
from bev.evaluation.comparison import BREAKDOWNS, Columns, Comparison
from bev.evaluation.report_frames import add_depth, add_frames, frame_title
from bev.io.files import write_bytes
from bev.viz.page import Page
from bev.viz.plots import draw_bars, draw_lines, series_colours

_FRAME_CHART_INCHES = (11.0, 2.8)
_EXPLANATIONS = {
    "by_distance": "In rings around the ego.",
    "by_condition": "As the scenes' descriptions name them.",
    "by_camera": "The map from all the cameras, on the cells in each one's field of view.",
}


def write_report(path: Path, comparison: Comparison, dataset: Dataset) -> None:
    """The few frames that it draws are predicted again; the scores need no further pass."""
    page = Page(" and ".join(comparison.runs))
    _add_summary(page, comparison, dataset)
    _add_overall(page, comparison)
    for protocol in comparison.protocols:
        _add_precision_and_recall(page, comparison, protocol)
        for key in BREAKDOWNS:
            _add_breakdown(page, comparison, key, protocol)
        _add_by_frame(page, comparison, protocol)
    _add_planning(page, comparison)
    add_frames(page, comparison, dataset)
    add_depth(page, comparison, dataset)
    write_bytes(path, page.encoded())


def _add_summary(page: Page, comparison: Comparison, dataset: Dataset) -> None:
    scores = comparison.first.scores
    source = dataset.root.resolve().name
    page.text(f"{source}, split '{scores['split']}', {scores['frames']} frames.")
    columns = {}
    for name, run in comparison.runs.items():
        grid = run.predictor.grid
        columns[name] = {
            "Trained on": run.predictor.trained_on,
            "Trained under": run.predictor.protocol or "unknown",
            "Grid": f"{grid.shape[0]} x {grid.shape[1]} cells of {grid.cell:g} m",
        }
    page.table(columns)
    for caveat in comparison.caveats():
        page.text(caveat)


def _add_overall(page: Page, comparison: Comparison) -> None:
    page.text("IoU by protocol", "h2")  # `bev.io.output_kinds` knows a report by this heading
    if len(comparison.runs) == 1:
        page.table(comparison.first.scores["iou"])
        return
    with page.row(wrapping=True):
        for protocol in dict.fromkeys([*comparison.protocols, *PROTOCOLS]):
            page.table(comparison.overall(protocol), protocol)


def _add_precision_and_recall(page: Page, comparison: Comparison, protocol: str) -> None:
    """Precision = TP / (TP + FP), and recall = TP / (TP + FN)."""
    columns = {}
    for heading, error in {"precision": "false_positive", "recall": "false_negative"}.items():
        by_run: Columns = {name: {} for name in comparison.runs}
        for name, run in comparison.runs.items():
            for class_name, cells in run.scores["cells"][protocol].items():
                if total := cells["true_positive"] + cells[error]:
                    by_run[name][class_name] = cells["true_positive"] / total
        columns[heading] = comparison.rows(by_run)
    page.text(f"Precision and recall of cells, {protocol} protocol", "h2")
    page.table(columns)


def _add_breakdown(page: Page, comparison: Comparison, key: str, protocol: str) -> None:
    groups = comparison.breakdown(key, protocol)
    if not groups:
        return
    page.text(f"IoU {key.replace('_', ' ')}, {protocol} protocol", "h2")
    page.text(_EXPLANATIONS[key])
    table = comparison.breakdown_table(key, protocol)
    if len(comparison.runs) == 1:
        page.picture(draw_bars(table, "IoU"), "All classes")
    else:
        colours = series_colours(list(comparison.runs))
        with page.row(wrapping=True):
            for name in comparison.classes:
                bars = {group: _of_class(by_run, name) for group, by_run in groups.items()}
                if any(bars.values()):
                    page.picture(draw_bars(bars, "IoU", colours), name)
    page.table(table)


def _of_class(by_run: Columns, name: str) -> dict[str, float]:
    return {run: scores[name] for run, scores in by_run.items() if name in scores}


def _add_by_frame(page: Page, comparison: Comparison, protocol: str) -> None:
    page.text(f"IoU by frame, {protocol} protocol", "h2")
    means = comparison.frame_means(protocol)  # (runs, frames)
    numbers = np.arange(1, means.shape[1] + 1)
    lines = dict(zip(comparison.runs, means, strict=True))
    chart = draw_lines(numbers, lines, "frame", "mean IoU", _FRAME_CHART_INCHES)
    classes = comparison.shared_classes or comparison.classes
    page.picture(chart, f"The mean over {', '.join(classes)}")

    titles = [frame_title(comparison, position) for position in range(len(numbers))]
    columns: dict[str, dict[str, float | str]] = {
        "number": dict(zip(titles, map(str, numbers), strict=True))
    }
    for class_name in comparison.classes:
        for name, run in comparison.runs.items():
            by_frame = (frame["iou"][protocol] for frame in run.scores["by_frame"])
            columns[comparison.row_name(class_name, name)] = {
                title: scores[class_name]
                for title, scores in zip(titles, by_frame, strict=True)
                if class_name in scores
            }
    with page.folded("Every frame's scores"):
        page.table({heading: cells for heading, cells in columns.items() if cells})


def _add_planning(page: Page, comparison: Comparison) -> None:
    planning = {
        name: run.scores["planning"]
        for name, run in comparison.runs.items()
        if "planning" in run.scores
    }
    if planning:
        page.text("Planning", "h2")
    for name, scores in planning.items():
        page.table(scores["scores"], f"{name}, on {scores['frames']} frames")
