"""The JSON tables of the nuScenes layout, joined into arrays of keyframes, images and boxes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets import nuscenes_schema as schema
from bev.datasets.nuscenes_schema import Calibration, Sample, SampleData, TableFolder
from bev.datasets.nuscenes_tracks import link_boxes
from bev.errors import InputError
from bev.io.large_json import read_rows

_MOST_DISTORTION_TERMS = 14
_MAIN_LIDARS = ("LIDAR_CONCAT", "LIDAR_TOP")  # the later wins
# The middle of each level of visibility, by nuScenes' names and by T4's.
_VISIBLE_SHARES = {"v0-40": 0.2, "v40-60": 0.5, "v60-80": 0.7, "v80-100": 0.9}
_VISIBLE_SHARES |= {"none": 0.2, "partial": 0.5, "most": 0.7, "full": 0.9}
_MICROSECONDS = 1e6  # in a second


@dataclass(frozen=True)
class Tables:
    """Columns with a row for each keyframe, then for each image, calibration and box.

    A pose is seven numbers: a translation and a quaternion, w first. Keyframe i owns the images,
    and likewise the boxes, in rows starts[i] : starts[i + 1].
    """

    tokens: Array
    times: Array  # seconds, if the tables have microseconds
    scenes: Array
    descriptions: Array  # of each scene, once
    description_rows: Array
    locations: Array
    ego_poses: Array
    annotated: Array  # false where the tables hold no 3D box at all, as in a test set
    lidar_files: Array  # empty where there is none
    lidar_info_files: Array
    lidar_calibrations: Array

    image_starts: Array
    image_files: Array
    image_sizes: Array  # zero where the tables do not say
    image_ego_poses: Array
    image_calibrations: Array  # rows of the next four

    channels: Array
    mounts: Array
    intrinsics: Array
    distortions: Array

    box_starts: Array
    box_poses: Array
    box_sizes: Array  # length, width, height
    box_visibility: Array
    box_ids: Array
    box_to_previous: Array  # how many rows away the same object's previous box is; 0 for none
    box_to_next: Array
    box_categories: Array  # rows of the next
    category_names: Array  # as the tables spell them

    # The tokens of the samples that are left out.
    without_image: Array
    without_scene: Array


@dataclass(frozen=True)
class _Records:
    """The valid keyframe rows of cameras and lidars, with an array entry for each."""

    rows: list[SampleData]
    samples: Array  # rows of the samples
    calibrations: Array
    is_image: Array

    def __getitem__(self, chosen: Array) -> "_Records":
        rows = [self.rows[row] for row in chosen]
        samples = self.samples[chosen]
        return _Records(rows, samples, self.calibrations[chosen], self.is_image[chosen])


def read_tables(path: Path) -> Tables:
    """Samples come scene by scene, in order of time."""
    folder = TableFolder(path)
    folder.refuse_gaps()
    samples = _distinct_samples(folder)
    scenes = folder.read("scene", schema.Scene)
    logs = folder.read("log", schema.Log)
    calibrations, channels, is_camera, unused = _read_sensors(folder)
    records = _read_records(folder, samples, calibrations, is_camera, unused)

    # People cut scene.json down to the scenes that they downloaded, and the devkit lets them.
    scene_tokens = {scene.token for scene in scenes}
    has_scene = np.array([sample.scene_token in scene_tokens for sample in samples], bool)
    has_image = np.isin(np.arange(len(samples)), records.samples[records.is_image])
    kept = np.flatnonzero(has_scene & has_image)
    if not len(kept):
        lacking = "its scene in scene.json"
        if has_scene.any():
            lacking = "a valid keyframe image in sample_data.json"
        raise InputError(f"{folder.file('sample')}: no sample has {lacking}")

    scene_names = np.array([scene.name for scene in scenes])
    scene_rows = folder.find((samples[row].scene_token for row in kept), "scene", scenes)
    times = np.array([sample.timestamp for sample in samples]) / _MICROSECONDS
    _, first_rows, name_rows = np.unique(scene_names, return_index=True, return_inverse=True)
    first_namesake = first_rows[name_rows[scene_rows]]  # scenes of one name stay together
    order = np.lexsort((times[kept], scene_rows, first_namesake))
    kept = kept[order]
    scene_rows = scene_rows[order]
    frame_of_sample = np.full(len(samples), -1)
    frame_of_sample[kept] = np.arange(len(kept))

    tokens = np.array([sample.token for sample in samples])
    log_rows = folder.find((scene.log_token for scene in scenes), "log", logs)
    records = records[np.flatnonzero(frame_of_sample[records.samples] >= 0)]
    sensor_columns = _record_columns(folder, records, frame_of_sample[records.samples], channels)
    sensor_columns |= _calibration_columns(folder, calibrations, records)
    del records  # the boxes are the peak of memory
    return Tables(
        tokens=tokens[kept],
        times=times[kept],
        scenes=scene_names[scene_rows],
        descriptions=np.array([scene.description or "" for scene in scenes]),
        description_rows=scene_rows,
        locations=np.array([log.location or "" for log in logs])[log_rows][scene_rows],
        channels=channels,
        without_image=tokens[has_scene & ~has_image],
        without_scene=tokens[~has_scene],
        **sensor_columns,
        **_box_columns(folder, samples, frame_of_sample, scene_rows),
    )


def _distinct_samples(folder: TableFolder) -> list[Sample]:
    """Merged tables may repeat a row. Two different samples with one token would mix images."""
    samples: dict[str, Sample] = {}
    for sample in folder.read("sample", Sample):
        if samples.setdefault(sample.token, sample) != sample:
            raise InputError(
                f"{folder.file('sample')}: two samples have the token {sample.token}; "
                "give each its own"
            )
    return list(samples.values())


def _read_sensors(folder: TableFolder) -> tuple[list[Calibration], Array, Array, set[str]]:
    """The calibrations, their channels, which are of cameras, and the tokens of the unused."""
    sensors = folder.read("sensor", schema.Sensor)
    calibrations = folder.read("calibrated_sensor", Calibration)
    sensor_rows = folder.find((row.sensor_token for row in calibrations), "sensor", sensors)
    channels = np.array([sensor.channel for sensor in sensors])[sensor_rows]
    modalities = np.array([sensor.modality.lower() for sensor in sensors])[sensor_rows]
    is_used = np.isin(modalities, ("camera", "lidar"))
    unused = {calibrations[row].token for row in np.flatnonzero(~is_used)}
    return calibrations, channels, modalities == "camera", unused


def _read_records(
    folder: TableFolder,
    samples: list[Sample],
    calibrations: list[Calibration],
    is_camera: Array,
    unused: set[str],
) -> _Records:
    def is_wanted(row: SampleData) -> bool:
        return row.is_key_frame and row.is_valid and row.calibrated_sensor_token not in unused

    rows = folder.read("sample_data", SampleData, is_wanted)
    owners = folder.find((row.sample_token for row in rows), "sample", samples)
    calibration_tokens = (row.calibrated_sensor_token for row in rows)
    used = folder.find(calibration_tokens, "calibrated_sensor", calibrations)
    records = _Records(rows, owners, used, is_camera[used])
    # A lidar's row without a file still gives the keyframe its pose.
    has_file = np.array([bool(row.filename) for row in rows], bool)
    return records[np.flatnonzero(has_file | ~records.is_image)]


def _record_columns(
    folder: TableFolder, records: _Records, frames: Array, channels: Array
) -> dict[str, Array]:
    """`frames` has each record's frame, and every frame has an image."""
    wanted = {row.ego_pose_token for row in records.rows}
    poses = folder.read("ego_pose", schema.Pose, lambda pose: pose.token in wanted)
    pose_rows = folder.find((row.ego_pose_token for row in records.rows), "ego_pose", poses)
    ego_poses = folder.poses("ego_pose", [poses[row] for row in pose_rows])

    record_channels = channels[records.calibrations]
    images = np.flatnonzero(records.is_image)
    images = images[np.lexsort((record_channels[images], frames[images]))]
    image_rows = records[images].rows
    starts = np.searchsorted(frames[images], np.arange(frames.max() + 2))
    # A keyframe's own time is its lidar's; without a lidar, its first camera's.
    reference = images[starts[:-1]]
    main_lidars = [record_channels == channel for channel in _MAIN_LIDARS]
    for lidars in (~records.is_image, *main_lidars):
        reference[frames[lidars]] = np.flatnonzero(lidars)
    scans = [None if records.is_image[row] else records.rows[row] for row in reference]
    sizes = [(row.width or 0, row.height or 0) for row in image_rows]
    return {
        "ego_poses": ego_poses[reference],
        "lidar_files": _file_names(scan.filename if scan else None for scan in scans),
        "lidar_info_files": _file_names(scan.info_filename if scan else None for scan in scans),
        "lidar_calibrations": records.calibrations[reference],
        "image_starts": starts,
        "image_files": _file_names(row.filename for row in image_rows),
        "image_sizes": np.array(sizes, np.int32),
        "image_ego_poses": ego_poses[images],
        "image_calibrations": records.calibrations[images],
    }


def _file_names(names: Iterable[str | None]) -> Array:
    """As bytes, a quarter of the size. Converters on Windows write backslashes."""
    return np.array([(name or "").replace("\\", "/").encode() for name in names])


def _calibration_columns(
    folder: TableFolder, calibrations: list[Calibration], records: _Records
) -> dict[str, Array]:
    """Only the calibrations that a keyframe uses are checked; the others stay zero."""
    used = np.unique(records.calibrations)
    mounts = np.zeros((len(calibrations), 7))
    mounts[used] = folder.poses("calibrated_sensor", [calibrations[row] for row in used])
    intrinsics = np.zeros((len(calibrations), 3, 3))
    distortions = np.zeros((len(calibrations), _MOST_DISTORTION_TERMS))
    for row in np.unique(records.calibrations[records.is_image]):
        camera = calibrations[row]
        if [len(line) for line in camera.camera_intrinsic or []] != [3, 3, 3]:
            raise InputError(
                f"{folder.file('calibrated_sensor')}: "
                f"camera {camera.token} has no 3 x 3 camera_intrinsic"
            )
        intrinsics[row] = folder.numbers("calibrated_sensor", "camera_intrinsic", [camera], (3, 3))
        terms = (camera.camera_distortion or [])[:_MOST_DISTORTION_TERMS]
        distortions[row, : len(terms)] = terms
    return {"mounts": mounts, "intrinsics": intrinsics, "distortions": distortions}


def _box_columns(
    folder: TableFolder, samples: list[Sample], frame_of_sample: Array, scene_of_frame: Array
) -> dict[str, Array]:
    """`frame_of_sample` is -1 for the samples that are left out."""
    boxes = folder.read("sample_annotation", schema.Annotation)
    instances = folder.read("instance", schema.Instance)
    categories = folder.read("category", schema.Named)
    frames = frame_of_sample[folder.find((box.sample_token for box in boxes), "sample", samples)]
    frame_count = len(scene_of_frame)
    left_out = np.count_nonzero(frames < 0)
    order = np.argsort(frames, kind="stable")[left_out:]
    frames = frames[order]

    category_tokens = (instance.category_token for instance in instances)
    category_of_instance = folder.find(category_tokens, "category", categories)
    instance_rows = folder.find((box.instance_token for box in boxes), "instance", instances)[order]
    poses = folder.poses("sample_annotation", boxes)[order]
    width_length_height = folder.numbers("sample_annotation", "size", boxes, (3,))[order]
    shares = _visible_shares(folder)
    visibility = np.array([shares.get(str(box.visibility_token), np.nan) for box in boxes])[order]
    is_annotated = bool(boxes)
    del boxes  # they are the peak of memory
    ids, to_previous, to_next = link_boxes(instance_rows, frames, scene_of_frame)
    return {
        "annotated": np.full(frame_count, is_annotated),
        "box_starts": np.searchsorted(frames, np.arange(frame_count + 1)),
        "box_poses": poses,
        # A box that was dragged backwards in a labelling tool has a negative side.
        "box_sizes": np.abs(width_length_height[:, (1, 0, 2)]),
        "box_visibility": visibility,
        "box_ids": ids,
        "box_to_previous": to_previous,
        "box_to_next": to_next,
        "box_categories": category_of_instance[instance_rows],
        "category_names": np.array([category.name for category in categories], str),
    }


def _visible_shares(folder: TableFolder) -> dict[str, float]:
    """By visibility token. Without a table of levels, the tokens are nuScenes' own."""
    path = folder.file("visibility")
    rows = read_rows(path, schema.Visibility) if path.is_file() else []
    levels = {str(row.token): row.level for row in rows} or schema.VISIBILITY_LEVELS
    return {token: _VISIBLE_SHARES.get(level, np.nan) for token, level in levels.items()}
