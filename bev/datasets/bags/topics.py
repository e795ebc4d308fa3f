"""Which topics belong to which camera."""

import re
from collections import defaultdict

from bev.datasets.bags.contents import Contents, ImageTopic, InfoTopic
from bev.datasets.bags.messages import is_rectified
from bev.datasets.bags.settings import settings_files
from bev.errors import InputError, notice, unknown
from bev.geometry.rig import Rig

_ABOUT_THE_IMAGE = {"image", "img", "raw", "rect", "rectified", "color", "mono", "compressed"}
_UNNAMED = "camera"


def camera_name(topic: str) -> str:
    """`/front/cam/image_rect/compressed` and `/front/cam/camera_info` are both `front_cam`."""
    *namespace, last = topic.removesuffix("/compressed").strip("/").split("/")
    words = last.replace("camera_info", "").split("_")
    rest = [word for word in words if word and word.lower() not in _ABOUT_THE_IMAGE]
    return re.sub(r"[^\w-]", "_", "_".join(namespace + rest)) or _UNNAMED


def image_topics(contents: Contents) -> dict[str, ImageTopic]:
    """The topic of each camera, by its name."""
    pictures = {name: topic for name, topic in contents.images.items() if not topic.is_depth}
    if not pictures:
        others = f", but for depths on {', '.join(contents.images)}" if contents.images else ""
        raise InputError(f"it has no sensor_msgs/Image or CompressedImage messages{others}")
    chosen = {}
    for camera, name in contents.settings.cameras.items():
        if "/" + name.lstrip("/") not in pictures:
            raise InputError(f"`cameras`: {unknown('image topic', name, pictures)}")
        chosen[camera] = pictures["/" + name.lstrip("/")]
    by_camera = defaultdict(list)
    for name in sorted(pictures):
        by_camera[camera_name(name)].append(pictures[name])
    return chosen or {camera: _best(topics) for camera, topics in by_camera.items()}


def info_topic(contents: Contents, image: ImageTopic) -> InfoTopic | None:
    """The one in the image's namespace, or else one of its frame that no other image has."""
    infos = sorted(contents.infos.values(), key=lambda info: len(info.name))
    named = [info for info in infos if camera_name(info.name) == camera_name(image.name)]
    if named:
        return named[0]
    taken = {camera_name(name) for name in contents.images}
    free = [info for info in infos if camera_name(info.name) not in taken]
    framed = [info for info in free if info.frame_id == image.frame_id]
    return framed[0] if len(framed) == 1 else None


def topics_of_rig(contents: Contents, rig: Rig) -> dict[str, ImageTopic]:
    """The topic of each of the rig's cameras that the bag has, in the rig's order."""
    topics = image_topics(contents)
    found = {name: name for name in rig if name in topics}
    for name in rig:
        free = [each for each in topics if each not in found.values()]
        alike = [each for each in free if f"_{name}_".lower() in f"_{each}_".lower()]
        ending = [each for each in alike if each.lower().endswith(name.lower())]
        # `front` is not `front_left`, where the rig has both.
        longer = [other for other in rig if other != name and name in other]
        alike = [each for each in ending or alike if not any(other in each for other in longer)]
        if name in found or not alike:
            continue
        if len(alike) > 1:
            fault = f"the rig's camera '{name}' could be {' or '.join(alike)}"
            raise InputError(f"{fault}; {_ask_for_topics(contents, topics)}")
        found[name] = alike[0]
    if len(rig) == len(topics) == 1:
        found = dict(zip(rig, topics, strict=True))
    if not found:
        fault = f"no image topic is named for the rig's {', '.join(rig)}"
        raise InputError(f"{fault}; {_ask_for_topics(contents, topics)}")

    absent = [name for name in rig if name not in found]
    if absent:
        notice(f"{contents.path}: no images of {', '.join(absent)}; using the other cameras.")
    for name, topic in topics.items():
        if name not in found.values():
            notice(f"{contents.path}: skipping {topic.name}: the rig has no camera '{name}'.")
    return {name: topics[found[name]] for name in rig if name in found}


def _ask_for_topics(contents: Contents, topics: dict[str, ImageTopic]) -> str:
    example = next(iter(topics.values())).name
    return (
        f"name the rig's cameras as the bag's ({', '.join(topics)}), or write "
        f"`cameras: {{NAME: {example}}}` in {settings_files(contents.path)[0]}"
    )


def _best(topics: list[ImageTopic]) -> ImageTopic:
    """Of one camera's: as the lens gave it, at the full rate, in colour, and uncompressed."""
    most = max(len(topic.stamps) for topic in topics)

    def drawbacks(topic: ImageTopic) -> tuple[bool, ...]:
        is_throttled = 2 * len(topic.stamps) <= most
        is_grey = topic.encoding.startswith("mono")
        is_compressed = "Compressed" in topic.channel.message_type
        return is_rectified(topic.name), is_throttled, is_grey, is_compressed

    return min(topics, key=drawbacks)
