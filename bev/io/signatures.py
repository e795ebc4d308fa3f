"""A comment inside a picture, a video or a YAML file that says which kind of bev result it is."""

import struct
import zlib
from pathlib import Path

_SEARCHED_BYTES = 256  # at each end of a file
_PNG_HEADER_BYTES = 33  # the file's magic number and its IHDR chunk, which must come first


def sign(path: Path, kind: str) -> None:
    """Add the comment where readers of the format skip it. A format with no such place is left unsigned."""
    text = _signature(kind)
    suffix = path.suffix.lower()
    if suffix in (".jpg", ".jpeg"):
        first_segment_end = 4 + int.from_bytes(head(path, 6)[4:], "big")
        _insert(path, first_segment_end, b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text)
    elif suffix == ".png":
        chunk = b"tEXt" + b"Software\0" + text
        _insert(
            path,
            _PNG_HEADER_BYTES,
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)),
        )
    elif suffix in (".yaml", ".yml"):
        _append(path, b"# " + text + b"\n")
    elif suffix in (".mp4", ".mov", ".m4v"):
        _append(path, struct.pack(">I", len(text) + 8) + b"free" + text)
    elif suffix == ".avi":
        _append(path, b"JUNK" + struct.pack("<I", len(text)) + text + bytes(len(text) % 2))
    elif suffix == ".mkv":
        _append(path, bytes([0xEC, 0x80 | len(text)]) + text)  # an EBML Void element
    elif suffix in (
        ".bmp",
        ".gif",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ):  # their headers say where the picture ends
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


def _insert(path: Path, offset: int, piece: bytes) -> None:
    content = path.read_bytes()
    path.write_bytes(content[:offset] + piece + content[offset:])


def _append(path: Path, piece: bytes) -> None:
    with path.open("ab") as stream:
        stream.write(piece)
