"""Reading images."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.camera import Size

ImageSource = str | os.PathLike[str] | Array | Callable[[], Array]  # a file, or RGB pixels
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
_JPEG_START, _ENDINGS = b"\xff\xd8", (b"\xff\xd9", b"IEND\xaeB`\x82")
_SHRUNK = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def read_image(source: ImageSource, size: Size | None = None, shrink: int = 1) -> Array:
    """RGB uint8, `shrink` times smaller (a power of two). `size` is what the full image must measure."""
    if isinstance(source, (str, os.PathLike)):
        image, done = _decode(Path(source), shrink)
    else:
        image, done = _checked(source() if callable(source) else source), 1
    if size and image.shape[1::-1] != tuple(-(-side // done) for side in size):
        height, width = read_image(source).shape[:2]
        raise InputError(
            f"{_name(source)} is {width} x {height}, but its calibration is for {size[0]} x {size[1]}; "
            "give the size and the intrinsics of these images (`bev rig --resize` rescales a rig)"
        )
    while done < shrink:  # OpenCV halves far faster than it shrinks by any other factor
        image, done = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), done * 2
    return image


def check_image_file(path: Path) -> None:
    """Find a missing or cut-off image, without decoding a JPEG or a PNG that ends as it should."""
    if path.is_file():
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - 8, 0))
            if stream.read().endswith(_ENDINGS):
                return
    _decode(path, 8)


def _decode(path: Path, shrink: int) -> tuple[Array, int]:
    if not path.is_file():
        raise InputError(f"{path}: the image is missing")
    content = path.read_bytes()
    # Only JPEG shrinks as it decodes, which skips most of the work.
    done = min(shrink, 8) if content.startswith(_JPEG_START) else 1
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), _SHRUNK[done])
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path}: the image is truncated, damaged or not an image; copy it again")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB), done


def _checked(pixels: Array) -> Array:
    image = np.asarray(pixels)
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.dtype != np.uint8 or image.ndim not in (2, 3) or channels not in (1, 3, 4) or not image.size:
        raise InputError(f"an image must be uint8, height x width x 3 (RGB); this one is {image.dtype} {image.shape}")
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if channels == 1 else np.ascontiguousarray(image[..., :3])


def _name(source: ImageSource) -> str:
    return str(source) if isinstance(source, (str, os.PathLike)) else "the image"
