"""Tiny datasets in the nuScenes layout, with the sweeps, radar and side tables of a full download."""

import json

import cv2
import numpy as np

CAMERAS = ("CAM_BACK", "CAM_FRONT")
MODALITIES = {
    "CAM_BACK": "camera",
    "CAM_FRONT": "camera",
    "LIDAR_TOP": "lidar",
    "RADAR_FRONT": "radar",
}
SUFFIXES = {"camera": "jpg", "lidar": "pcd.bin", "radar": "pcd"}
LEVEL = [1, 0, 0, 0]
POINTS = np.array([[10, 1, 0], [20, -2, 1], [5, 5, 2]], np.float32) + 0.25


def make_tables(
    scenes=("scene-0001", "scene-0003"),
    frames=3,
    categories=("vehicle.car",),
    location="boston-seaport",
):
    """Samples are SCENE.FRAME, and records SCENE.FRAME.CHANNEL. The ego goes along x, with the boxes beside it."""
    intrinsics = [[20, 0, 16], [0, 20, 8], [0, 0, 1]]
    tables = {
        "log": [{"token": "log", "location": location}],
        "map": [{"token": "map", "log_tokens": ["log"], "filename": "maps/blank.png"}],
        "attribute": [],
        "visibility": [{"token": "1", "level": "v0-40"}, {"token": "4", "level": "v80-100"}],
        "scene": [
            {"token": name, "name": name, "log_token": "log", "description": "Night, rain"}
            for name in scenes
        ],
        "category": [{"token": name, "name": name} for name in categories],
        "instance": [{"token": name, "category_token": name} for name in categories],
        "sensor": [
            {"token": name, "channel": name, "modality": kind} for name, kind in MODALITIES.items()
        ],
        "calibrated_sensor": [
            {"token": name, "sensor_token": name, "translation": [0, 0, 1.5]}
            | {"rotation": [0.5, -0.5, 0.5, -0.5] if kind == "camera" else LEVEL}
            | {"camera_intrinsic": intrinsics if kind == "camera" else []}
            for name, kind in MODALITIES.items()
        ],
        **{name: [] for name in ("sample", "sample_data", "ego_pose", "sample_annotation")},
    }
    for number, scene in enumerate(scenes):
        for frame in range(frames):
            sample = f"{scene}.{frame}"
            time = 1_533_000_000_000_000 + 60_000_000 * number + 500_000 * frame
            x = 100.0 * number + 4 * frame
            tables["sample"].append({"token": sample, "timestamp": time, "scene_token": scene})
            for channel in MODALITIES:
                add_record(tables, f"{sample}.{channel}", sample, channel, x, is_key_frame=True)
                add_record(
                    tables, f"{sample}.{channel}.sweep", sample, channel, x + 1, is_key_frame=False
                )
            tables["sample_annotation"] += [
                {
                    "token": f"{sample}.{name}",
                    "sample_token": sample,
                    "instance_token": name,
                    "visibility_token": "4",
                }
                | {"translation": [x + 6 * place - 40, 10, 1], "size": [2, 4, 2], "rotation": LEVEL}
                for place, name in enumerate(categories)
            ]
    return tables


def add_record(tables, token, sample, channel, x, is_key_frame):
    kind = MODALITIES[channel]
    width, height = (32, 16) if kind == "camera" else (0, 0)
    file = f"{'samples' if is_key_frame else 'sweeps'}/{channel}/{token}.{SUFFIXES[kind]}"
    tables["ego_pose"].append({"token": token, "translation": [x, 0, 0], "rotation": LEVEL})
    tables["sample_data"].append(
        {
            "token": token,
            "sample_token": sample,
            "ego_pose_token": token,
            "calibrated_sensor_token": channel,
        }
        | {"is_key_frame": is_key_frame, "filename": file, "width": width, "height": height}
    )


def row(tables, table, token):
    return next(each for each in tables[table] if each["token"] == token)


def scan(features=5):
    """POINTS, with an intensity, a ring and any further numbers."""
    return np.hstack(
        [POINTS, np.tile([100, 1, 0.3, 0.7][: features - 3], (len(POINTS), 1))]
    ).astype("<f4")


def write(folder, tables, place=None):
    """The tables, and the keyframes' images and scans. `place` gives the path of a file that the tables name."""
    folder.mkdir(parents=True)
    for name, rows in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(rows))
    image = cv2.imencode(".jpg", np.full((16, 32, 3), 90, np.uint8))[1].tobytes()
    for record in tables["sample_data"]:
        name = (record["filename"] or "").replace("\\", "/")
        if (
            record["is_key_frame"]
            and record.get("is_valid", True)
            and name.endswith((".jpg", ".bin"))
        ):
            path = place(name) if place else folder.parent / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image if name.endswith(".jpg") else scan().tobytes())
    return folder.parent


class Expansion:
    """A map file in the making."""

    def __init__(self, layers):
        self.tables = {name: [] for name in ("node", "line", "polygon", *layers)}
        self.tables |= {
            "version": "1.3",
            "canvas_edge": [2000, 2000],
            "arcline_path_3": {},
            "connectivity": {},
        }

    def nodes(self, points):
        first = len(self.tables["node"])
        self.tables["node"] += [
            {"token": f"n{first + index}", "x": float(x), "y": float(y)}
            for index, (x, y) in enumerate(points)
        ]
        return [node["token"] for node in self.tables["node"][first:]]

    def area(self, layer, outline, holes=(), token=""):
        token = f"p{len(self.tables['polygon'])}" if token == "" else token
        holes = [{"node_tokens": self.nodes(hole)} for hole in holes]
        self.tables["polygon"].append(
            {"token": token, "exterior_node_tokens": self.nodes(outline), "holes": holes}
        )
        if layer:
            self.record(
                layer,
                {"polygon_tokens": [token]}
                if layer == "drivable_area"
                else {"polygon_token": token},
            )

    def line(self, layer, points):
        token = f"l{len(self.tables['line'])}"
        self.tables["line"].append({"token": token, "node_tokens": self.nodes(points)})
        self.record(layer, {"line_token": token})

    def record(self, layer, fields):
        for_the_devkit = {
            "stop_line_type": "YIELD",
            "left_lane_divider_segments": [],
            "right_lane_divider_segments": [],
        }
        self.tables[layer].append(
            {"token": f"r{len(self.tables[layer])}", **for_the_devkit, **fields}
        )

    def write(self, folder, location="boston-seaport"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{location}.json").write_text(json.dumps(self.tables))
        return folder / f"{location}.json"
