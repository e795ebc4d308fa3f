"""KITTI's boxes: the object benchmark's text files, and the raw drives' tracklets."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bev.arrays import Array
from bev.datasets.kitti_sensors import parse_numbers
from bev.errors import InputError, concerning
from bev.geometry.poses import BODY_FROM_OPTICAL, invert, planar_pose, transform
from bev.io.documents import read_text
from bev.structures.boxes import Boxes

_NUMBERS = 14  # after an object's type; a detector's file adds a score
# By the level of occlusion: none, partial, large. KITTI states no shares, so these are nominal.
_VISIBILITY = {0: 0.9, 1: 0.7, 2: 0.2}
_NO_CLASS = "misc"  # trailers, Segways and the rest: any class may or may not hold them


def read_objects(path: Path) -> tuple[Boxes, Array]:
    """The boxes in the rectified camera's frame, and the (n, 4) `DontCare` rectangles."""
    types = []
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        kind, *words = line.split()
        if len(words) == _NUMBERS + 1:
            words.pop()
        with concerning(f"{path}, line {number}"):
            rows.append(parse_numbers(words, _NUMBERS))
        types.append(kind.lower())
    table = np.reshape(rows, (-1, _NUMBERS))
    is_object = np.array(types, str) != "dontcare"
    objects = table[is_object]
    truncation = objects[:, 0].clip(0, 1)
    sizes = objects[:, [9, 8, 7]]  # the file has height, width and length
    # A box is upright in the camera's frame. Its rotation_y is clockwise from the right.
    feet = transform(BODY_FROM_OPTICAL, objects[:, 10:13])
    yaws = -objects[:, 13] - np.pi / 2
    visibility = _visibility(objects[:, 1]) * (1 - truncation)
    with concerning(path):
        boxes = _standing(feet, sizes, yaws, np.array(types, str)[is_object], visibility)
    return boxes.moved(invert(BODY_FROM_OPTICAL)), table[~is_object, 3:7]


def read_tracklets(path: Path) -> tuple[Boxes, Array]:
    """All of a drive's boxes, track by track, each in the lidar's frame; and their frame numbers.

    A box's id is its tracklet's place in the file.
    """
    try:
        tracklets = ElementTree.parse(path).getroot().find("tracklets")
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}); unpack it again") from None
    if tracklets is None:
        raise InputError(f"{path} has no <tracklets>; is it KITTI's tracklet_labels.xml?")
    types = []
    rows = []
    for identity, tracklet in enumerate(tracklets.findall("item")):
        with concerning(f"{path}, tracklet {identity}"):
            kind = _text(tracklet, "objectType").lower()
            first, *size = _numbers(tracklet, "first_frame", "l", "w", "h")
            for step, pose in enumerate(tracklet.findall("poses/item")):
                place = _numbers(pose, "tx", "ty", "tz", "rz", "occlusion")
                rows.append([identity, first + step, *size, *place])
                types.append(kind)
    table = np.reshape(rows, (-1, 10))
    ids, frames = table[:, :2].T.astype(int)
    visibility = _visibility(table[:, 9])
    with concerning(path):
        boxes = _standing(table[:, 5:8], table[:, 2:5], table[:, 8], np.array(types), visibility)
    boxes.ids = ids
    return boxes, frames


def _standing(feet: Array, sizes: Array, yaws: Array, types: Array, visibility: Array) -> Boxes:
    """KITTI places a box by the middle of its base."""
    x, y, z = feet.T
    poses = planar_pose(x, y, yaws, z + sizes[:, 2] / 2)
    boxes = Boxes(poses, sizes, types, visibility, ignored=[kind == _NO_CLASS for kind in types])
    boxes.check()
    return boxes


def _visibility(occlusions: Array) -> Array:
    return np.array([_VISIBILITY.get(level, np.nan) for level in occlusions.tolist()])


def _text(element: ElementTree.Element, tag: str) -> str:
    text = (element.findtext(tag) or "").strip()
    if not text:
        raise InputError(f"<{tag}> is missing")
    return text


def _numbers(element: ElementTree.Element, *tags: str) -> list[float]:
    return parse_numbers([_text(element, tag) for tag in tags], len(tags)).tolist()
