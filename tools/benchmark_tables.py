"""Generate tables the size of all of nuScenes (2.4 GB), and open them beside the devkit (in 8 GB of memory)."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterable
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

SCENES, KEYFRAMES, RECORDS, BOXES, INSTANCES = (
    850,
    34_149,
    77,
    35,
    64_386,
)  # records and boxes are per keyframe
CHANNELS = (
    [f"CAM_{index}" for index in range(6)]
    + ["LIDAR_TOP"]
    + [f"RADAR_{index}" for index in range(5)]
)
POSE = {
    "translation": [1010.1328353833223, 610.8111652918716, 0.0],
    "rotation": [
        0.5720320396729045,
        -0.0016977771610471,
        0.011798001930183783,
        -0.8201446642457809,
    ],
}


def generate(folder: Path) -> None:
    """Rows have the real ones' fields, token lengths and layout."""

    def write(table: str, row: dict[str, Any], values: Iterable[dict[str, Any]]) -> None:
        template = (
            json.dumps(row, indent=0)
            .replace('"%(key)s"', "%(key)s")
            .replace('"%(time)s"', "%(time)s")
        )
        with (folder / f"{table}.json").open("w") as stream:
            stream.writelines(
                (",\n" if index else "[\n") + template % each for index, each in enumerate(values)
            )
            stream.write("\n]")

    def numbered(count: int) -> Iterable[dict[str, int]]:
        return (
            {"n": n, "time": 1532402927647951 + 500_000 * n, "scene": n * SCENES // KEYFRAMES}
            for n in range(count)
        )

    own, first = "%(n)032x", "0" * 32
    links = {"token": own, "prev": own, "next": own}
    for table in ("attribute", "visibility"):
        write(table, {"token": own, "name": "", "level": ""}, numbered(1))
    write("category", {"token": own, "name": "vehicle.car"}, numbered(1))
    write("log", {"token": own, "location": "boston-seaport"}, numbered(1))
    write(
        "map",
        {"token": own, "log_tokens": [first], "filename": f"{folder.name}/log.json"},
        numbered(1),
    )
    write(
        "scene",
        {"token": own, "name": "scene-%(n)04d", "log_token": first, "description": "Day"},
        numbered(SCENES),
    )
    kinds = [
        {"n": n, "name": name, "kind": {"C": "camera", "L": "lidar", "R": "radar"}[name[0]]}
        for n, name in enumerate(CHANNELS)
    ]
    write("sensor", {"token": own, "channel": "%(name)s", "modality": "%(kind)s"}, kinds)
    lens = {
        "camera_intrinsic": [[1266.4, 0, 816.3], [0, 1266.4, 491.5], [0, 0, 1]],
        "sensor_token": "%(sensor)032x",
    }
    write(
        "calibrated_sensor",
        {"token": own, **POSE, **lens},
        ({"n": n, "sensor": n % 12} for n in range(12 * SCENES)),
    )
    write(
        "sample",
        {**links, "timestamp": "%(time)s", "scene_token": "%(scene)032x"},
        numbered(KEYFRAMES),
    )
    write(
        "ego_pose", {"token": own, "timestamp": "%(time)s", **POSE}, numbered(KEYFRAMES * RECORDS)
    )
    record: dict[str, Any] = {
        **links,
        "sample_token": "%(sample)032x",
        "ego_pose_token": own,
        "calibrated_sensor_token": "%(lens)032x",
    }
    record |= {
        "timestamp": "%(time)s",
        "fileformat": "jpg",
        "is_key_frame": "%(key)s",
        "height": 900,
        "width": 1600,
    }
    record["filename"] = "samples/CAM_FRONT/n015-2018-07-24-11-22-45+0800__CAM_FRONT__%(time)d.jpg"
    records = (
        each
        | {
            "sample": sample,
            "lens": 12 * (sample * SCENES // KEYFRAMES) + place % 12,
            "key": "true" if place < 12 else "false",
        }
        for each in numbered(KEYFRAMES * RECORDS)
        for sample, place in [divmod(each["n"], RECORDS)]
    )
    write("sample_data", record, records)
    write("instance", {"token": own, "category_token": first}, numbered(INSTANCES))
    box: dict[str, Any] = {
        **links,
        "sample_token": "%(sample)032x",
        "instance_token": "%(instance)032x",
        "visibility_token": "4",
    }
    box |= {
        "attribute_tokens": [first],
        **POSE,
        "size": [1.9, 4.6, 1.7],
        "num_lidar_pts": 9,
        "num_radar_pts": 0,
    }
    boxes = (
        {"n": n, "sample": n // BOXES, "instance": n % INSTANCES} for n in range(KEYFRAMES * BOXES)
    )
    write("sample_annotation", box, boxes)


def opening(root: Path) -> None:
    def timed(imports: str, call: str) -> tuple[float, float]:
        return in_fresh_process(
            f"import time; {imports}; start = time.perf_counter(); {call}; answer = time.perf_counter() - start"
        )

    theirs, their_peak = timed(
        "from nuscenes import NuScenes", f"NuScenes('v1.0-trainval', {str(root)!r}, False)"
    )
    for name in ("First", "Later"):
        ours, peak = timed(
            "from bev.datasets.opening import open_dataset",
            f"open_dataset({str(root)!r}).frame(30000)",
        )
        print_row(
            f"{name} open (peak {their_peak / 1000:.1f} GB and {peak / 1000:.2f} GB)",
            1000 * theirs,
            1000 * ours,
        )


def map_labels(root: Path) -> None:
    """On the real city maps."""
    from nuscenes.map_expansion.map_api import NuScenesMap

    dataset = open_dataset(root)
    for index in (0, len(dataset) - 1):
        frame, truth = dataset.frame(index), dataset.annotations(index)
        city = NuScenesMap(str(root), name := str(dataset._tables.locations[index]))  # type: ignore[attr-defined]
        patch, heading = (
            (*frame.world_from_ego[:2, 3], 100, 100),
            float(np.degrees(yaw_of(frame.world_from_ego))),
        )
        times = side_by_side(
            lambda: city.get_map_mask(patch, heading, ["drivable_area"], (200, 200)),  # noqa: B023
            partial(
                draw_labels, frame, truth, class_table(["drivable"]), Grid(), PROTOCOLS["exact"]
            ),
        )
        print_row(f"A drivable label in {name}", *times)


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
        (folder := Path(root, "v1.0-trainval")).mkdir()
        generate(folder)
        opening(Path(root))


if __name__ == "__main__":
    main()
