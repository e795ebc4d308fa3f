"""One or several runs' scores on the same frames, arranged for tables and charts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.evaluation.evaluate import DEFAULT_PROTOCOL, Evaluation

Columns = dict[str, dict[str, float]]  # a table: by column, then by row

BREAKDOWNS = ("by_distance", "by_condition", "by_camera")


@dataclass(frozen=True)
class Comparison:
    """Evaluations by the name of their run. Numbers that stand side by side share a protocol."""

    runs: Mapping[str, Evaluation]
    chosen_protocol: str | None = None  # in place of those that the runs trained under

    @property
    def first(self) -> Evaluation:
        return next(iter(self.runs.values()))

    @cached_property
    def protocols(self) -> list[str]:
        """Those that any run trained under. Each of them is shown for all the runs."""
        if self.chosen_protocol:
            return [self.chosen_protocol]
        trained = [run.predictor.protocol for run in self.runs.values()]
        return list(dict.fromkeys(filter(None, trained))) or [DEFAULT_PROTOCOL]

    def protocol_of(self, name: str) -> str:
        """The protocol of the labels in one run's pictures."""
        return self.chosen_protocol or self.runs[name].predictor.protocol or self.protocols[0]

    @cached_property
    def classes(self) -> list[str]:
        """Those that any run has."""
        entries = (entry for run in self.runs.values() for entry in run.table)
        return list(dict.fromkeys(entry.name for entry in entries))

    @cached_property
    def shared_classes(self) -> list[str]:
        """Those that every run has."""
        return [name for name in self.classes if len(self._definitions(name)) == len(self.runs)]

    def caveats(self) -> list[str]:
        """A sentence for each way in which the runs are not alike."""
        caveats = []
        if len(self.protocols) > 1:
            caveats.append(
                f"The runs trained under different protocols ({', '.join(self.protocols)}). All "
                "are scored under each; a protocol favours the runs that trained under it."
            )
        if len({_extent(run) for run in self.runs.values()}) > 1:
            caveats.append(
                "The runs have different grids. Each is scored on its own, so their IoUs are "
                "over different cells and do not rank them."
            )
        if partial := [name for name in self.classes if name not in self.shared_classes]:
            caveats.append(f"Only some of the runs have {', '.join(partial)}.")
        if unlike := [name for name in self.classes if len(set(self._definitions(name))) > 1]:
            caveats.append(
                f"The runs define {', '.join(unlike)} differently. Each has its own labels."
            )
        return caveats

    def row_name(self, what: str, run: str) -> str:
        """A table's name for one run's class or score."""
        return what if len(self.runs) == 1 else f"{what}, {run}"

    def overall(self, protocol: str) -> Columns:
        """IoU by run, then class."""
        return {name: run.scores["iou"][protocol] for name, run in self.runs.items()}

    def breakdown(self, key: str, protocol: str) -> dict[str, Columns]:
        """For one of `BREAKDOWNS`: IoU by ring, condition or camera, then run, then class."""
        groups: dict[str, Columns] = {}
        for name, run in self.runs.items():
            for group, by_protocol in run.scores[key].items():
                groups.setdefault(group, {})[name] = by_protocol[protocol]
        return groups

    def rows(self, by_run: Columns) -> dict[str, float]:
        """Scores by run and class as one column, in which each class's runs stand together."""
        rows = {}
        for class_name in self.classes:
            for run, scores in by_run.items():
                if class_name in scores:
                    rows[self.row_name(class_name, run)] = scores[class_name]
        return rows

    def breakdown_table(self, key: str, protocol: str) -> Columns:
        groups = self.breakdown(key, protocol)
        return {group: self.rows(by_run) for group, by_run in groups.items()}

    def frame_means(self, protocol: str) -> Array:
        """(runs, frames): the mean IoU over the shared classes, or over each run's own if none are.

        NaN where no such class was present or predicted.
        """
        classes = self.shared_classes or self.classes
        means = np.full((len(self.runs), len(self.first.indices)), np.nan)
        for row, run in zip(means, self.runs.values(), strict=True):
            for position, frame in enumerate(run.scores["by_frame"]):
                scores = frame["iou"][protocol]
                if values := [scores[name] for name in classes if name in scores]:
                    row[position] = sum(values) / len(values)
        return means

    def document(self) -> dict[str, Any]:
        """What `bev eval --json` prints."""
        runs = {
            name: run.scores | {"protocol": self.protocol_of(name)}
            for name, run in self.runs.items()
        }
        if len(runs) == 1:
            return next(iter(runs.values()))
        return {
            "split": self.first.scores["split"],
            "frames": self.first.scores["frames"],
            "caveats": self.caveats(),
            "runs": [{"name": name, **scores} for name, scores in runs.items()],
        }

    def _definitions(self, name: str) -> list[tuple[frozenset[str], frozenset[str]]]:
        """The class's box categories and map layers, in each run that has it."""
        entries = (entry for run in self.runs.values() for entry in run.table if entry.name == name)
        return [(frozenset(entry.categories), frozenset(entry.layers)) for entry in entries]


def _extent(run: Evaluation) -> tuple[object, ...]:
    """What decides a grid's cells; the height of its pillars does not."""
    grid = run.predictor.grid
    return tuple(grid.x), tuple(grid.y), grid.cell
