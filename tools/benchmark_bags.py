"""Time reading every image of a bag as RGB, beside rosbags and OpenCV alone. Opening counts."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader

from bev.datasets.bags import serialisation as types
from bev.datasets.bags.messages import NANOSECONDS
from bev.datasets.bags.writer import BagWriter
from bev.datasets.opening import open_dataset
from bev.datasets.simulated import observe
from bev.geometry.poses import planar_pose
from bev.geometry.stock_rigs import ring_rig
from bev.io.images import read_image
from bev.io.pictures import encode_picture
from bev.sim.world import World
from tools.timing import in_fresh_process, side_by_side

SIZE = (640, 480)
RATE = 10  # frames a second
CASES = [
    *((storage, kind) for storage in ("ROS 1", "MCAP", "sqlite3") for kind in ("JPEG", "bgr8")),
    ("ROS 1, lz4", "bgr8"),
    ("MCAP, zstd", "bgr8"),
]


def open_writer(folder: Path, storage: str) -> rosbag1.Writer | rosbag2.Writer:
    if storage.startswith("ROS 1"):
        first = rosbag1.Writer(folder / "drive.bag")
        if "lz4" in storage:
            first.set_compression(first.CompressionFormat.LZ4)
        return first
    plugin = rosbag2.StoragePlugin[storage.partition(",")[0].upper()]
    second = rosbag2.Writer(folder / "drive", version=8, storage_plugin=plugin)
    if "zstd" in storage:
        second.set_compression(rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD)
    return second


def write(folder: Path, storage: str, kind: str, frames: int) -> Path:
    """One camera, with its camera_info and odometry in every frame."""
    rig = ring_rig()
    name = next(iter(rig))
    camera = rig[name].resized(SIZE)
    rgb = cv2.resize(read_image(observe(World(0), rig.subset([name]))[0].images[name]), SIZE)
    jpeg = np.frombuffer(encode_picture(rgb, ".jpg"), np.uint8)
    width, height = SIZE
    with open_writer(folder, storage) as writer:
        bag = BagWriter(writer)
        link = bag.link(0, "base_link", "optical", camera.ego_from_camera)
        bag.write("/tf_static", 1, bag.make(types.TF, [link]))
        for number in range(1, frames + 1):
            stamp = number * NANOSECONDS // RATE
            header = bag.header(stamp, "optical")
            bag.write("/odom", stamp, bag.odometry(stamp, planar_pose(number, 0, 0.0)))
            bag.write("/front/camera_info", stamp, bag.camera_info(header, camera))
            if kind == "JPEG":
                image = bag.make(types.COMPRESSED_IMAGE, header, "jpeg", jpeg)
            else:
                pixels = rgb[..., ::-1].flatten()
                image = bag.make(types.IMAGE, header, height, width, kind, 0, 3 * width, pixels)
            bag.write("/front/image_raw", stamp, image)
    return next(folder.iterdir())


def read_with_library(path: Path) -> None:
    with AnyReader([path]) as reader:
        for connection, _, content in reader.messages():
            message = vars(reader.deserialize(content, connection.msgtype))
            if connection.msgtype == types.COMPRESSED_IMAGE:
                cv2.cvtColor(cv2.imdecode(message["data"], cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
            elif connection.msgtype == types.IMAGE:
                bgr = message["data"].reshape(message["height"], message["width"], 3)
                cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def read_with_bev(path: Path) -> None:
    dataset = open_dataset(path)
    for index in range(len(dataset)):
        for source in dataset.frame(index).images.values():
            read_image(source)


def cpu_milliseconds(work: Callable[[], None]) -> float:
    """The least of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print("| Storage | Images | Frames | rosbags, ms | bev, ms | Ratio | bev's peak, MB |")
    print("|---|---|---|---|---|---|---|")
    for storage, kind in CASES:
        for frames in arguments.frames:
            with tempfile.TemporaryDirectory() as folder:
                path = write(Path(folder), storage, kind, frames)
                readers = partial(read_with_library, path), partial(read_with_bev, path)
                if arguments.cpu_time:
                    theirs, ours = map(cpu_milliseconds, readers)
                else:
                    theirs, ours = side_by_side(*readers)
                _, megabytes = in_fresh_process(
                    f"from tools.benchmark_bags import read_with_bev\nread_with_bev({str(path)!r})"
                )
            print(
                f"| {storage} | {kind} | {frames} | {theirs:.0f} | {ours:.0f} "
                f"| {ours / theirs:.2f} | {megabytes:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
