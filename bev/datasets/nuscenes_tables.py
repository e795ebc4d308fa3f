"""The JSON tables of the nuScenes layout, joined into arrays with one row a keyframe, image or box."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from bev.arrays import Array
from bev.classes import standard_category
from bev.datasets.large_json import read_rows
from bev.errors import InputError

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]


class _Row(msgspec.Struct, gc=False):
    token: str


class _Named(_Row):
    name: str


class _Scene(_Named):
    log_token: str
    description: str = ""


class _Log(_Row):
    location: str = ""


class _Sensor(_Row):
    channel: str
    modality: str


class _Pose(_Row):
    translation: Vector
    rotation: Quaternion


class _Calibration(_Pose):
    sensor_token: str
    camera_intrinsic: list[Vector] = []
    camera_distortion: list[float] | None = None  # T4 only


class _Visibility(msgspec.Struct):
    token: str | int
    level: str = ""


class _Sample(_Row):
    timestamp: float
    scene_token: str


class _SampleData(_Row):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    is_key_frame: bool
    filename: str
    width: int = 0
    height: int = 0


class _Instance(_Row):
    category_token: str


class _Annotation(_Pose):
    sample_token: str
    instance_token: str
    size: Vector
    visibility_token: str | int | None = ""


R = TypeVar("R", bound=_Row)
_NEEDED = "sample scene log sensor calibrated_sensor sample_data ego_pose".split()
_MAY_BE_EMPTY = "sample_annotation instance category".split()
_MOST_DISTORTION_TERMS = 14


@dataclass(frozen=True)
class Tables:
    """A pose is a translation and a quaternion, seven numbers. Sample i owns rows starts[i] : starts[i + 1]."""

    tokens: Array
    times: Array
    scenes: Array
    descriptions: Array  # of each scene, once
    description_rows: Array
    locations: Array
    ego_poses: Array
    lidar_files: Array  # empty where there is none
    lidar_calibrations: Array

    image_starts: Array
    image_files: Array
    image_sizes: Array
    image_ego_poses: Array
    image_calibrations: Array  # rows of the next four

    channels: Array
    mounts: Array
    intrinsics: Array
    distortions: Array

    box_starts: Array
    box_poses: Array
    box_sizes: Array  # length, width, height
    box_hidden: Array
    box_categories: Array  # rows of the next
    category_names: Array


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, table: str) -> Path:
        return self.path / f"{table}.json"

    def refuse_gaps(self) -> None:
        """Name every table that is missing or empty at once: a home-made converter often leaves several."""
        missing = [table for table in _NEEDED + _MAY_BE_EMPTY if not self.file(table).is_file()]
        short = [table for table in _NEEDED if table not in missing and self.file(table).stat().st_size < 16]
        faults = [f"{table}.json is missing" for table in missing] + [f"{table}.json is empty" for table in short]
        if faults:
            raise InputError(
                f"{self.path}: {', '.join(faults)}. Every image needs an ego pose; the tables of boxes may be `[]`. "
                "Unpack or convert the metadata again"
            )

    def read(self, table: str, row: type[R], keep: Callable[[R], bool] | None = None) -> list[R]:
        return read_rows(self.file(table), row, keep)

    def find(self, tokens: Iterable[str], table: str, rows: list[R]) -> Array:
        """The row of `table` that each token names."""
        positions = {row.token: position for position, row in enumerate(rows)}
        try:
            return np.array([positions[token] for token in tokens], np.intp)
        except KeyError as error:
            raise InputError(f"{self.file(table)}: another table refers to token {error}, which is not here") from None

    def numbers(self, table: str, field: str, rows: list[Any], shape: tuple[int, ...]) -> Array:
        values = np.array([getattr(row, field) for row in rows], np.float64).reshape(len(rows), *shape)
        faulty = ~np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        if field == "rotation":
            faulty |= np.abs(np.linalg.norm(values, axis=1) - 1) > 0.02
        if faulty.any():
            row = rows[int(faulty.argmax())]
            raise InputError(f"{self.file(table)}: record {row.token} has an invalid {field}: {getattr(row, field)}")
        return values

    def poses(self, table: str, rows: list[Any]) -> Array:
        return np.hstack([self.numbers(table, "translation", rows, (3,)), self.numbers(table, "rotation", rows, (4,))])


def read_tables(path: Path) -> Tables:
    folder = _Folder(path)
    folder.refuse_gaps()
    samples, scenes, logs = (folder.read("sample", _Sample), folder.read("scene", _Scene), folder.read("log", _Log))
    scene_rows = folder.find((sample.scene_token for sample in samples), "scene", scenes)
    order = np.lexsort((np.array([sample.timestamp for sample in samples]), scene_rows))
    samples, scene_rows = [samples[row] for row in order], scene_rows[order]
    log_rows = folder.find((scene.log_token for scene in scenes), "log", logs)
    return Tables(
        tokens=np.array([sample.token for sample in samples]),
        times=np.array([sample.timestamp for sample in samples]) / 1e6,
        scenes=np.array([scene.name for scene in scenes])[scene_rows],
        descriptions=np.array([scene.description for scene in scenes]),
        description_rows=scene_rows,
        locations=np.array([log.location for log in logs])[log_rows][scene_rows],
        **_sensor_columns(folder, samples),
        **_box_columns(folder, samples),
    )


def _sensor_columns(folder: _Folder, samples: list[_Sample]) -> dict[str, Array]:
    sensors, calibrations = folder.read("sensor", _Sensor), folder.read("calibrated_sensor", _Calibration)
    sensor_rows = folder.find((row.sensor_token for row in calibrations), "sensor", sensors)
    channels = np.array([sensor.channel for sensor in sensors])[sensor_rows]
    modalities = np.array([sensor.modality for sensor in sensors])[sensor_rows]
    records = folder.read("sample_data", _SampleData, lambda record: record.is_key_frame)
    # Radar is never used, so its rows may be as they like.
    unused = {row.token for row, kind in zip(calibrations, modalities, strict=True) if kind not in ("camera", "lidar")}
    records = [record for record in records if record.calibrated_sensor_token not in unused]
    owners = folder.find((record.sample_token for record in records), "sample", samples)
    used = folder.find((record.calibrated_sensor_token for record in records), "calibrated_sensor", calibrations)
    wanted = {record.ego_pose_token for record in records}
    poses = folder.read("ego_pose", _Pose, lambda pose: pose.token in wanted)
    pose_rows = folder.find((record.ego_pose_token for record in records), "ego_pose", poses)
    ego_poses = folder.poses("ego_pose", [poses[row] for row in pose_rows])

    images = np.flatnonzero(modalities[used] == "camera")
    images = images[np.lexsort((channels[used[images]], owners[images]))]
    starts = np.searchsorted(owners[images], np.arange(len(samples) + 1))
    if not np.diff(starts).all():
        raise InputError(f"{folder.file('sample_data')}: sample {samples[np.diff(starts).argmin()].token} has no image")
    # A keyframe's own time is its lidar's; without a lidar, its first camera's.
    reference = images[starts[:-1]]
    for lidars in (modalities[used] == "lidar", channels[used] == "LIDAR_TOP"):
        reference[owners[lidars]] = np.flatnonzero(lidars)

    intrinsics, distortions = np.zeros((len(calibrations), 3, 3)), np.zeros((len(calibrations), _MOST_DISTORTION_TERMS))
    cameras = np.unique(used[images])
    for row in cameras:
        if len(calibrations[row].camera_intrinsic) != 3:
            raise InputError(f"{folder.file('calibrated_sensor')}: camera {calibrations[row].token} has no intrinsics")
        terms = (calibrations[row].camera_distortion or [])[:_MOST_DISTORTION_TERMS]
        distortions[row, : len(terms)] = terms
    intrinsics[cameras] = folder.numbers(
        "calibrated_sensor", "camera_intrinsic", [calibrations[i] for i in cameras], (3, 3)
    )
    return {
        "ego_poses": ego_poses[reference],
        "lidar_files": np.array(
            [records[row].filename.encode() * bool(modalities[used[row]] == "lidar") for row in reference]
        ),
        "lidar_calibrations": used[reference],
        "image_starts": starts,
        "image_files": np.array([records[row].filename.encode() for row in images]),
        "image_sizes": np.array([(records[row].width, records[row].height) for row in images]),
        "image_ego_poses": ego_poses[images],
        "image_calibrations": used[images],
        "channels": channels,
        "mounts": folder.poses("calibrated_sensor", calibrations),
        "intrinsics": intrinsics,
        "distortions": distortions,
    }


def _box_columns(folder: _Folder, samples: list[_Sample]) -> dict[str, Array]:
    boxes = folder.read("sample_annotation", _Annotation)
    instances, categories = folder.read("instance", _Instance), folder.read("category", _Named)
    owners = folder.find((box.sample_token for box in boxes), "sample", samples)
    kinds = folder.find((instance.category_token for instance in instances), "category", categories)
    order, least = np.argsort(owners, kind="stable"), {"1"}
    if folder.file("visibility").is_file():  # T4's tokens are hashes, and its levels are words
        least = {
            str(row.token)
            for row in read_rows(folder.file("visibility"), _Visibility)
            if row.level in ("v0-40", "none")
        }
    return {
        "box_starts": np.searchsorted(owners[order], np.arange(len(samples) + 1)),
        "box_poses": folder.poses("sample_annotation", boxes)[order],
        "box_sizes": folder.numbers("sample_annotation", "size", boxes, (3,))[order][:, (1, 0, 2)],
        "box_hidden": np.array([str(box.visibility_token) in least for box in boxes], bool)[order],
        "box_categories": kinds[folder.find((box.instance_token for box in boxes), "instance", instances)][order],
        "category_names": np.array([standard_category(category.name) for category in categories], str),
    }
