"""Counting each frame's cells, and summing them into the scores that `bev eval --json` prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS
from bev.evaluation.iou import OUTCOMES, count_outcomes, iou
from bev.evaluation.regions import RINGS, regions_of, ring_names
from bev.geometry.grid import Grid
from bev.structures.frame import Frame

CONDITIONS = ("day", "night", "rain")

IouByProtocol = dict[str, dict[str, float]]  # by protocol, then by class


@dataclass(frozen=True)
class _FrameCounts:
    scene: str
    name: str
    counts: Array


class Tally:
    """True positives, false positives and false negatives, kept apart for each kind of score.

    Every count is (protocols, classes, outcomes). No map is kept.
    """

    def __init__(self, classes: Sequence[str], grid: Grid) -> None:
        self._classes = classes
        self._grid = grid
        self._by_ring = np.zeros((RINGS, len(PROTOCOLS), len(classes), len(OUTCOMES)), np.int64)
        self._by_condition: dict[str, Array] = {}
        self._by_camera: dict[str, Array] = {}
        self._by_frame: list[_FrameCounts] = []

    def add(
        self,
        frame: Frame,
        scene: str,
        conditions: Sequence[str],
        predicted: Array,
        labels: dict[str, Array],
    ) -> None:
        """`predicted` is (classes, rows, columns) bool; `labels` has that shape, by protocol."""
        regions = regions_of(frame.rig, self._grid)
        by_region = np.stack(
            [
                count_outcomes(predicted, labels[protocol], regions.of_cell, regions.count)
                for protocol in PROTOCOLS
            ]
        )  # (protocols, classes, regions, outcomes)
        whole_grid = by_region.sum(axis=2)
        self._by_ring += regions.by_ring(by_region)
        _accumulate(self._by_camera, regions.by_camera(by_region))
        _accumulate(self._by_condition, dict.fromkeys(conditions, whole_grid))
        self._by_frame.append(_FrameCounts(scene, frame.name, whole_grid))

    def extend(self, later: "Tally") -> None:
        """Take in another process's frames."""
        self._by_ring += later._by_ring
        _accumulate(self._by_camera, later._by_camera)
        _accumulate(self._by_condition, later._by_condition)
        self._by_frame += later._by_frame

    def scores(self) -> dict[str, Any]:
        total = self._by_ring.sum(axis=0)
        rings = zip(ring_names(self._grid), self._by_ring, strict=True)
        conditions = [name for name in CONDITIONS if name in self._by_condition]
        return {
            "iou": self._iou(total),
            "by_distance": {name: self._iou(counts) for name, counts in rings},
            "by_condition": {name: self._iou(self._by_condition[name]) for name in conditions},
            "by_camera": {name: self._iou(counts) for name, counts in self._by_camera.items()},
            "cells": dict(zip(PROTOCOLS, map(self._cells, total), strict=True)),
            "by_frame": [
                {"scene": frame.scene, "frame": frame.name, "iou": self._iou(frame.counts)}
                for frame in self._by_frame
            ],
        }

    def _iou(self, counts: Array) -> IouByProtocol:
        by_protocol = zip(PROTOCOLS, counts, strict=True)
        return {protocol: iou(self._classes, own) for protocol, own in by_protocol}

    def _cells(self, counts: Array) -> dict[str, dict[str, int]]:
        by_class = zip(self._classes, counts.tolist(), strict=True)
        return {name: dict(zip(OUTCOMES, own, strict=True)) for name, own in by_class}


def _accumulate(totals: dict[str, Array], counts: dict[str, Array]) -> None:
    for name, own in counts.items():
        totals[name] = totals.get(name, 0) + own
