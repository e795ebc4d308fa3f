"""ROS's standard messages to and from bytes."""

import struct
from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from bev.datasets.bags.messages import NANOSECONDS

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
ODOMETRY = "nav_msgs/msg/Odometry"
TF = "tf2_msgs/msg/TFMessage"
OLD_TF = "tf/msg/tfMessage"
STAMP_BYTES = 12  # a header's stamp follows ROS 1's sequence number, or CDR's byte order


@cache
def typestore(is_ros1: bool) -> Typestore:
    """These types are the same in every release, and older ROS 2 bags do not define them."""
    if not is_ros1:
        return get_typestore(Stores.ROS2_HUMBLE)
    store = get_typestore(Stores.ROS1_NOETIC)
    for name in (TF, OLD_TF):
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def deserialise(content: bytes | memoryview, message_type: str, is_ros1: bool) -> Any:
    """The message, whose arrays are views of `content`."""
    store = typestore(is_ros1)
    function = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
    return function(memoryview(content), message_type)


def stamp_in(head: bytes | memoryview, is_ros1: bool) -> int:
    """The header's stamp in nanoseconds, from the first STAMP_BYTES of a message."""
    is_little_endian = is_ros1 or head[1:2] == b"\x01"
    seconds, nanoseconds = struct.unpack_from("<4xII" if is_little_endian else ">4xII", head)
    return int(seconds * NANOSECONDS + nanoseconds)
