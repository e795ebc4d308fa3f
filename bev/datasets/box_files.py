"""Box labels as JSON: one file a frame, in the ego frame."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from bev.errors import InputError, concerning, unknown
from bev.io.documents import read_json
from bev.structures.boxes import NO_ID, Boxes

_ID_BYTES = 7  # so that any id fits a signed 64-bit integer


class _Box(msgspec.Struct):
    category: str
    centre: tuple[float, float, float]
    size: tuple[float, float, float]  # length, width, height
    yaw: float
    id: int | str | None = None
    velocity: tuple[float, float] | None = None  # m/s over the ground, along the ego's x and y
    score: float | None = None
    ignore: bool | None = None


def read_boxes(path: Path) -> Boxes:
    """An `id` that several boxes of the file share identifies none of them."""
    _check_keys(path)
    rows = read_json(path, list[_Box])
    ids = [_number_of(row.id) for row in rows]
    uses = Counter(ids)
    with concerning(path):
        return Boxes.of(
            centres=[row.centre for row in rows],
            sizes=[row.size for row in rows],
            yaws=[row.yaw for row in rows],
            categories=[row.category for row in rows],
            ids=[number if uses[number] == 1 else NO_ID for number in ids],
            velocities=[row.velocity or (np.nan, np.nan) for row in rows],
            scores=[np.nan if row.score is None else row.score for row in rows],
            ignored=[bool(row.ignore) for row in rows],
        )


def _check_keys(path: Path) -> None:
    """msgspec would keep the last of a doubled key, and suggests no mend for an unknown one."""
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except (OSError, ValueError, RecursionError):
        return  # `read_json` says what is wrong
    for number, box in enumerate(document if isinstance(document, list) else [], 1):
        keys = Counter(key for key, _ in box) if isinstance(box, tuple) else Counter()
        with concerning(f"{path}, box {number}"):
            for key, count in keys.items():
                if key not in _Box.__struct_fields__:
                    raise unknown("key", key, _Box.__struct_fields__)
                if count > 1:
                    raise InputError(f"'{key}' is given twice")


def _number_of(identity: int | str | None) -> int:
    """Labelling tools name tracks by text too. A digest is the same in every frame's file."""
    text = "" if identity is None else str(identity)
    if text in ("", str(NO_ID)):
        return NO_ID
    if text.isdecimal() and int(text) < 256**_ID_BYTES:
        return int(text)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=_ID_BYTES).digest(), "big")
