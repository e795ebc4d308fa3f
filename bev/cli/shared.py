"""Arguments and output that several commands share."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bev.errors import InputError

if TYPE_CHECKING:
    from bev.arrays import Array
    from bev.datasets.dataset import Dataset
    from bev.geometry.rig import Rig
    from bev.io.outputs import Output
    from bev.training.loop import BudgetSpent

_WEIGHTS = "A .safetensors, an exported .onnx, a checkpoint of the original code, or `sim`."
_OWN_DATASET = "or FILE.py:NAME, a bev.Dataset of your own"
_DATASETS = "A nuScenes-layout root; a ROS bag; a KITTI folder"
_INPUT = f"{_DATASETS}; a folder of each camera's images or video; one video; {_OWN_DATASET}."
DATA_HELP = f"{_DATASETS}; your own labelled recordings; {_OWN_DATASET}."
_PAIR_NAME_WIDTH = 40

Weights = Annotated[str, Argument(help=_WEIGHTS)]
Input = Annotated[Path, Argument(help=_INPUT)]
Data = Annotated[Path, Option(help=DATA_HELP)]
RigFile = Annotated[Path | None, Option("--rig", help="A rig file.")]
Split = Annotated[str, Option(help="A split's name, or `all`.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result, or a file named as output.")
]
TrustRig = Annotated[bool, Option("--trust-rig", help="Accept a rig that looks mistyped.")]
AllowPhotographs = Annotated[
    bool,
    Option("--allow-photographs", help="Run weights that know only the simulator on photographs."),
]
Overrides = Annotated[list[str] | None, Argument(help="key=value, as in train.batch_size=8.")]
Minutes = Annotated[float | None, Option(help="Train for this long; the schedule is fitted to it.")]
RunFolder = Annotated[Path, Option(help="The folder of the run.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in --out, if there is one.")]


def with_minutes(overrides: list[str] | None, minutes: float | None) -> list[str]:
    """The overrides, with `--minutes` as one more."""
    if minutes is None:
        return list(overrides or [])
    if not minutes > 0:
        raise InputError("--minutes must be more than 0")
    return [*(overrides or []), f"train.minutes={minutes}"]


def load_rig(path: Path | None) -> "Rig | None":
    from bev.geometry.rig import Rig

    return None if path is None else Rig.load(path)


def weights_file(weights: str | None) -> Path | None:
    """The file that a name of weights stands for, imported late so that `--help` stays quick."""
    from bev.io import model_files

    return model_files.weights_file(weights)


def open_input(output: "Output", argument: Path, rig: "Rig | None" = None) -> "Dataset":
    """Open the data that the user typed, and keep the command's output out of it.

    `FILE.py:NAME` is run, so this is never for a path that comes out of a file.
    """
    from bev.datasets.guards import guard_dataset
    from bev.datasets.opening import import_dataset, open_dataset
    from bev.io.user_code import code_file, names_code

    data: Path | Dataset = argument
    if names_code(argument):
        output.inputs.add(code_file(argument))
        data = import_dataset(argument)
    output.inputs.add(*(rig.mask_files if rig else ()))
    dataset = open_dataset(data, rig)
    guard_dataset(output.inputs, dataset)
    return dataset


def parse_size(text: str) -> tuple[int, int]:
    """WIDTHxHEIGHT."""
    match = re.fullmatch(r"\s*(\d+)\s*[xX,]\s*(\d+)\s*", text)
    if not match:
        raise InputError(f"'{text}' is not a size; write WIDTHxHEIGHT, as in 1280x720")
    return int(match[1]), int(match[2])


def parse_mount(text: str) -> "Array":
    """X,Y,Z[,YAW,PITCH,ROLL] in metres and degrees -> ego_from_camera."""
    from bev.geometry.poses import mounted

    try:
        values = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not 3 <= len(values) <= 6:
        raise InputError(f"--mount '{text}': write X,Y,Z or X,Y,Z,YAW,PITCH,ROLL, as in 1.7,0,1.5")
    return mounted(values[:3], *map(math.radians, values[3:] or [0]))


def print_json(report: Mapping[str, Any]) -> None:
    print(json.dumps(report, allow_nan=False))


def print_table(title: str, columns: Mapping[str, Mapping[str, float]], digits: int = 3) -> None:
    """`columns` holds each column's numbers by the names of their rows."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headers = (
        Column(Text(name.replace("_", " ")), justify="right", overflow="fold") for name in columns
    )
    table = Table(Column(Text(title), no_wrap=True), *headers, box=None, pad_edge=False)
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        values = [column.get(row) for column in columns.values()]
        cells = ["" if value is None else f"{value:.{digits}f}" for value in values]
        table.add_row(Text(row), *cells)
    Console().print(table)


def print_effort(weights: Path, effort: "BudgetSpent") -> None:
    time = f"{effort.seconds / 60:.1f} minutes, {effort.waiting:.0%} of them waiting for data"
    print(f"Wrote {weights} after {effort.steps} steps in {time}")


def print_pair_scores(report: Mapping[str, Any]) -> None:
    rows = {**report["pairs"], "mean": report["mean"]}
    columns = {}
    for metric in report["mean"]:
        columns[metric] = {name[-_PAIR_NAME_WIDTH:]: row[metric] for name, row in rows.items()}
    print_table("Pair", columns)
