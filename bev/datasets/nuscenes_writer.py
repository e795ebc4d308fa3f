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
from bev.geometry.poses import IDENTITY, quaternion_wxyz
from bev.io.images import read_image
from bev.io.pictures import write_picture
from bev.structures.frame import Annotations, Frame

Records = dict[str, list[dict[str, Any]]]
VERSION = "v1.0-trainval"
LOCATION = "boston-seaport"  # the devkit opens maps under four names only
_LIDAR, _BOX_RANGE = "LIDAR_TOP", 75.0
_TABLES = "attribute calibrated_sensor category ego_pose instance log sample sample_annotation sample_data scene sensor"
_EMPTY_LAYERS = "road_segment road_block lane ped_crossing walkway stop_line carpark_area traffic_light lane_connector"


def _token(*parts: object) -> str:
    return hashlib.md5(repr(parts).encode(), usedforsecurity=False).hexdigest()


def _pose(pose: Array) -> dict[str, list[float]]:
    return {"translation": pose[:3, 3].tolist(), "rotation": quaternion_wxyz(pose)}


def _link(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    tokens = ["", *(row["token"] for row in rows), ""]
    return [
        {**row, "prev": tokens[index], "next": tokens[index + 2]} for index, row in enumerate(rows)
    ]


def write_scene(
    root: Path,
    name: str,
    frames: Iterable[tuple[Frame, Annotations]],
    interval: float,
    map_from_world: Array,
    depth: bool = False,
) -> Records:
    """Write a scene's images and return its rows. A box keeps its index from frame to frame."""
    rows: Records = defaultdict(list)
    records: Records = defaultdict(list)
    tracks: dict[tuple[int, str], list[dict[str, Any]]] = defaultdict(list)
    for index, (frame, truth) in enumerate(frames):
        time, sample = 1_600_000_000_000_000 + round(index * interval * 1e6), _token(name, index)
        rows["sample"].append({"token": sample, "timestamp": time, "scene_token": _token(name)})
        ego_pose = _pose(map_from_world @ frame.world_from_ego)
        # The lidar has a record and no points: tools take a keyframe's pose from it.
        for channel, camera in {**frame.rig, _LIDAR: None}.items():
            token, (width, height) = _token(name, index, channel), camera.size if camera else (0, 0)
            file = f"samples/{channel}/{name}__{index:04}.{'jpg' if camera else 'pcd.bin'}"
            if camera:
                write_picture(root / file, read_image(frame.images[channel]))
                if depth:
                    write_depth_label(root / "depth", channel, sample, truth.depths[channel]())
            else:
                (root / file).parent.mkdir(parents=True, exist_ok=True)
                (root / file).touch()
            rows["ego_pose"].append({"token": token, "timestamp": time, **ego_pose})
            records[channel].append(
                {"token": token, "sample_token": sample, "ego_pose_token": token, "timestamp": time}
                | {
                    "calibrated_sensor_token": _token(name, channel),
                    "is_key_frame": True,
                    "filename": file,
                }
                | {"fileformat": "jpg" if camera else "pcd", "width": width, "height": height}
            )
        assert truth.boxes is not None
        boxes = truth.boxes
        for box in np.flatnonzero(
            np.linalg.norm(boxes.centres - frame.world_from_ego[:3, 3], axis=1) < _BOX_RANGE
        ):
            tracks[int(box), str(boxes.categories[box])].append(
                {
                    "token": _token(name, index, int(box)),
                    "sample_token": sample,
                    "attribute_tokens": [],
                }
                | {
                    "instance_token": _token(name, "box", int(box)),
                    "visibility_token": "1" if boxes.hidden[box] else "4",
                }
                | {
                    "size": boxes.sizes[box, (1, 0, 2)].tolist(),
                    "num_lidar_pts": -1,
                    "num_radar_pts": -1,
                }
                | _pose(map_from_world @ boxes.poses[box])
            )
    for channel, camera in {**frame.rig, _LIDAR: None}.items():
        rows["sensor"].append(
            {
                "token": _token(channel),
                "channel": channel,
                "modality": "camera" if camera else "lidar",
            }
        )
        rows["calibrated_sensor"].append(
            {"token": _token(name, channel), "sensor_token": _token(channel)}
            | {"camera_intrinsic": camera.intrinsics.tolist() if camera else []}
            | _pose(camera.ego_from_camera if camera else IDENTITY)
        )
        rows["sample_data"] += _link(records[channel])
    for (box, category), track in tracks.items():
        rows["category"].append({"token": _token(category), "name": category, "description": ""})
        rows["instance"].append(
            {
                "token": _token(name, "box", box),
                "category_token": _token(category),
                "nbr_annotations": len(track),
            }
            | {
                "first_annotation_token": track[0]["token"],
                "last_annotation_token": track[-1]["token"],
            }
        )
        rows["sample_annotation"] += _link(track)
    rows["sample"] = samples = _link(rows["sample"])
    log = {
        "token": _token(name, "log"),
        "logfile": name,
        "vehicle": "sim",
        "date_captured": "",
        "location": LOCATION,
    }
    rows["log"].append(log)
    rows["scene"].append(
        {"token": _token(name), "name": name, "description": "Simulated", "log_token": log["token"]}
        | {
            "nbr_samples": len(samples),
            "first_sample_token": samples[0]["token"],
            "last_sample_token": samples[-1]["token"],
        }
    )
    return rows


def map_records(name: str, outlines: list[Array], lines: list[tuple[Array, bool]]) -> Records:
    """Rows of the map expansion for drivable outlines and for lines, each with whether it parts directions."""
    rows: Records = defaultdict(list)

    def nodes(points: Array) -> list[str]:
        centred = (points - points[0]).astype(np.float32)
        corners = cv2.approxPolyDP(centred, 0.005, False)[:, 0] + points[0]
        first = len(rows["node"])
        rows["node"] += [
            {"token": f"{name}-{first + i}", "x": x, "y": y}
            for i, (x, y) in enumerate(corners.round(3).tolist())
        ]
        return [node["token"] for node in rows["node"][first:]]

    for index, outline in enumerate(outlines):
        token = _token(name, "polygon", index)
        rows["polygon"].append(
            {"token": token, "exterior_node_tokens": nodes(outline), "holes": []}
        )
        rows["drivable_area"].append({"token": _token(token), "polygon_tokens": [token]})
    for index, (line, is_centre) in enumerate(lines):
        token = _token(name, "line", index)
        rows["line"].append({"token": token, "node_tokens": nodes(line)})
        own_fields: dict[str, Any] = (
            {"road_segment_token": None} if is_centre else {"lane_divider_segments": []}
        )
        rows["road_divider" if is_centre else "lane_divider"].append(
            {"token": _token(token), "line_token": token, **own_fields}
        )
    return rows


def write_tables(root: Path, scenes: Iterable[Records], splits: dict[str, list[str]]) -> None:
    """Merge the rows of `write_scene` and `map_records`, and write them."""
    by_token: dict[str, dict[str, Any]] = defaultdict(dict)
    for scene in scenes:
        for table, rows in scene.items():
            by_token[table].update((row["token"], row) for row in rows)
    levels = {"1": "v0-40", "2": "v40-60", "3": "v60-80", "4": "v80-100"}
    mask = {"token": _token("map"), "category": "semantic_prior", "filename": "maps/blank.png"}
    tables: dict[str, Any] = {name: list(by_token[name].values()) for name in _TABLES.split()}
    tables["visibility"] = [
        {"token": token, "level": level, "description": ""} for token, level in levels.items()
    ]
    tables["map"], tables["splits"] = [{**mask, "log_tokens": list(by_token["log"])}], splits
    layers = f"node line polygon drivable_area road_divider lane_divider {_EMPTY_LAYERS}".split()
    expansion: dict[str, Any] = {name: list(by_token[name].values()) for name in layers}
    extent = [max(node[axis] for node in expansion["node"]) for axis in "xy"]
    expansion |= {"version": "1.3", "canvas_edge": extent, "arcline_path_3": {}, "connectivity": {}}
    write_picture(root / mask["filename"], np.zeros((8, 8, 3), np.uint8))
    files = {f"{VERSION}/{name}": rows for name, rows in tables.items()} | {
        f"maps/expansion/{LOCATION}": expansion
    }
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / f"{name}.json").write_bytes(msgspec.json.encode(content))
