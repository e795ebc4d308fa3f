"""Reading a log of poses: a table with a header, or a TUM trajectory."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.timestamps import SMALLEST_TIMESTAMP, seconds_in_names
from bev.errors import InputError, concerning
from bev.geometry.poses import make_pose, rotation_matrices
from bev.io.documents import read_text
from bev.structures.frame import LONGEST_GAP

POSES_FILES = ("poses.csv", "poses.tum", "poses.txt", "trajectory.txt")  # the first that is there
_MAX_BYTES = 256 << 20
_POSE_COLUMNS = ("x", "y", "z", "qw", "qx", "qy", "qz")
_TUM_COLUMNS = ["time", "x", "y", "z", "qx", "qy", "qz", "qw"]
_HEADER = "frame,time,x,y,z,qw,qx,qy,qz"
_SEPARATORS = (",", ";", "\t", " ")
_TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}  # in seconds
# Matched against a column's name in lower case, without its spaces, brackets and other marks.
_TIME_COLUMN = re.compile(r"(?:t|time|timestamp|stamp)(s|ms|us|ns)?")
_POSITION_COLUMN = re.compile(r"t?([xyz])m?")
_REMARK = re.compile(r"#\s*(pose of|scale)\s*:\s*(.*?)[\s,;]*", re.IGNORECASE)
_QUATERNION_TOLERANCE = 0.02  # of its length: files round their numbers

_Line = tuple[int, str]  # its number, from 1, and its text


class PoseLog(NamedTuple):
    """The rows of a file, in order of time if they have times."""

    frames: list[str] | None
    times: Array | None  # (rows,) seconds
    positions: Array  # (rows, 3) metres
    quaternions: Array  # (rows, 4) wxyz
    is_tum: bool
    subject: str  # "ego" or a camera, if a line `# pose of: NAME` says whose poses these are

    @property
    def poses(self) -> Array:
        """(rows, 4, 4)."""
        return make_pose(rotation_matrices(self.quaternions), self.positions)


class _Layout(NamedTuple):
    separator: str
    columns: list[str]
    header: int  # the number of its line; 0 if there is none
    time_unit: str = ""


def read_pose_log(path: Path) -> PoseLog:
    """Columns are found by name, and others are passed over. Without a header, they are TUM's."""
    text = read_text(path, _MAX_BYTES)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if _has_text(line)]
    comments = [(number, line.strip(' \t"')) for number, line in lines if _is_comment(line)]
    matches = filter(None, (_REMARK.fullmatch(line) for _, line in comments))
    remarks = {match[1].lower(): match[2] for match in matches}
    with concerning(path):
        if remarks.get("scale") == "none":
            raise InputError("the path has no scale; run `bev video fit` with --height or --speed")
        layout = _layout(lines)
        body = [line for line in lines if line[0] > layout.header and not _is_comment(line[1])]
        if not body:
            raise InputError("there are no poses below the header")
        numbers = np.array([number for number, _ in body])
        cells = _cells_by_column(body, layout)
        values = np.column_stack([_numbers(name, cells[name], numbers) for name in _POSE_COLUMNS])
        _refuse_long_quaternions(values[:, 3:], numbers)
        frames = cells.get("frame")
        stamps = _numbers("time", cells["time"], numbers) if "time" in cells else None
        kept = _distinct_rows(frames, stamps, values, numbers)
        is_tum = layout.separator == " " and (not layout.header or layout.header in dict(comments))
        return PoseLog(
            frames=None if frames is None else [frames[row] for row in kept],
            times=None if stamps is None else _seconds(stamps[kept], layout.time_unit, is_tum),
            positions=values[kept, :3],
            quaternions=values[kept, 3:],
            is_tum=is_tum,
            subject=remarks.get("pose of", ""),
        )


def _has_text(line: str) -> bool:
    return bool(line.strip().strip(',;\t "'))


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith("#")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _layout(lines: list[_Line]) -> _Layout:
    """The header is the last line above the numbers that names the columns."""
    found = None
    for number, line in lines:
        readings = [_as_header(number, line, separator) for separator in _SEPARATORS]
        best = max(readings, key=lambda layout: len({*layout.columns} & {*_TUM_COLUMNS}))
        missing = [name for name in _POSE_COLUMNS if name not in best.columns]
        if not missing:
            found = best
            if not _is_comment(line):
                break
        elif _is_comment(line):
            continue
        elif _is_data(line):
            break
        elif len(missing) < len(_POSE_COLUMNS) - 1:
            raise InputError(
                f"line {number}: no column {', '.join(missing)}; the header is {_HEADER}, "
                "in seconds and metres"
            )
    if found:
        return _checked(found)
    first = next((line for _, line in lines if _is_data(line) and not _is_comment(line)), "")
    if len(first.split()) != len(_TUM_COLUMNS) or ", " in first or ";" in first:
        raise InputError(
            f"expected the header {_HEADER}, or TUM's lines of `time x y z qx qy qz qw`"
        )
    return _Layout(" ", _TUM_COLUMNS, 0)


def _is_data(line: str) -> bool:
    numbers = re.findall(r"(?:^|[\s,;\"])[-+]?\.?\d", line)
    return len(numbers) >= len(_POSE_COLUMNS)


def _as_header(number: int, line: str, separator: str) -> _Layout:
    columns = []
    unit = ""
    for cell in _cells(line.lstrip("# "), separator):
        name = re.sub(r"[\W_]", "", cell.lower().replace("\N{MICRO SIGN}", "u"))
        if match := _TIME_COLUMN.fullmatch(name):
            name = "time"
            unit = match[1] if match[1] and not cell.isalpha() else ""  # `times` states none
        elif match := _POSITION_COLUMN.fullmatch(name):
            name = match[1]
        columns.append(name)
    return _Layout(separator, columns, number, unit)


def _checked(layout: _Layout) -> _Layout:
    for name in ("frame", *_TUM_COLUMNS):
        if layout.columns.count(name) > 1:
            raise InputError(f"line {layout.header}: two columns give '{name}'; keep one")
    if "time" not in layout.columns and "frame" not in layout.columns:
        raise InputError(f"line {layout.header}: no column time or frame; the header is {_HEADER}")
    return layout


def _cells_by_column(body: list[_Line], layout: _Layout) -> dict[str, list[str]]:
    places = {
        name: place for place, name in enumerate(layout.columns) if name in ("frame", *_TUM_COLUMNS)
    }
    width = len(layout.columns)
    least = max(places.values()) + 1
    rows = []
    for number, line in body:
        row = _cells(line, layout.separator)
        if len(row) < least or any(row[width:]):
            raise InputError(f"line {number} has {len(row)} values, for {width} columns")
        rows.append(row)
    return {name: [row[place] for row in rows] for name, place in places.items()}


def _numbers(column: str, cells: list[str], lines: Array) -> Array:
    """A comma is a decimal mark, unless the column has points too."""
    has_points = any("." in cell for cell in cells)
    values = []
    for line, cell in zip(lines, cells, strict=True):
        plain = cell.replace("\N{MINUS SIGN}", "-")
        try:
            value = float(plain if has_points else plain.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"line {line}: {column} is '{cell}', which is not a plain number")
        values.append(value)
    return np.array(values)


def _refuse_long_quaternions(quaternions: Array, lines: Array) -> None:
    lengths = np.linalg.norm(quaternions, axis=1)
    worst = np.abs(lengths - 1).argmax()
    if abs(lengths[worst] - 1) > _QUATERNION_TOLERANCE:
        raise InputError(
            f"line {lines[worst]}: the quaternion's length is {lengths[worst]:.3g}, not 1"
        )


def _distinct_rows(
    frames: list[str] | None, stamps: Array | None, values: Array, lines: Array
) -> list[int]:
    """The rows in order of time, without those that repeat another."""
    rows = list(range(len(values))) if stamps is None else np.argsort(stamps, kind="stable")
    rows = [int(row) for row in rows]
    for column, keys in (("frame", frames), ("time", stamps)):
        if keys is None:
            continue
        firsts: dict[object, int] = {}
        for row in rows:
            first = firsts.setdefault(keys[row], row)
            names_another = frames is not None and frames[first] != frames[row]
            if first != row and (names_another or (values[first] != values[row]).any()):
                raise InputError(
                    f"lines {lines[first]} and {lines[row]} differ, but have the same {column}, "
                    f"{keys[row]}; remove one, or write the {column} with all its digits"
                )
        rows = list(firsts.values())
    return rows


def _seconds(stamps: Array, unit: str, is_tum: bool) -> Array:
    """A unit other than seconds is in the column's name, or else proved by Unix time."""
    if unit:
        return stamps * _TIME_UNITS[unit]
    seconds = seconds_in_names(stamps) if stamps.min() >= SMALLEST_TIMESTAMP else None
    if seconds is not None:
        return seconds
    gap = np.median(np.diff(stamps)) if len(stamps) > 1 else 0
    if gap > LONGEST_GAP and not is_tum:
        raise InputError(
            f"the times are {gap:g} apart, which is long for seconds; name the column "
            + ", ".join(f"time_{name}" for name in _TIME_UNITS)
            + ", whichever it holds"
        )
    return stamps
