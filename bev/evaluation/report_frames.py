"""The report's pictures of single frames: maps, error overlays and depth distributions."""

from contextlib import suppress

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.errors import InputError
from bev.evaluation.comparison import Comparison
from bev.evaluation.evaluate import thresholded
from bev.evaluation.iou import outcomes
from bev.structures.classes import names_of
from bev.structures.frame import IGNORED, Annotations, Frame
from bev.structures.result import Result
from bev.viz.depths import draw_depth_panels
from bev.viz.maps import OUTCOME_COLOURS, draw_errors, draw_map
from bev.viz.page import Page
from bev.viz.panels import camera_sheet
from bev.viz.previews import previews

_SHOWN = 3  # frames under each heading
_MAP_HEIGHT = 400  # pixels
_TILE_WIDTH = 260
_MOST_IN_A_ROW = 5  # error overlays


def add_frames(page: Page, comparison: Comparison, dataset: Dataset) -> None:
    """The best and the worst frames, and those on which the runs differ most. None comes twice."""
    means = comparison.frame_means(comparison.protocols[0])  # (runs, frames)
    worst_first = _worst_first(means)
    best_count = min(_SHOWN, len(worst_first) // 2)
    sections = {
        "Best frames": worst_first[::-1][:best_count],
        "Worst frames": worst_first[: min(_SHOWN, len(worst_first) - best_count)],
    }
    if len(comparison.runs) > 1:
        shown = {position for positions in sections.values() for position in positions}
        spread = np.ptp(np.nan_to_num(means), axis=0)
        widest_first = np.argsort(-spread, kind="stable").tolist()
        differing = [each for each in widest_first if spread[each] and each not in shown]
        sections["Other frames, where the runs differ most"] = differing[:_SHOWN]

    for heading, positions in sections.items():
        if positions:
            page.text(heading, "h2")
            page.text(f"By mean IoU under the {comparison.protocols[0]} protocol. Forward is up.")
        for position in positions:
            _add_frame(page, comparison, dataset, position)


def add_depth(page: Page, comparison: Comparison, dataset: Dataset) -> None:
    """Each run's depth distributions, in the frame of median score."""
    worst_first = _worst_first(comparison.frame_means(comparison.protocols[0]))
    position = worst_first[len(worst_first) // 2] if worst_first else 0
    frame = dataset.frame(comparison.first.indices[position])

    page.text("Depth distributions", "h2")
    by_run = {}
    for name, run in comparison.runs.items():
        distributions = run.predictor.depth_distributions(frame)
        if distributions is None:
            page.text(f"{name} shows no depth distributions: that takes PyTorch weights.")
        else:
            by_run[name] = list(draw_depth_panels(distributions))
    if by_run:
        page.text(
            f"In {frame_title(comparison, position)}, the frame of median score. Confidence is "
            "1 - entropy / log(bins): 0 where all depths are as likely, and 1 for a single bin."
        )

    for camera in frame.rig:  # so that the runs' views of one camera stand together
        for name, views in by_run.items():
            for panels in (panels for seen_by, panels in views if seen_by == camera):
                page.text(comparison.row_name(camera, name), "h4")
                with page.row():
                    for title, picture in panels.items():
                        page.picture(picture, title, "jpeg" if title == "View" else "png")


def frame_title(comparison: Comparison, position: int) -> str:
    frame = comparison.first.scores["by_frame"][position]
    return f"{frame['scene']}, {frame['frame']}"


def _worst_first(means: Array) -> list[int]:
    """From (runs, frames) scores: the positions of the frames that have one, by their mean."""
    scored = np.flatnonzero(~np.isnan(means).all(axis=0))
    order = np.argsort(np.nanmean(means[:, scored], axis=0), kind="stable")
    return scored[order].tolist()


def _add_frame(page: Page, comparison: Comparison, dataset: Dataset, position: int) -> None:
    index = comparison.first.indices[position]
    frame = dataset.frame(index)
    annotations = dataset.annotations(index)
    results = {name: run.predictor.predict_frame(frame) for name, run in comparison.runs.items()}
    labels = {name: _labels(comparison, name, frame, annotations) for name in comparison.runs}

    page.text(frame_title(comparison, position), "h4")
    with page.row():
        with suppress(InputError):  # saved predictions are scored without the images
            page.picture(camera_sheet(previews(frame), frame.rig, _TILE_WIDTH), "Cameras", "jpeg")
        _add_maps(page, comparison, results, labels)

    for name in comparison.runs:
        _add_errors(page, comparison, name, position, results[name], labels[name])
    page.legend(OUTCOME_COLOURS)


def _add_errors(
    page: Page, comparison: Comparison, name: str, position: int, result: Result, labels: Array
) -> None:
    """One run's error overlay for each class."""
    run = comparison.runs[name]
    protocol = comparison.protocol_of(name)
    scores = run.scores["by_frame"][position]["iou"][protocol]
    overlays = []
    for entry, layer, label in zip(run.table, thresholded(result, run.table), labels, strict=True):
        masks = [*outcomes(layer, label), label == IGNORED]
        picture = draw_errors(masks, result.grid, _MAP_HEIGHT)
        overlays.append((picture, _scored_name(entry.name, scores)))

    page.text(f"Errors of {name}, {protocol} protocol", "h5")
    for start in range(0, len(overlays), _MOST_IN_A_ROW):
        with page.row():
            for picture, title in overlays[start : start + _MOST_IN_A_ROW]:
                page.picture(picture, title)


def _labels(comparison: Comparison, name: str, frame: Frame, annotations: Annotations) -> Array:
    run = comparison.runs[name]
    protocol = PROTOCOLS[comparison.protocol_of(name)]
    return draw_labels(frame, annotations, run.table, run.predictor.grid, protocol)


def _add_maps(
    page: Page, comparison: Comparison, results: dict[str, Result], labels: dict[str, Array]
) -> None:
    """Each run's map, then each distinct map of labels."""
    label_maps: dict[tuple[object, ...], tuple[str, Array]] = {}
    for name, run in comparison.runs.items():
        classes = names_of(run.table)
        layers = {each: results[name][each] for each in classes}
        page.picture(draw_map(layers, height=_MAP_HEIGHT), f"Predicted by {name}", "jpeg")

        protocol = comparison.protocol_of(name)
        true_map = Result(classes, labels[name] == 1, run.predictor.grid, table=run.table)
        key = (protocol, run.table, run.predictor.grid)
        label_maps[key] = (f"Labels, {protocol}", draw_map(true_map, height=_MAP_HEIGHT))
    for title, picture in label_maps.values():
        page.picture(picture, title)


def _scored_name(name: str, scores: dict[str, float]) -> str:
    return f"{name}: IoU {scores[name]:.2f}" if name in scores else f"{name}: none"
