"""Writing frames as a bag, as a robot would record them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)

from bev.arrays import Array
from bev.datasets.bags import serialisation as types
from bev.datasets.bags.messages import NANOSECONDS
from bev.errors import InputError
from bev.geometry.camera import Camera
from bev.geometry.poses import quaternion_wxyz
from bev.io.images import read_image
from bev.io.pictures import encode_picture
from bev.structures.frame import Frame

_FIRST_STAMP = 1_600_000_000 * NANOSECONDS
_PLUMB_BOB = 5  # coefficients
_RATIONAL = 8
_NEVER = QosTime(0, 0)
# Played back with this, /tf_static also reaches the nodes that start later.
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _NEVER,
    _NEVER,
    QosLiveliness.AUTOMATIC,
    _NEVER,
    avoid_ros_namespace_conventions=False,
)


def write_bag(path: Path, frames: Iterable[Frame]) -> None:
    """A .bag, .mcap or .db3 of frames that share a rig and have times and poses.

    It has /tf_static, /odom, and for each camera /NAME/camera_info and /NAME/image_raw/compressed.
    """
    with bag_writer(path) as bag:
        for number, frame in enumerate(frames):
            assert frame.time is not None
            stamp = _FIRST_STAMP + round(frame.time * NANOSECONDS)
            if number == 0:
                links = [
                    bag.link(stamp, "base_link", f"{name}_optical", camera.ego_from_camera)
                    for name, camera in frame.rig.items()
                ]
                bag.write("/tf_static", stamp, bag.make(types.TF, transforms=links))
            bag.write("/odom", stamp, bag.odometry(stamp, frame.world_from_ego))
            for name, source in frame.images.items():
                if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
                    raise InputError(
                        f"'{name}' cannot name a topic; rename the camera with letters, digits "
                        "and underscores, and a letter first"
                    )
                header = bag.header(stamp, f"{name}_optical")
                bag.write(f"/{name}/camera_info", stamp, bag.camera_info(header, frame.rig[name]))
                jpeg = np.frombuffer(encode_picture(read_image(source), ".jpg"), np.uint8)
                image = bag.make(types.COMPRESSED_IMAGE, header=header, format="jpeg", data=jpeg)
                bag.write(f"/{name}/image_raw/compressed", stamp, image)


class BagWriter:
    """Makes standard messages, and writes them through one of rosbags' writers."""

    def __init__(self, writer: rosbag1.Writer | rosbag2.Writer) -> None:
        self._writer = writer
        self._is_ros1 = isinstance(writer, rosbag1.Writer)
        self._store = types.typestore(self._is_ros1)
        self._connections: dict[str, Any] = {}

    def write(self, topic: str, log_time: int, message: Any) -> None:
        """`log_time` is in nanoseconds."""
        message_type = message.__msgtype__
        if topic not in self._connections:
            latch: dict[str, Any] = {}
            if topic == "/tf_static":
                latch = {"latching": 1} if self._is_ros1 else {"offered_qos_profiles": [_LATCHED]}
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=self._store, **latch
            )
        serialise = self._store.serialize_ros1 if self._is_ros1 else self._store.serialize_cdr
        self._writer.write(self._connections[topic], log_time, serialise(message, message_type))

    def make(self, message_type: str, *values: Any, **fields: Any) -> Any:
        """A message of any standard type."""
        return self._store.types[message_type](*values, **fields)

    def header(self, stamp: int, frame_id: str) -> Any:
        """`stamp` is in nanoseconds."""
        time = self.make("builtin_interfaces/msg/Time", *divmod(stamp, NANOSECONDS))
        sequence = {"seq": 0} if self._is_ros1 else {}
        return self.make("std_msgs/msg/Header", stamp=time, frame_id=frame_id, **sequence)

    def link(self, stamp: int, parent: str, child: str, parent_from_child: Array) -> Any:
        """A TransformStamped."""
        translation = self._geometry("Vector3", *parent_from_child[:3, 3])
        transform = self._geometry("Transform", translation, self._quaternion(parent_from_child))
        return self._geometry("TransformStamped", self.header(stamp, parent), child, transform)

    def odometry(self, stamp: int, odom_from_child: Array, child: str = "base_link") -> Any:
        """An Odometry, without its twist."""
        position = self._geometry("Point", *odom_from_child[:3, 3])
        pose = self._geometry("Pose", position, self._quaternion(odom_from_child))
        zero = self._geometry("Vector3", 0.0, 0.0, 0.0)
        covariance = np.zeros(36)
        return self.make(
            types.ODOMETRY,
            self.header(stamp, "odom"),
            child,
            self._geometry("PoseWithCovariance", pose, covariance),
            self._geometry("TwistWithCovariance", self._geometry("Twist", zero, zero), covariance),
        )

    def camera_info(self, header: Any, camera: Camera) -> Any:
        """The CameraInfo of a single camera."""
        model, distortion = _distortion(camera)
        matrices = {
            "d": distortion,
            "k": camera.intrinsics.flatten(),
            "r": np.eye(3).flatten(),
            "p": (camera.intrinsics @ np.eye(3, 4)).flatten(),
        }
        return self.make(
            types.CAMERA_INFO,
            header=header,
            width=camera.size[0],
            height=camera.size[1],
            distortion_model=model,
            binning_x=0,
            binning_y=0,
            roi=self.make("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False),
            **{name.upper() if self._is_ros1 else name: each for name, each in matrices.items()},
        )

    def _geometry(self, name: str, *values: Any) -> Any:
        return self.make(f"geometry_msgs/msg/{name}", *values)

    def _quaternion(self, pose: Array) -> Any:
        w, x, y, z = quaternion_wxyz(pose)
        return self._geometry("Quaternion", x, y, z, w)


@contextmanager
def bag_writer(path: Path) -> Iterator[BagWriter]:
    """A lone file, in the format of its suffix."""
    suffix = path.suffix.lower()
    if suffix == ".bag":
        with rosbag1.Writer(path) as first:
            yield BagWriter(first)
        return
    plugin = rosbag2.StoragePlugin.MCAP if suffix == ".mcap" else rosbag2.StoragePlugin.SQLITE3
    with TemporaryDirectory(dir=path.parent) as scratch:
        folder = Path(scratch, "bag")
        with rosbag2.Writer(folder, version=8, storage_plugin=plugin) as second:
            yield BagWriter(second)
        next(folder.glob(f"*{suffix}")).replace(path)


def _distortion(camera: Camera) -> tuple[str, Array]:
    """camera_info's `distortion_model` and D."""
    values = np.trim_zeros(np.array(camera.lens.distortion, np.float64), "b")
    if camera.lens.name == "fisheye":
        return "equidistant", np.pad(values, (0, 4 - len(values)))
    if camera.lens.name not in ("pinhole", "radtan"):
        raise InputError(f"camera_info cannot hold a {camera.lens.name} lens; write a folder")
    if len(values) <= _PLUMB_BOB:
        return "plumb_bob", np.pad(values, (0, _PLUMB_BOB - len(values)))
    count = max(len(camera.lens.distortion), _RATIONAL)
    return "rational_polynomial", np.pad(values, (0, count - len(values)))
