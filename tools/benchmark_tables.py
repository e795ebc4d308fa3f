"""Generate tables the size of all of nuScenes (2.4 GB), and open them beside the devkit.

The devkit needs 8 GB of memory for them.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.geometry.grid import Grid
from bev.geometry.poses import yaw_of
from bev.structures.classes import class_table
from tools.timing import in_fresh_process, print_row, side_by_side

SCENES = 850
KEYFRAMES = 34_149
INSTANCES = 64_386
RECORDS = 77  # a keyframe, with the sweeps
BOXES = 35  # a keyframe
MODALITIES = {f"CAM_{index}": "camera" for index in range(6)}
MODALITIES |= {"LIDAR_TOP": "lidar"}
MODALITIES |= {f"RADAR_{index}": "radar" for index in range(5)}

# Rows are templates for the % operator, which is far quicker than encoding each.
Row = dict[str, Any]
TOKEN = "%(n)032x"
FIRST_TOKEN = "0" * 32
LINKS = {"token": TOKEN, "prev": TOKEN, "next": TOKEN}
POSE = {
    "translation": [1010.1328353833223, 610.8111652918716, 0.0],
    "rotation": [
        0.5720320396729045,
        -0.0016977771610471,
        0.011798001930183783,
        -0.8201446642457809,
    ],
}
SCENE = {"token": TOKEN, "name": "scene-%(n)04d", "log_token": FIRST_TOKEN, "description": "Day"}
CALIBRATION = {
    "token": TOKEN,
    **POSE,
    "camera_intrinsic": [[1266.4, 0, 816.3], [0, 1266.4, 491.5], [0, 0, 1]],
    "sensor_token": "%(sensor)032x",
}
SAMPLE = {**LINKS, "timestamp": "%(time)s", "scene_token": "%(scene)032x"}
EGO_POSE = {"token": TOKEN, "timestamp": "%(time)s", **POSE}
SAMPLE_DATA = {
    **LINKS,
    "sample_token": "%(sample)032x",
    "ego_pose_token": TOKEN,
    "calibrated_sensor_token": "%(calibration)032x",
    "timestamp": "%(time)s",
    "fileformat": "jpg",
    "is_key_frame": "%(key)s",
    "height": 900,
    "width": 1600,
    "filename": "samples/CAM_FRONT/n015-2018-07-24-11-22-45+0800__CAM_FRONT__%(time)d.jpg",
}
ANNOTATION = {
    **LINKS,
    "sample_token": "%(sample)032x",
    "instance_token": "%(instance)032x",
    "visibility_token": "4",
    "attribute_tokens": [FIRST_TOKEN],
    **POSE,
    "size": [1.9, 4.6, 1.7],
    "num_lidar_pts": 9,
    "num_radar_pts": 0,
}


def numbered(count: int) -> Iterator[Row]:
    for n in range(count):
        yield {"n": n, "time": 1532402927647951 + 500_000 * n, "scene": n * SCENES // KEYFRAMES}


def sensor_records() -> Iterator[Row]:
    """A keyframe's first record of each sensor is its own, and the others are sweeps."""
    sensors = len(MODALITIES)
    for values in numbered(KEYFRAMES * RECORDS):
        sample, place = divmod(values["n"], RECORDS)
        scene = sample * SCENES // KEYFRAMES
        calibration = sensors * scene + place % sensors
        is_key_frame = "true" if place < sensors else "false"
        yield values | {"sample": sample, "calibration": calibration, "key": is_key_frame}


def generate(folder: Path) -> None:
    """Rows have the real ones' fields, token lengths and layout."""

    def write(table: str, row: Row, values: Iterable[Row]) -> None:
        template = json.dumps(row, indent=0)
        for bare in ("%(key)s", "%(time)s"):
            template = template.replace(f'"{bare}"', bare)
        with (folder / f"{table}.json").open("w") as stream:
            for index, each in enumerate(values):
                stream.write((",\n" if index else "[\n") + template % each)
            stream.write("\n]")

    for table in ("attribute", "visibility"):
        write(table, {"token": TOKEN, "name": "", "level": ""}, numbered(1))
    write("category", {"token": TOKEN, "name": "vehicle.car"}, numbered(1))
    write("log", {"token": TOKEN, "location": "boston-seaport"}, numbered(1))
    mask = {"token": TOKEN, "log_tokens": [FIRST_TOKEN], "filename": f"{folder.name}/log.json"}
    write("map", mask, numbered(1))
    write("scene", SCENE, numbered(SCENES))

    sensors = [
        {"n": n, "name": name, "kind": MODALITIES[name]} for n, name in enumerate(MODALITIES)
    ]
    write("sensor", {"token": TOKEN, "channel": "%(name)s", "modality": "%(kind)s"}, sensors)
    calibrations = ({"n": n, "sensor": n % len(sensors)} for n in range(len(sensors) * SCENES))
    write("calibrated_sensor", CALIBRATION, calibrations)
    write("sample", SAMPLE, numbered(KEYFRAMES))
    write("ego_pose", EGO_POSE, numbered(KEYFRAMES * RECORDS))
    write("sample_data", SAMPLE_DATA, sensor_records())

    write("instance", {"token": TOKEN, "category_token": FIRST_TOKEN}, numbered(INSTANCES))
    box_count = KEYFRAMES * BOXES
    boxes = ({"n": n, "sample": n // BOXES, "instance": n % INSTANCES} for n in range(box_count))
    write("sample_annotation", ANNOTATION, boxes)


def opening(root: Path) -> None:
    """The first open builds the index, and later ones map it."""

    def timed(imports: str, call: str) -> tuple[float, float]:
        lines = ["import time", imports, "start = time.perf_counter()", call]
        return in_fresh_process("; ".join([*lines, "answer = time.perf_counter() - start"]))

    their_call = f"NuScenes('v1.0-trainval', {str(root)!r}, False)"
    our_call = f"open_dataset({str(root)!r}).frame(30000)"
    theirs, their_peak = timed("from nuscenes import NuScenes", their_call)
    for name in ("First", "Later"):
        ours, peak = timed("from bev.datasets.opening import open_dataset", our_call)
        work = f"{name} open (peak {their_peak / 1000:.1f} GB and {peak / 1000:.2f} GB)"
        print_row(work, 1000 * theirs, 1000 * ours)


def map_labels(root: Path) -> None:
    """On the real city maps."""
    from nuscenes.map_expansion.map_api import NuScenesMap

    dataset = open_dataset(root)
    table = class_table(["drivable"])
    for index in (0, len(dataset) - 1):
        frame = dataset.frame(index)
        location = str(dataset._tables.locations[index])  # type: ignore[attr-defined]
        city = NuScenesMap(str(root), location)
        patch = (*frame.world_from_ego[:2, 3], 100, 100)
        heading = float(np.degrees(yaw_of(frame.world_from_ego)))
        theirs = partial(city.get_map_mask, patch, heading, ["drivable_area"], (200, 200))
        annotations = dataset.annotations(index)
        ours = partial(draw_labels, frame, annotations, table, Grid(), PROTOCOLS["exact"])
        print_row(f"A drivable label in {location}", *side_by_side(theirs, ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data/nuscenes"), help="with the map expansion"
    )
    options = parser.parse_args()
    print("| Work | The devkit | bev | Ratio |\n|---|---|---|---|")
    map_labels(options.data)
    with tempfile.TemporaryDirectory() as root:
        os.environ["XDG_CACHE_HOME"] = f"{root}/cache"
        folder = Path(root, "v1.0-trainval")
        folder.mkdir()
        generate(folder)
        opening(Path(root))


if __name__ == "__main__":
    main()
