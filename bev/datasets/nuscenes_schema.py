"""The rows of the nuScenes tables, with T4's additions, and a folder of such tables."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.large_json import read_rows

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

_NEEDED = "sample scene log sensor calibrated_sensor sample_data ego_pose".split()
_MAY_BE_EMPTY = "sample_annotation instance category".split()
TABLES = (*_NEEDED, *_MAY_BE_EMPTY, "visibility")
VISIBILITY_LEVELS = {"1": "v0-40", "2": "v40-60", "3": "v60-80", "4": "v80-100"}  # by token
_SHORTEST_TABLE = 16  # bytes; anything shorter holds no row
_UNIT_TOLERANCE = 0.02  # of a quaternion's length


class Row(msgspec.Struct, gc=False):
    token: str


class Named(Row):
    name: str


class Scene(Named):
    log_token: str
    description: str | None = None


class Log(Row):
    location: str | None = None


class Sensor(Row):
    channel: str
    modality: str


class Pose(Row):
    translation: Vector
    rotation: Quaternion


class Calibration(Pose):
    sensor_token: str
    camera_intrinsic: list[list[float]] | None = None
    camera_distortion: list[float] | None = None  # T4 only


class Visibility(msgspec.Struct):
    token: str | int
    level: str = ""


class Sample(Row):
    timestamp: float  # microseconds
    scene_token: str


class SampleData(Row):
    """Converters leave fields out of the rows that are never used, such as sweeps and radar."""

    calibrated_sensor_token: str
    is_key_frame: bool
    filename: str | None
    sample_token: str | None = None
    ego_pose_token: str | None = None
    width: int | None = None
    height: int | None = None
    is_valid: bool = True  # T4 only: false for the stand-in of a dropped frame
    info_filename: str | None = None  # T4 only: the layout of a scan's points


class Instance(Row):
    category_token: str


class Annotation(Pose):
    sample_token: str
    instance_token: str
    size: Vector  # width, length, height
    visibility_token: str | int | None = ""


R = TypeVar("R", bound=Row)


class TableFolder:
    """Reads and joins tables; every error names the table's file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, table: str) -> Path:
        return self.path / f"{table}.json"

    def refuse_gaps(self) -> None:
        """Name all the tables that are missing or empty: a converter often leaves several."""
        missing = [table for table in _NEEDED + _MAY_BE_EMPTY if not self.file(table).is_file()]
        present = [table for table in _NEEDED if table not in missing]
        short = [table for table in present if self.file(table).stat().st_size < _SHORTEST_TABLE]
        faults = [f"{table}.json is missing" for table in missing]
        faults += [f"{table}.json is empty" for table in short]
        if faults:
            raise InputError(
                f"{self.path}: {', '.join(faults)}. Every image needs an ego pose; "
                "the tables of boxes may be `[]`. Unpack or convert the metadata again"
            )

    def read(self, table: str, row: type[R], keep: Callable[[R], bool] | None = None) -> list[R]:
        return read_rows(self.file(table), row, keep)

    def find(self, tokens: Iterable[str | None], table: str, rows: Sequence[Row]) -> Array:
        """The row of `table` that each token names; of several, the last, as in the devkit."""
        positions: dict[str | None, int] = {row.token: index for index, row in enumerate(rows)}
        try:
            return np.array([positions[token] for token in tokens], np.intp)
        except KeyError as error:
            raise InputError(
                f"{self.file(table)}: another table refers to token {error}, which is not here"
            ) from None

    def numbers(self, table: str, field: str, rows: list[Any], shape: tuple[int, ...]) -> Array:
        """(rows, *shape): one field of every row."""
        values = np.array([getattr(row, field) for row in rows], np.float64)
        values = values.reshape(len(rows), *shape)
        faulty = ~np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        if field == "rotation":
            faulty |= np.abs(np.linalg.norm(values, axis=1) - 1) > _UNIT_TOLERANCE
        if faulty.any():
            row = rows[int(faulty.argmax())]
            raise InputError(
                f"{self.file(table)}: record {row.token} has an invalid {field}: "
                f"{getattr(row, field)}"
            )
        return values

    def poses(self, table: str, rows: list[Any]) -> Array:
        """(rows, 7): a translation and a quaternion."""
        translations = self.numbers(table, "translation", rows, (3,))
        quaternions = self.numbers(table, "rotation", rows, (4,))
        return np.hstack([translations, quaternions])
