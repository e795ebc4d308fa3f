"""Writing files so that a crash leaves the old one or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bev.errors import InputError
from bev.io.outputs import Output


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write to; it becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        os.replace(draft, path)  # noqa: PTH105
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, last: str = "") -> Iterator[Path]:
    """Yield a hidden folder to fill. On success its entries move to `path`, and `last` last."""
    with Output() as output:
        yield output.new_folder(path, last)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_arrays(path: Path, arrays: Mapping[str, Any], compress: bool = False) -> None:
    """Write an .npz."""
    save = np.savez_compressed if compress else np.savez
    with atomic(path) as draft, draft.open("wb") as stream:
        save(stream, **arrays)
