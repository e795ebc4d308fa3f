"""ROS messages as arrays and cameras.

A message is any object with ROS's field names: from rosbags, rclpy or rospy. No bag is read here.
"""

import re
from typing import Any

import cv2
import numpy as np

from bev.arrays import Array
from bev.calibration.ros import camera_from_info
from bev.errors import InputError
from bev.geometry.camera import Camera
from bev.io.images import decode, to_8_bits

NANOSECONDS = 10**9  # in a second

# OpenCV names a Bayer pattern by its second row, from the second pixel on.
_BAYER = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
# Without the number of bits: the channels, and the conversion to RGB.
_LAYOUTS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    **{name: (1, code) for name, code in _BAYER.items()},
}
# Each encoding's bytes in a value, its channels, and its conversion to RGB.
_ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    **{f"{name}8": (1, *layout) for name, layout in _LAYOUTS.items()},
    **{f"{name}16": (2, *layout) for name, layout in _LAYOUTS.items()},
    "8uc1": (1, *_LAYOUTS["mono"]),
    "8uc3": (1, *_LAYOUTS["bgr"]),
    "8uc4": (1, *_LAYOUTS["bgra"]),
    "yuv422": (1, 2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (1, 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (1, 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (1, 2, cv2.COLOR_YUV2RGB_YUY2),
}
_DECODED = {1: "mono", 3: "bgr", 4: "bgra"}  # what OpenCV's decoders give, by channels
_MEASUREMENTS = re.compile(r"(16[us]|32[sf]|64f)c1|compresseddepth")
_VIDEO_CODECS = re.compile(r"h\.?26[45]|hevc|av1|vp[89]")
_ROI_FIELDS = ("x_offset", "y_offset", "height", "width", "do_rectify")


def encoding_of(image: Any) -> str:
    """An Image's encoding, or a CompressedImage's format, in lower case."""
    return str(image.encoding if hasattr(image, "encoding") else image.format).strip().lower()


def is_depth(topic: str, image: Any) -> bool:
    """Whether the Image or CompressedImage holds depths or the like, even as colours."""
    names = topic.lower().split("/")
    if names[-1] == "compressed":
        names.pop()
    is_named = any(
        re.fullmatch(r"(image_)?(depth|disparity|confidence)(_image|_raw|_registered|_map)*", name)
        or name.startswith("aligned_depth")
        for name in names[-2:]
    )
    return is_named or bool(_MEASUREMENTS.search(encoding_of(image)))


def is_rectified(topic: str) -> bool:
    """Whether the topic's name says that its images are free of distortion, as `image_rect`."""
    return bool({"rect", "rectified"} & set(re.split("[/_]", topic.lower())))


def image_to_rgb(image: Any, bits: int | None = None) -> Array:
    """An Image or a CompressedImage -> a new (height, width, 3) uint8 array.

    `bits` says how many of a 16-bit image's the sensor fills. A dark image does not show that.
    """
    pixels, conversion = _raw(image) if hasattr(image, "encoding") else _compressed(image)
    if bits and pixels.dtype == np.uint16:
        pixels = np.minimum(pixels >> (bits - 8), 255).astype(np.uint8)
    try:
        pixels = to_8_bits(pixels)
    except InputError as error:
        raise InputError(f"{error}, or state its `bits` in the bag's settings (BAG.yaml)") from None
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)


def info_to_dict(info: Any) -> dict[str, Any]:
    """A CameraInfo as plain values, under ROS 2's field names."""
    fields: dict[str, Any] = {
        name: int(getattr(info, name)) for name in ("width", "height", "binning_x", "binning_y")
    }
    fields["distortion_model"] = info.distortion_model
    for name in "dkrp":
        values = getattr(info, name if hasattr(info, name) else name.upper())
        fields[name] = np.asarray(values, np.float64).tolist()
    fields["roi"] = {name: getattr(info.roi, name) for name in _ROI_FIELDS}
    return fields


def info_to_camera(info: Any, image_topic: str) -> Camera:
    """The camera of the topic's images, posed in the optical frame of its CameraInfo."""
    return camera_from_info(info_to_dict(info), is_rectified(image_topic))


def stamp_of(message: Any) -> int:
    """The header's stamp, in nanoseconds."""
    stamp = message.header.stamp
    return int(stamp.sec * NANOSECONDS + stamp.nanosec)


def frame_name(frame_id: str) -> str:
    """tf ignores a leading slash."""
    return frame_id.strip().lstrip("/")


def pose_values(pose: Any) -> tuple[float, ...]:
    """A Pose or a Transform -> x, y, z, qw, qx, qy, qz."""
    is_transform = hasattr(pose, "translation")
    position = pose.translation if is_transform else pose.position
    rotation = pose.rotation if is_transform else pose.orientation
    return position.x, position.y, position.z, rotation.w, rotation.x, rotation.y, rotation.z


def _raw(image: Any) -> tuple[Array, int | None]:
    """(height, width, channels) pixels, and their conversion to RGB."""
    encoding = encoding_of(image)
    if encoding not in _ENCODINGS:
        raise InputError(f"cannot read the encoding '{image.encoding}'; publish rgb8 or bgr8")
    value_bytes, channels, conversion = _ENCODINGS[encoding]
    data = np.frombuffer(image.data, np.uint8)
    row_bytes = image.width * channels * value_bytes
    # Some publishers leave the step at 0, or count it in pixels.
    step = row_bytes if len(data) == image.height * row_bytes else image.step
    has_half_a_pair = channels == 2 and image.width % 2
    if not 0 < row_bytes <= step or not 0 < image.height * step <= len(data) or has_half_a_pair:
        raise InputError(
            f"the image is damaged: {len(data)} bytes with a step of {image.step} "
            f"are not {image.width} x {image.height} pixels of {image.encoding}"
        )
    pixels: Array = data[: image.height * step].reshape(image.height, step)[:, :row_bytes]
    if value_bytes == 2:
        byte_order = ">u2" if image.is_bigendian else "<u2"
        pixels = np.ascontiguousarray(pixels).view(byte_order).astype(np.uint16)
    return pixels.reshape(image.height, image.width, channels), conversion


def _compressed(image: Any) -> tuple[Array, int | None]:
    """As `_raw`. image_transport writes the format as `rgb8; jpeg compressed bgr8`."""
    encoding = encoding_of(image)
    if _VIDEO_CODECS.search(encoding):
        raise InputError(f"'{image.format}' is video; record the images raw, or as JPEG or PNG")
    pixels = decode(image.data, cv2.IMREAD_UNCHANGED)
    layout = _DECODED[1 if pixels.ndim == 2 else pixels.shape[2]]
    if layout == "mono":
        layout = next(filter(encoding.startswith, _BAYER), layout)
    elif "compressed rgb" in encoding:
        layout = layout.replace("bgr", "rgb")
    return pixels, _LAYOUTS[layout][1]
