"""Intersection over union, summed over a split and divided once."""

from collections.abc import Sequence

import numpy as np

from bev.arrays import Array


def overlap_counts(
    predicted: Array, labels: Array, bands: Array | None = None, band_count: int = 1
) -> Array:
    """(classes, bands, 2): the cells of the intersection and of the union, in each band of the grid.

    `predicted` and `labels` are (classes, ...). Labels other than 0 and 1 are ignored.
    """
    bands = np.zeros(labels.shape[1:], int) if bands is None else bands
    counts = np.zeros((len(labels), band_count, 2), np.int64)
    for own, guess, label in zip(counts, predicted, labels, strict=True):
        truth = label == 1
        for kind, cells in enumerate((guess & truth, truth | (guess & (label == 0)))):
            own[:, kind] = np.bincount(bands[cells], minlength=band_count)
    return counts


def iou(classes: Sequence[str], counts: Array) -> dict[str, float]:
    """From counts of (..., classes, bands, 2). A class that was neither present nor predicted has no score."""
    totals = np.moveaxis(counts, -3, 0).reshape(len(classes), -1, 2).sum(axis=1).tolist()
    return {
        name: overlap / union
        for name, (overlap, union) in zip(classes, totals, strict=True)
        if union
    }


class IoU:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._counts = np.zeros((len(classes), 1, 2), np.int64)

    def add(self, predicted: Array, labels: Array) -> None:
        self._counts += overlap_counts(predicted, labels)

    def scores(self) -> dict[str, float]:
        return iou(self._classes, self._counts)
