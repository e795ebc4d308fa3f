"""Reading a JSON list that is too large to hold as objects all at once."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from bev.io.documents import read_json

R = TypeVar("R")
_CHUNK = 8 << 20  # bytes
_BETWEEN_ROWS = re.compile(rb"\}\s*,\s*\{")


def read_rows(path: Path, row: type[R], keep: Callable[[R], bool] | None = None) -> list[R]:
    """Only the rows that `keep` accepts stay in memory."""
    decoder = msgspec.json.Decoder(list[row], strict=False)  # type: ignore[valid-type]
    try:
        kept: list[R] = []
        for piece in _pieces(path):
            kept.extend(filter(keep, decoder.decode(piece)))
        return kept
    except (msgspec.DecodeError, UnicodeDecodeError):
        # A cut fell inside a row, or the file is at fault. Read whole, it works or says where.
        return list(filter(keep, read_json(path, list[row])))  # type: ignore[valid-type]


def _pieces(path: Path) -> Iterator[bytes]:
    """Shorter lists that together hold the file's rows."""
    with path.open("rb") as stream:
        piece = stream.read(_CHUNK).removeprefix(codecs.BOM_UTF8)
        while following := stream.read(_CHUNK):
            if cut := _BETWEEN_ROWS.search(following):
                yield b"".join((piece, following[: cut.start() + 1], b"]"))
                piece = b"[" + following[cut.end() - 1 :]
            else:
                piece += following
        yield piece
