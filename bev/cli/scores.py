"""Printing an evaluation's scores."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bev.cli.shared import print_table

if TYPE_CHECKING:
    from bev.evaluation.comparison import Comparison

_WIDEST = 7  # columns that fit a terminal; the cameras of a larger rig become rows


def print_scores(scores: Mapping[str, Any]) -> None:
    """One run's scores, with the breakdowns under the protocol that it trained on."""
    from bev.evaluation.comparison import BREAKDOWNS

    protocol = scores["protocol"]
    _print_split(scores)
    print_table("IoU", scores["iou"])
    for key in BREAKDOWNS:
        columns = {group: by_protocol[protocol] for group, by_protocol in scores[key].items()}
        _print_breakdown(protocol, columns)
    _print_planning("Planning", scores)


def print_comparison(comparison: "Comparison") -> None:
    """Several runs side by side, under each protocol that one of them trained on."""
    from bev.evaluation.comparison import BREAKDOWNS

    _print_split(comparison.first.scores)
    for protocol in comparison.protocols:
        print()
        print_table(f"IoU, {protocol}", comparison.overall(protocol))
        for key in BREAKDOWNS:
            _print_breakdown(protocol, comparison.breakdown_table(key, protocol))
    for name, run in comparison.runs.items():
        _print_planning(f"Planning, {name}", run.scores)


def by_row(columns: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """A table with its rows and columns exchanged."""
    rows: dict[str, dict[str, float]] = {}
    for column, cells in columns.items():
        for row, value in cells.items():
            rows.setdefault(row, {})[column] = value
    return rows


def _print_split(scores: Mapping[str, Any]) -> None:
    print(f"Split '{scores['split']}', {scores['frames']} frames")


def _print_breakdown(protocol: str, columns: Mapping[str, Mapping[str, float]]) -> None:
    if len(columns) > 1:
        print()
        print_table(f"IoU, {protocol}", by_row(columns) if len(columns) > _WIDEST else columns)


def _print_planning(title: str, scores: Mapping[str, Any]) -> None:
    if planning := scores.get("planning"):
        frames = f"{planning['frames']} frames with a past and a future"
        print(f"\n{frames}, {planning['templates']} templates")
        print_table(title, planning["scores"])
