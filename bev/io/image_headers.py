"""What an image file's first bytes say, beyond what the decoders pass on."""

import io
import re
import struct

from PIL import Image, TiffImagePlugin

from bev.arrays import Size

_TIFF_STARTS = (b"II*\0", b"MM\0*")
_TIFF_HEADER_BYTES = 8
_TIFF_MAX_SAMPLE_VALUE = 281
_HEADER_BYTES = 1024
_PNM_COMMENT = re.compile(rb"#[^\r\n]*")
_PNM_HEADER = re.compile(rb"P[2356]\s+\d+\s+\d+\s+(?P<white>\d{1,5})\s")
_UNREAD_FORMATS = {
    rb".{4}ftyp(.{4}){0,8}?avi[fs]": "an AVIF image that is cut off, or Pillow is older than 11.3",
    rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)": "a HEIC image, which bev does not read",
    rb"\xff\x0a|.{4}JXL ": "a JPEG XL image, which bev does not read",
    rb"v/1\x01|#\?RADIANCE|#\?RGBE|P[Ff]\s": "an image of floats, so white is unknown",
}


def why_unread(content: bytes) -> str | None:
    """For a file that Pillow cannot open: its format, if that is the cause."""
    for start, cause in _UNREAD_FORMATS.items():
        if re.match(start, content, re.DOTALL):
            return f"this is {cause}; convert it to PNG or JPEG"
    return None


def tiff_size(content: bytes) -> Size | None:
    """(width, height) of a TIFF with any kind of pixel; None for another file."""
    if not content.startswith(_TIFF_STARTS):
        return None
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(content[:_TIFF_HEADER_BYTES])
        stream = io.BytesIO(content)
        stream.seek(tags.next or 0)
        tags.load(stream)
        return int(tags[TiffImagePlugin.IMAGEWIDTH]), int(tags[TiffImagePlugin.IMAGELENGTH])
    except (KeyError, TypeError, ValueError, struct.error):
        return None


def stated_white(content: bytes, header: Image.Image | None) -> int | None:
    """The value of white, which a PGM or PPM file states, and a TIFF may."""
    if isinstance(header, TiffImagePlugin.TiffImageFile):
        stated = header.tag_v2.get(_TIFF_MAX_SAMPLE_VALUE)
        return max(stated) if isinstance(stated, tuple) else stated
    found = _PNM_HEADER.match(_PNM_COMMENT.sub(b"", content[:_HEADER_BYTES]))
    return int(found["white"]) if found else None
