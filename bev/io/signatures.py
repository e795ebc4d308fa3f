"""A comment inside a picture, a video or a YAML file that says which kind of bev result it is."""

import struct
import zlib
from pathlib import Path

_SEARCHED_BYTES = 256  # at each end of a file
_PNG_HEADER_BYTES = 33  # the file's magic number and its IHDR chunk, which must come first
_JPEG_COMMENT = b"\xff\xfe"
_EBML_VOID = 0xEC
_EBML_ONE_BYTE_SIZE = 0x80
_MPEG_PADDING = b"\x00\x00\x01\xbe"
_TS_NULL_PACKET = b"\x47\x1f\xff\x10"
_TS_PACKET_BYTES = 188
# Their headers say where the picture ends, so readers never reach what follows it.
_SIZED_FORMATS = (".bmp", ".gif", ".ppm", ".tif", ".tiff", ".webp")


def sign(path: Path, kind: str) -> None:
    """Add the comment where the format's readers skip it. A format with no such place gets none."""
    text = _signature(kind)
    suffix = path.suffix.lower()
    if suffix in (".jpg", ".jpeg"):
        _sign_jpeg(path, text)
    elif suffix == ".png":
        _sign_png(path, text)
    elif suffix in (".yaml", ".yml"):
        _append(path, b"# " + text + b"\n")
    elif suffix in (".mp4", ".mov", ".m4v"):
        _append(path, struct.pack(">I", len(text) + 8) + b"free" + text)
    elif suffix == ".avi":
        _append(path, b"JUNK" + struct.pack("<I", len(text)) + text + bytes(len(text) % 2))
    elif suffix in (".mkv", ".webm"):
        _append(path, bytes([_EBML_VOID, _EBML_ONE_BYTE_SIZE | len(text)]) + text)
    elif suffix in (".mpg", ".mpeg"):
        _append(path, _MPEG_PADDING + struct.pack(">H", len(text)) + text)
    elif suffix == ".ts":
        _append(path, (_TS_NULL_PACKET + text).ljust(_TS_PACKET_BYTES, b"\xff"))
    elif suffix in _SIZED_FORMATS:
        _append(path, text)


def is_signed(path: Path, kind: str) -> bool:
    return _signature(kind) in head(path, _SEARCHED_BYTES) + tail(path, _SEARCHED_BYTES)


def head(path: Path, count: int) -> bytes:
    """The first bytes of a file; none if there is no such file."""
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(count)


def tail(path: Path, count: int) -> bytes:
    """The last bytes of a file; none if there is no such file."""
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - count, 0))
        return stream.read()


def _signature(kind: str) -> bytes:
    return f"Written by bev ({kind})".encode()


def _sign_jpeg(path: Path, text: bytes) -> None:
    """After the first segment, which must stay first. A segment's length counts its own 2 bytes."""
    markers = 4  # bytes: those of the image's start, and of the first segment
    first_length = int.from_bytes(head(path, markers + 2)[markers:], "big")
    _insert(path, markers + first_length, _JPEG_COMMENT + struct.pack(">H", len(text) + 2) + text)


def _sign_png(path: Path, text: bytes) -> None:
    content = b"Software\0" + text
    chunk = b"tEXt" + content
    length = struct.pack(">I", len(content))
    checksum = struct.pack(">I", zlib.crc32(chunk))
    _insert(path, _PNG_HEADER_BYTES, length + chunk + checksum)


def _insert(path: Path, offset: int, piece: bytes) -> None:
    content = path.read_bytes()
    path.write_bytes(content[:offset] + piece + content[offset:])


def _append(path: Path, piece: bytes) -> None:
    with path.open("ab") as stream:
        stream.write(piece)
