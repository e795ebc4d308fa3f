"""One pass over a bag, which keeps everything but the pixels."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bev.arrays import Array
from bev.datasets.bags import serialisation as types
from bev.datasets.bags import storage
from bev.datasets.bags.finding import storage_files
from bev.datasets.bags.messages import (
    encoding_of,
    frame_name,
    image_to_rgb,
    info_to_dict,
    is_depth,
    stamp_of,
)
from bev.datasets.bags.serialisation import deserialise, stamp_in
from bev.datasets.bags.settings import Settings, read_settings
from bev.datasets.bags.storage import Channel, Row, Span, Stored
from bev.datasets.bags.transforms import Link, Transforms
from bev.errors import concerning

_BYTES_TO_READ = {
    types.IMAGE: types.STAMP_BYTES,
    types.COMPRESSED_IMAGE: types.STAMP_BYTES,
    types.CAMERA_INFO: storage.WHOLE,
    types.ODOMETRY: storage.WHOLE,
    types.TF: storage.WHOLE,
    types.OLD_TF: storage.WHOLE,
}


@dataclass
class ImageTopic:
    """When each image of a topic was taken, and where it lies."""

    channel: Channel
    frame_id: str
    encoding: str
    is_depth: bool
    stamps: list[int] = field(default_factory=list)  # nanoseconds
    log_times: list[int] = field(default_factory=list)
    addresses: list[Span | Row] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.channel.topic


@dataclass
class InfoTopic:
    """The different calibrations that a topic gave."""

    name: str
    frame_id: str
    calibrations: list[dict[str, Any]] = field(default_factory=list)
    last_body: bytes = b""


@dataclass
class Contents:
    """What a bag holds, by topic."""

    path: Path
    settings: Settings
    images: dict[str, ImageTopic] = field(default_factory=dict)
    infos: dict[str, InfoTopic] = field(default_factory=dict)
    odometry: dict[str, Link] = field(default_factory=dict)
    transforms: Transforms = field(default_factory=Transforms)


def read_contents(bag: Path) -> Contents:
    """Only the first image of each topic is read whole."""
    contents = Contents(bag, read_settings(bag))
    with storage.refusing_damage():
        for file in storage_files(bag):
            for stored in storage.walk(file, _BYTES_TO_READ):
                _ADDERS[stored.channel.message_type](contents, stored)
    return contents


def read_rgb(bag: Path, bits: int | None, channel: Channel, address: Span | Row) -> Array:
    """(height, width, 3) uint8. Any thread or process may call this at any time."""
    with concerning(f"{bag}: {channel.topic}"), storage.refusing_damage():
        return image_to_rgb(_message(channel, storage.read(channel, address)), bits)


def _message(channel: Channel, content: bytes | memoryview) -> Any:
    return deserialise(content, channel.message_type, channel.is_ros1)


def _add_image(contents: Contents, stored: Stored) -> None:
    channel = stored.channel
    if channel.topic not in contents.images:
        image = _message(channel, storage.read(channel, stored.address))
        contents.images[channel.topic] = ImageTopic(
            channel,
            frame_name(image.header.frame_id),
            encoding_of(image),
            is_depth(channel.topic, image),
        )
    topic = contents.images[channel.topic]
    topic.stamps.append(stamp_in(stored.head, channel.is_ros1))
    topic.log_times.append(stored.log_time)
    topic.addresses.append(stored.address)


def _add_info(contents: Contents, stored: Stored) -> None:
    name = stored.channel.topic
    body = bytes(stored.head[types.STAMP_BYTES :])
    if name in contents.infos and contents.infos[name].last_body == body:
        return
    info = _message(stored.channel, stored.head)
    topic = contents.infos.setdefault(name, InfoTopic(name, frame_name(info.header.frame_id)))
    topic.last_body = body
    calibration = info_to_dict(info)
    is_calibrated = calibration["k"][0] > 0 or calibration["p"][0] > 0
    # Two are enough to show that it changes.
    if is_calibrated and calibration not in topic.calibrations and len(topic.calibrations) < 2:
        topic.calibrations.append(calibration)


def _add_odometry(contents: Contents, stored: Stored) -> None:
    odometry = _message(stored.channel, stored.head)
    topic = stored.channel.topic
    if topic not in contents.odometry:
        parent = frame_name(odometry.header.frame_id)
        contents.odometry[topic] = Link(parent, frame_name(odometry.child_frame_id))
    is_recorded = contents.settings.stamps == "recorded" or not stamp_of(odometry)
    stamp = stored.log_time if is_recorded else stamp_of(odometry)
    contents.odometry[topic].add(stamp, odometry.pose.pose)


def _add_transforms(contents: Contents, stored: Stored) -> None:
    name = stored.channel.topic.split("/")[-1]
    if name in ("tf", "tf_static"):
        time = stored.log_time if contents.settings.stamps == "recorded" else None
        contents.transforms.add(_message(stored.channel, stored.head), name == "tf_static", time)


_ADDERS = {
    types.IMAGE: _add_image,
    types.COMPRESSED_IMAGE: _add_image,
    types.CAMERA_INFO: _add_info,
    types.ODOMETRY: _add_odometry,
    types.TF: _add_transforms,
    types.OLD_TF: _add_transforms,
}
