"""Intersection over union: IoU = TP / (TP + FP + FN), with the cells summed over a split first."""

from collections.abc import Sequence

import numpy as np

from bev.arrays import Array

OUTCOMES = ("true_positive", "false_positive", "false_negative")


def outcomes(predicted: Array, label: Array) -> tuple[Array, Array, Array]:
    """A mask for each of `OUTCOMES`. A label other than 0 or 1 is ignored: it is in none."""
    present = label == 1
    return predicted & present, predicted & (label == 0), ~predicted & present


def count_outcomes(
    predicted: Array, labels: Array, regions: Array | None = None, region_count: int = 1
) -> Array:
    """(classes, regions, 3): the cells of each of `OUTCOMES`.

    Args:
        predicted: (classes, ...) bool.
        labels: (classes, ...).
        regions: (...) each cell's region, from 0 to `region_count` - 1. By default all are one.
    """
    if regions is None:
        regions = np.zeros(labels.shape[1:], int)
    counts = np.zeros((len(labels), region_count, len(OUTCOMES)), np.int64)
    for class_counts, layer, label in zip(counts, predicted, labels, strict=True):
        for outcome, cells in enumerate(outcomes(layer, label)):
            class_counts[:, outcome] = np.bincount(regions[cells], minlength=region_count)
    return counts


def iou(classes: Sequence[str], counts: Array) -> dict[str, float]:
    """From (classes, 3) counts. A class that was neither present nor predicted has no score."""
    scores = {}
    for name, (hits, false_alarms, misses) in zip(classes, counts.tolist(), strict=True):
        union = hits + false_alarms + misses
        if union:
            scores[name] = hits / union
    return scores


class IoU:
    """The IoU of each class, over all the maps that are added."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._counts = np.zeros((len(classes), len(OUTCOMES)), np.int64)

    def add(self, predicted: Array, labels: Array) -> None:
        """Both are (classes, ...); `predicted` is bool."""
        self._counts += count_outcomes(predicted, labels)[:, 0]

    def scores(self) -> dict[str, float]:
        return iou(self._classes, self._counts)
