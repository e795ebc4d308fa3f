"""Finding a JPEG that has lost a part of its data, which the decoders fill in without an error."""

import io
import math
import re

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from bev.arrays import Array

_END = b"\xff\xd9"
_RESTART_INTERVAL = b"\xff\xdd\x00\x04"  # and then the number of blocks between restart markers
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_BLOCK_SIDE = 8
_FILL = [128, 128, 128]  # what libjpeg makes of blocks for which no data is left
_EXTRA_DATA = bytes(range(1, 255))


def lacks_data(content: bytes, header: JpegImageFile, decoded: Array) -> bool:
    """`header` is the file, just opened. Most sound files cost a look at four pixels."""
    assert header.fp
    scan_start = header.fp.tell()
    is_progressive = "progressive" in header.info
    if not is_progressive and _lacks_restarts(content, header, scan_start):
        return True
    # Wherever the loss is, the data runs out before the last block. EXIF may put that in any
    # corner, and in a progressive file it only loses detail.
    corners = (decoded[row, column].tolist() for row in (0, -1) for column in (0, -1))
    return (is_progressive or _FILL in corners) and _takes_more_data(content, scan_start)


def _lacks_restarts(content: bytes, header: JpegImageFile, scan_start: int) -> bool:
    """At a restart marker the decoder finds its place again, so the end looks whole."""
    thumbnails_end = max(content.rfind(_END, 0, scan_start), 0)
    at = content.rfind(_RESTART_INTERVAL, thumbnails_end, scan_start)
    if at < 0:
        return False
    at += len(_RESTART_INTERVAL)
    interval = int.from_bytes(content[at : at + 2], "big")
    if not interval:
        return False
    across = _BLOCK_SIDE * max(layer[1] for layer in header.layer)
    down = _BLOCK_SIDE * max(layer[2] for layer in header.layer)
    blocks = math.ceil(header.width / across) * math.ceil(header.height / down)
    return len(_RESTART.findall(content, scan_start)) < math.ceil(blocks / interval) - 1


def _takes_more_data(content: bytes, scan_start: int) -> bool:
    """Bytes added to a whole scan are skipped; added to a short one, they change the picture."""
    end = content.find(_END, scan_start)
    if end < 0:
        return False  # OpenCV has refused it, if it is cut off
    try:
        plain = _grey(content)
        extended = _grey(content[:end] + _EXTRA_DATA + content[end:])
    except OSError:
        return True
    return not np.array_equal(plain, extended)


def _grey(content: bytes) -> Array:
    """By Pillow, which keeps libjpeg's warnings off the terminal."""
    image = Image.open(io.BytesIO(content))
    image.draft("L", image.size)
    return np.asarray(image)
