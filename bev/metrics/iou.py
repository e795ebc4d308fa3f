"""Intersection over union, summed over a split and divided once."""

from collections.abc import Sequence

import numpy as np

from bev.arrays import Array


class IoU:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._counts = np.zeros((len(classes), 2), np.int64)

    def add(self, predicted: Array, labels: Array) -> None:
        """Both are (classes, ...). Labels other than 0 and 1 are ignored."""
        for counts, guess, label in zip(self._counts, predicted, labels, strict=True):
            truth = label == 1
            counts += np.count_nonzero(guess & truth), np.count_nonzero(truth | (guess & (label == 0)))

    def scores(self) -> dict[str, float]:
        """A class that was neither present nor predicted has no score."""
        counts = zip(self._classes, self._counts.tolist(), strict=True)
        return {name: overlap / union for name, (overlap, union) in counts if union}
