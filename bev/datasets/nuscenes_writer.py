"""Writing scenes in the nuScenes layout, complete enough for the official devkit."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from bev.arrays import Array
from bev.datasets.depth_labels import write_depth_label
from bev.datasets.nuscenes_schema import VISIBILITY_LEVELS
from bev.geometry.camera import Camera
from bev.geometry.poses import IDENTITY, quaternion_wxyz
from bev.geometry.rig import Rig
from bev.io.images import read_image
from bev.io.pictures import write_picture
from bev.structures.boxes import Boxes
from bev.structures.frame import Annotations, Frame

Row = dict[str, Any]
Records = dict[str, list[Row]]  # by table

VERSION = "v1.0-trainval"
LOCATION = "boston-seaport"  # the devkit opens maps under four names only
_LIDAR = "LIDAR_TOP"
_BOX_RANGE = 75.0  # metres from the ego
_FIRST_TIMESTAMP = 1_600_000_000_000_000  # microseconds
_OUTLINE_TOLERANCE = 0.005  # metres
_HIDDEN_TOKEN = "1"
_VISIBLE_TOKEN = "4"
_TABLES = (
    "attribute calibrated_sensor category ego_pose instance log sample sample_annotation "
    "sample_data scene sensor"
).split()
_MAP_TABLES = (
    "node line polygon drivable_area road_divider lane_divider road_segment road_block lane "
    "ped_crossing walkway stop_line carpark_area traffic_light lane_connector"
).split()


def _token(*parts: object) -> str:
    return hashlib.md5(repr(parts).encode(), usedforsecurity=False).hexdigest()


def _pose(pose: Array) -> dict[str, list[float]]:
    return {"translation": pose[:3, 3].tolist(), "rotation": quaternion_wxyz(pose)}


def _linked(rows: list[Row]) -> list[Row]:
    """With each row's `prev` and `next`."""
    tokens = ["", *(row["token"] for row in rows), ""]
    return [
        {**row, "prev": tokens[index], "next": tokens[index + 2]} for index, row in enumerate(rows)
    ]


def write_scene(
    root: Path,
    name: str,
    frames: Iterable[tuple[Frame, Annotations]],
    map_from_world: Array,
    depth: bool = False,
) -> Records:
    """Write a scene's images, and its depth labels if asked, and return its rows.

    The frames share one rig, and have times and boxes, which keep their order from frame to frame.
    """
    scene = _SceneWriter(root, name, map_from_world, depth)
    for frame, annotations in frames:
        scene.add(frame, annotations)
    return scene.records(frame.rig)


class _SceneWriter:
    def __init__(self, root: Path, name: str, map_from_world: Array, depth: bool) -> None:
        self._root = root
        self._name = name
        self._map_from_world = map_from_world
        self._depth = depth
        self._samples: list[Row] = []
        self._ego_poses: list[Row] = []
        self._sample_data: Records = defaultdict(list)  # by channel
        self._tracks: dict[tuple[int, str], list[Row]] = defaultdict(list)  # by box and category

    def add(self, frame: Frame, annotations: Annotations) -> None:
        assert frame.time is not None and annotations.boxes is not None
        index = len(self._samples)
        sample = _token(self._name, index)
        time = _FIRST_TIMESTAMP + round(frame.time * 1e6)
        self._samples.append(
            {"token": sample, "timestamp": time, "scene_token": _token(self._name)}
        )
        ego_pose = _pose(self._map_from_world @ frame.world_from_ego)
        for channel, camera in _sensors(frame.rig).items():
            token = _token(self._name, index, channel)
            self._ego_poses.append({"token": token, "timestamp": time, **ego_pose})
            width, height = camera.size if camera else (0, 0)
            record = {
                "token": token,
                "sample_token": sample,
                "ego_pose_token": token,
                "timestamp": time,
                "calibrated_sensor_token": _token(self._name, channel),
                "is_key_frame": True,
                "filename": self._write_file(frame, channel, index),
                "fileformat": "jpg" if camera else "pcd",
                "width": width,
                "height": height,
            }
            self._sample_data[channel].append(record)
            if camera and self._depth:
                depths = annotations.depths[channel]()
                write_depth_label(self._root / "depth", channel, sample, depths)
        self._add_boxes(annotations.boxes, frame, index)

    def records(self, rig: Rig) -> Records:
        log = {
            "token": _token(self._name, "log"),
            "logfile": self._name,
            "vehicle": "sim",
            "date_captured": "",
            "location": LOCATION,
        }
        scene = {
            "token": _token(self._name),
            "name": self._name,
            "description": "Simulated",
            "log_token": log["token"],
            "nbr_samples": len(self._samples),
            "first_sample_token": self._samples[0]["token"],
            "last_sample_token": self._samples[-1]["token"],
        }
        return {
            "log": [log],
            "scene": [scene],
            "sample": _linked(self._samples),
            "ego_pose": self._ego_poses,
            **self._sensor_records(rig),
            **self._box_records(),
        }

    def _write_file(self, frame: Frame, channel: str, index: int) -> str:
        stem = f"samples/{channel}/{self._name}__{index:04}"
        if channel != _LIDAR:
            write_picture(self._root / f"{stem}.jpg", read_image(frame.images[channel]))
            return f"{stem}.jpg"
        scan = self._root / f"{stem}.pcd.bin"
        scan.parent.mkdir(parents=True, exist_ok=True)
        scan.touch()
        return f"{stem}.pcd.bin"

    def _add_boxes(self, boxes: Boxes, frame: Frame, index: int) -> None:
        distances = np.linalg.norm(boxes.centres - frame.world_from_ego[:3, 3], axis=1)
        for box in np.flatnonzero(distances < _BOX_RANGE).tolist():
            annotation = {
                "token": _token(self._name, index, box),
                "sample_token": _token(self._name, index),
                "attribute_tokens": [],
                "instance_token": _token(self._name, "box", box),
                "visibility_token": _HIDDEN_TOKEN if boxes.hidden[box] else _VISIBLE_TOKEN,
                "size": boxes.sizes[box, (1, 0, 2)].tolist(),  # width, length, height
                "num_lidar_pts": -1,
                "num_radar_pts": -1,
                **_pose(self._map_from_world @ boxes.poses[box]),
            }
            self._tracks[box, str(boxes.categories[box])].append(annotation)

    def _sensor_records(self, rig: Rig) -> Records:
        rows: Records = defaultdict(list)
        for channel, camera in _sensors(rig).items():
            modality = "camera" if camera else "lidar"
            sensor = {"token": _token(channel), "channel": channel, "modality": modality}
            calibration = {
                "token": _token(self._name, channel),
                "sensor_token": sensor["token"],
                "camera_intrinsic": camera.intrinsics.tolist() if camera else [],
                **_pose(camera.ego_from_camera if camera else IDENTITY),
            }
            rows["sensor"].append(sensor)
            rows["calibrated_sensor"].append(calibration)
            rows["sample_data"] += _linked(self._sample_data[channel])
        return rows

    def _box_records(self) -> Records:
        rows: Records = defaultdict(list)
        for (box, name), track in self._tracks.items():
            category = {"token": _token(name), "name": name, "description": ""}
            instance = {
                "token": _token(self._name, "box", box),
                "category_token": category["token"],
                "nbr_annotations": len(track),
                "first_annotation_token": track[0]["token"],
                "last_annotation_token": track[-1]["token"],
            }
            rows["category"].append(category)
            rows["instance"].append(instance)
            rows["sample_annotation"] += _linked(track)
        return rows


def _sensors(rig: Rig) -> dict[str, Camera | None]:
    """The cameras, and a lidar without points: tools take a keyframe's pose from its record."""
    return {**rig, _LIDAR: None}


def map_records(name: str, outlines: list[Array], lines: list[tuple[Array, bool]]) -> Records:
    """Rows of the map expansion. Each line comes with whether it parts the two directions."""
    rows: Records = defaultdict(list)

    def add_nodes(points: Array) -> list[str]:
        centred = (points - points[0]).astype(np.float32)
        corners = cv2.approxPolyDP(centred, _OUTLINE_TOLERANCE, closed=False)[:, 0] + points[0]
        tokens = []
        for x, y in corners.round(3).tolist():
            tokens.append(f"{name}-{len(rows['node'])}")
            rows["node"].append({"token": tokens[-1], "x": x, "y": y})
        return tokens

    for index, outline in enumerate(outlines):
        token = _token(name, "polygon", index)
        nodes = add_nodes(outline)
        rows["polygon"].append({"token": token, "exterior_node_tokens": nodes, "holes": []})
        rows["drivable_area"].append({"token": _token(token), "polygon_tokens": [token]})
    for index, (line, is_centre) in enumerate(lines):
        token = _token(name, "line", index)
        rows["line"].append({"token": token, "node_tokens": add_nodes(line)})
        divider = {"token": _token(token), "line_token": token}
        if is_centre:
            rows["road_divider"].append({**divider, "road_segment_token": None})
        else:
            rows["lane_divider"].append({**divider, "lane_divider_segments": []})
    return rows


def write_tables(root: Path, scenes: Iterable[Records], splits: dict[str, list[str]]) -> None:
    """Merge the rows of `write_scene` and `map_records`, and write them."""
    by_token: dict[str, dict[str, Row]] = defaultdict(dict)
    for scene in scenes:
        for table, rows in scene.items():
            by_token[table].update((row["token"], row) for row in rows)

    for table in _TABLES:
        _write_json(root / VERSION / f"{table}.json", list(by_token[table].values()))
    levels = [
        {"token": token, "level": level, "description": ""}
        for token, level in VISIBILITY_LEVELS.items()
    ]
    _write_json(root / VERSION / "visibility.json", levels)
    _write_json(root / VERSION / "splits.json", splits)

    mask = {"token": _token("map"), "category": "semantic_prior", "filename": "maps/blank.png"}
    write_picture(root / mask["filename"], np.zeros((8, 8, 3), np.uint8))
    _write_json(root / VERSION / "map.json", [{**mask, "log_tokens": list(by_token["log"])}])

    expansion: Row = {table: list(by_token[table].values()) for table in _MAP_TABLES}
    extent = [max(node[axis] for node in expansion["node"]) for axis in "xy"]
    expansion |= {"version": "1.3", "canvas_edge": extent, "arcline_path_3": {}, "connectivity": {}}
    _write_json(root / "maps/expansion" / f"{LOCATION}.json", expansion)


def _write_json(path: Path, content: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(msgspec.json.encode(content))
