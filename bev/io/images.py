"""Reading images."""

import io
import math
import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from bev.arrays import MAX_IMAGE_SIDE, Array, Size, size_of
from bev.errors import InputError, concerning
from bev.io.image_headers import stated_white, tiff_size, why_unread
from bev.io.jpeg_damage import lacks_data
from bev.io.signatures import tail

ImageSource = str | os.PathLike[str] | Array | Callable[[], Array]  # a file, or RGB pixels
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".avif"),
}
MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 1 << 30

_DAMAGED = "the image is truncated, damaged or not an image; copy it again"
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, EOFError)
# Pillow decodes the rest. OpenCV lacks some of them, and ignores the rotation of others.
_OPENCV_FORMATS = ("PNG", "BMP", "PPM", "TIFF", "JPEG2000")
_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of a JPEG, and of a PNG
_ENDING_BYTES = 8
_WHITE_16 = 65535
_FOURTEEN_BITS = 1 << 14  # a 16-bit file that stays under this may hold a sensor's 10 to 14 bits
_WIDENED_8_BITS = 257  # every value is a multiple of this, if 8 bits were scaled to 16
_MOST_JPEG_SHRINK = 8
_JPEG_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def read_image(source: ImageSource, size: Size | None = None, shrink: int = 1) -> Array:
    """(height, width, 3) RGB uint8.

    Args:
        source: a file, pixels (an array or a PIL image), or a function that returns pixels.
        size: the (width, height) that the full image must have.
        shrink: a power of two; the result is this many times smaller.
    """
    if isinstance(source, (str, os.PathLike)):
        image, shrunk = _decode(Path(source), shrink)
    else:
        image = _checked(source() if callable(source) else source)
        shrunk = 1
    if size and size_of(image) != tuple(math.ceil(side / shrunk) for side in size):
        raise InputError(
            f"{_name(source)} is {size_text(read_image(source))}, but its calibration is for "
            f"{size[0]} x {size[1]}; give the size and the intrinsics of these images "
            "(`bev rig --resize` rescales a rig)"
        )
    while shrunk < shrink:  # OpenCV halves far faster than it shrinks by any other factor
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        shrunk *= 2
    return image


def read_pair(first: ImageSource, second: ImageSource) -> tuple[Array, Array]:
    """Two RGB images of one size."""
    first_image = read_image(first)
    second_image = read_image(second)
    if first_image.shape != second_image.shape:
        raise InputError(
            f"{_name(first)} is {size_text(first_image)}, but {_name(second, 'the other')} is "
            f"{size_text(second_image)}; a pair needs one size"
        )
    return first_image, second_image


def size_text(image: Array) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"


def check_image_file(path: Path) -> None:
    """Find a missing or cut-off image. A JPEG or a PNG that ends as it should is not decoded."""
    if not tail(path, _ENDING_BYTES).endswith(_ENDINGS):
        _decode(path, _MOST_JPEG_SHRINK)


def check_image_size(width: int, height: int, path: Path | None = None) -> None:
    """Refuse an image or a video frame that is over the limits."""
    if max(width, height) > MAX_IMAGE_SIDE or width * height > MAX_IMAGE_PIXELS:
        subject = f"{path}: " if path else ""
        raise InputError(
            f"{subject}over the limit of {MAX_IMAGE_SIDE} pixels a side, "
            f"or {MAX_IMAGE_PIXELS // 10**6} megapixels"
        )


def read_encoded(path: Path) -> bytes:
    """An image file's bytes, once its header shows that it is within the limits."""
    return _open(path)[0]


def decode(content: bytes, flags: int) -> Array:
    """`cv2.imdecode`, with an error in place of None."""
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(_DAMAGED)
    return image


def _open(path: Path) -> tuple[bytes, Image.Image | None]:
    """The file's bytes, and its header; None for a TIFF whose kind of pixel Pillow lacks."""
    if not path.is_file():
        raise InputError("the image is missing")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise InputError(f"over the limit of {MAX_IMAGE_BYTES >> 20} MB for an image")
    content = path.read_bytes()
    header: Image.Image | None = None
    size: Size | None
    try:
        header = Image.open(io.BytesIO(content))
        size = header.size
    except Image.DecompressionBombError:
        size = (MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS)
    except _PILLOW_ERRORS:
        size = tiff_size(content)
    if size is None:
        raise InputError(why_unread(content) or _DAMAGED)
    check_image_size(*size)
    return content, header


def _decode(path: Path, shrink: int) -> tuple[Array, int]:
    """The RGB image, and how much of `shrink` was done in decoding it."""
    with concerning(path):
        content, header = _open(path)
        # Only JPEG shrinks as it decodes, which skips most of the work.
        if isinstance(header, JpegImageFile):
            shrunk = min(shrink, _MOST_JPEG_SHRINK)
            bgr = decode(content, _JPEG_FLAGS[shrunk])
            if lacks_data(content, header, bgr):
                raise InputError("a part of this JPEG is missing: it is damaged; copy it again")
        elif header and header.format not in _OPENCV_FORMATS:
            return _from_pillow(header, upright=True), 1
        else:
            shrunk = 1
            is_plain = header is not None and header.mode not in ("F", "I")
            colour = cv2.IMREAD_COLOR if is_plain else cv2.IMREAD_ANYCOLOR
            stored = decode(content, colour | cv2.IMREAD_ANYDEPTH)
            bgr = _checked(to_8_bits(stored, stated_white(content, header)))
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), shrunk


def _from_pillow(image: Image.Image, upright: bool = False) -> Array:
    """A palette's indices, or CMYK, would pass for grey or RGBA in an array."""
    try:
        image = (ImageOps.exif_transpose(image) or image) if upright else image
        is_deep = image.mode.startswith(("I", "F"))
        pixels = np.array(image if is_deep else image.convert("RGBA"))
    except _PILLOW_ERRORS:
        raise InputError(_DAMAGED) from None
    return _checked(to_8_bits(pixels))


def to_8_bits(image: Array, white: int | None = None) -> Array:
    """`white` is the largest value, if the file states it."""
    if image.dtype == np.uint8:
        return image
    brightest = image.max()
    if image.dtype.kind != "u" or image.dtype.itemsize != 2:
        raise InputError(
            f"{image.dtype} values up to {brightest:g}, so white is unknown; "
            "scale it to 8 or 16 whole bits"
        )
    if white and brightest <= white < _WHITE_16:
        return (image * (255 / white)).round().astype(np.uint8)
    if brightest >= _FOURTEEN_BITS or not (image % _WIDENED_8_BITS).any():
        return (image >> 8).astype(np.uint8)
    bits = next(bits for bits in (8, 10, 12, 14) if brightest < 1 << bits)
    raise InputError(
        f"uint16 values up to {brightest}, so white is unknown: it may be an image of {bits} bits, "
        "or a dark one of 16; scale it to 8 bits"
    )


def _checked(pixels: Array | Image.Image) -> Array:
    if isinstance(pixels, Image.Image):
        return _from_pillow(pixels)
    image = np.asarray(pixels)
    channels = image.shape[2] if image.ndim == 3 else 1
    has_image_shape = image.ndim in (2, 3) and channels in (1, 3, 4) and image.size
    if image.dtype != np.uint8 or not has_image_shape:
        raise InputError(
            "an image must be uint8, height x width x 3 (RGB); "
            f"this one is {image.dtype} {image.shape}"
        )
    if channels == 1:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(image[..., :3])


def _name(source: ImageSource, otherwise: str = "the image") -> str:
    return str(source) if isinstance(source, (str, os.PathLike)) else otherwise
