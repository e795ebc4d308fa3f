"""Reading images."""

import io
import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from bev.arrays import MAX_IMAGE_SIDE, Array, Size
from bev.errors import InputError, concerning

ImageSource = str | os.PathLike[str] | Array | Callable[[], Array]  # a file, or RGB pixels
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
MAX_IMAGE_PIXELS, MAX_IMAGE_BYTES = 80_000_000, 1 << 30
_DAMAGED = "the image is truncated, damaged or not an image; copy it again"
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
        raise InputError(
            f"{_name(source)} is {size_text(read_image(source))}, but its calibration is for {size[0]} x {size[1]}; "
            "give the size and the intrinsics of these images (`bev rig --resize` rescales a rig)"
        )
    while done < shrink:  # OpenCV halves far faster than it shrinks by any other factor
        image, done = (
            cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
            done * 2,
        )
    return image


def read_pair(first: ImageSource, second: ImageSource) -> tuple[Array, Array]:
    ours, theirs = read_image(first), read_image(second)
    if ours.shape != theirs.shape:
        sizes = f"{_name(first)} is {size_text(ours)}, but {_name(second, 'the other')} is {size_text(theirs)}"
        raise InputError(f"{sizes}; a pair needs one size")
    return ours, theirs


def size_text(image: Array) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"


def check_image_file(path: Path) -> None:
    """Find a missing or cut-off image, without decoding a JPEG or a PNG that ends as it should."""
    if path.is_file():
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - 8, 0))
            if stream.read().endswith(_ENDINGS):
                return
    _decode(path, 8)


def read_encoded(path: Path) -> bytes:
    """An image file's bytes, once its header shows that it is within the limits."""
    if not path.is_file():
        raise InputError("the image is missing")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise InputError(f"over the limit of {MAX_IMAGE_BYTES >> 20} MB for an image")
    content = path.read_bytes()
    try:
        width, height = Image.open(io.BytesIO(content)).size
    except Image.DecompressionBombError:
        width = height = MAX_IMAGE_PIXELS
    except (OSError, ValueError, SyntaxError):
        raise InputError(_DAMAGED) from None
    if max(width, height) > MAX_IMAGE_SIDE or width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"over the limit of {MAX_IMAGE_SIDE} pixels a side, or {MAX_IMAGE_PIXELS // 10**6} megapixels"
        )
    return content


def decode(content: bytes, flags: int) -> Array:
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(_DAMAGED)
    return image


def _decode(path: Path, shrink: int) -> tuple[Array, int]:
    with concerning(path):
        content = read_encoded(path)
        if content.startswith(
            _JPEG_START
        ):  # only JPEG shrinks as it decodes, which skips most of the work
            return cv2.cvtColor(decode(content, _SHRUNK[min(shrink, 8)]), cv2.COLOR_BGR2RGB), min(
                shrink, 8
            )
        image = decode(content, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if image.dtype == np.uint16 and not 0 < image.max() < 4096:
            image = (image >> 8).astype(np.uint8)
        if image.dtype != np.uint8:
            raise InputError(
                f"{image.dtype} values up to {image.max():g}, so white is unknown; scale it to 8 or 16 whole bits"
            )
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB), 1


def _checked(pixels: Array) -> Array:
    image = np.asarray(pixels)
    channels = image.shape[2] if image.ndim == 3 else 1
    if (
        image.dtype != np.uint8
        or image.ndim not in (2, 3)
        or channels not in (1, 3, 4)
        or not image.size
    ):
        raise InputError(
            f"an image must be uint8, height x width x 3 (RGB); this one is {image.dtype} {image.shape}"
        )
    return (
        cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        if channels == 1
        else np.ascontiguousarray(image[..., :3])
    )


def _name(source: ImageSource, otherwise: str = "the image") -> str:
    return str(source) if isinstance(source, (str, os.PathLike)) else otherwise
