"""The fields that the calibration files of several tools have in common."""

import configparser
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning

Document = Mapping[str, Any]

FORMATS = "OpenCV, ROS, Kalibr, EuRoC, VINS, ZED, KITTI, Middlebury, DDAD or WoodScape"
_MALFORMED = (
    ValueError,
    TypeError,
    IndexError,
    AttributeError,
    ElementTree.ParseError,
    configparser.Error,
)
_LENS_NAMES = {
    "plumbbob": "radtan",
    "rationalpolynomial": "radtan",
    "radtan": "radtan",
    "radialtangential": "radtan",
    "equidistant": "fisheye",
    "equi": "fisheye",
    "fisheye": "fisheye",
    "kannalabrandt": "fisheye",
    "kannalabrandt4": "fisheye",
    "none": "pinhole",
}
_SIDE_KEYS = [("imagewidth", "imageheight"), ("width", "height"), ("imgwidth", "imgheight")]
_SIZE_KEYS = ["resolution", "imagesize", "imgsize"]


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """Turn a missing or malformed field into an input error that names `subject`."""
    with concerning(subject):
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"the field {error} is missing") from None
        except _MALFORMED as error:
            raise InputError(f"a field is malformed ({' '.join(str(error).split())})") from None


def plain(name: object) -> str:
    """A name without its case and separators: ImageSize and image_size are one."""
    return re.sub(r"[-_ ]", "", str(name).lower())


def numbers(document: Document, key: str, *shape: int) -> Array:
    """A matrix written as nested lists, as a `data` entry, or as text. Flat without a shape."""
    value = document[key]
    if isinstance(value, dict):
        value = value["data"]
    if isinstance(value, str):
        value = re.sub(r"[\[\];]", " ", value).split()
    try:
        return np.array([] if value is None else value, np.float64).reshape(shape or -1)
    except (ValueError, TypeError):
        expected = " x ".join(map(str, shape)) or "a list of"
        wanted = "a number" if shape == (1,) else f"{expected} numbers"
        raise InputError(f"`{key}` must be {wanted}") from None


def scalars(document: Document, *keys: str) -> Array:
    """The one number of each key."""
    return np.concatenate([numbers(document, key, 1) for key in keys])


def image_size(document: Document) -> Array | None:
    """Width and height, under any of their usual names."""
    keys = {plain(key): key for key in document}
    for width, height in _SIDE_KEYS:
        if width in keys and height in keys:
            return scalars(document, keys[width], keys[height])
    for key in _SIZE_KEYS:
        if key in keys:
            return numbers(document, keys[key], 2)
    return None


def unsupported(model: object) -> InputError:
    """The error for a camera model that no lens here follows."""
    return InputError(
        f"the model '{model}' is not supported; calibrate as pinhole with radtan or "
        "equidistant distortion, or as double sphere"
    )


def lens_name(distortion_model: object) -> str:
    """The rig file's name for another tool's distortion model."""
    if plain(distortion_model) not in _LENS_NAMES:
        raise unsupported(distortion_model)
    return _LENS_NAMES[plain(distortion_model)]


def opencv_lens(document: Document, distortion: Array) -> str:
    """The lens of OpenCV's distortion values; empty if neither a name nor their count tells."""
    fields = {plain(key): value for key, value in document.items()}
    camera_model = plain(fields.get("cameramodel"))
    if _LENS_NAMES.get(camera_model) == "fisheye":
        return "fisheye"
    if plain(fields.get("fisheyemodel")).strip() in ("1", "true"):
        return "fisheye"
    if named := fields.get("distortionmodel") or fields.get("distmodel"):
        return lens_name(named)
    if len(distortion) == 4:  # they fit both models
        return ""
    return "radtan"


def centre_of(projection: Array) -> Array:
    """(3,) the camera's centre c, from P = K [I | -c]."""
    return -np.linalg.solve(projection[:, :3], projection[:, 3])
