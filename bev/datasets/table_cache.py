"""Large tables, kept as memory-mapped arrays in the user's cache: they open at once, and processes share them."""

import hashlib
import os
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np

from bev.datasets import nuscenes_tables
from bev.datasets.nuscenes_tables import Tables, read_tables
from bev.errors import notice
from bev.files import atomic

_WORTH_CACHING = 20 << 20  # bytes of JSON


def cached_tables(folder: Path) -> Tables:
    stats = {
        path.name: path.stat() for path in sorted(folder.glob("*.json")) if path.is_file() and path.stem != "splits"
    }
    if sum(stat.st_size for stat in stats.values()) < _WORTH_CACHING:
        return read_tables(folder)
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bev", _digest(folder.resolve()))
    # A changed table, or a changed reader, makes another key.
    marks = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]
    entry = home / _digest((marks, Path(nuscenes_tables.__file__).read_bytes()))
    try:
        return _mapped(entry)
    except (OSError, ValueError, EOFError):
        tables = read_tables(folder)
    try:
        _store(tables, entry)
        return _mapped(entry)
    except OSError as error:
        notice(f"Cannot keep an index in {home} ({error.strerror}); set XDG_CACHE_HOME to open this data faster.")
        return tables


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def _mapped(entry: Path) -> Tables:
    return Tables(*(np.asarray(np.load(entry / f"{field.name}.npy", mmap_mode="r")) for field in fields(Tables)))


def _store(tables: Tables, entry: Path) -> None:
    """File by file, so that the processes of one run can all do it at once."""
    entry.mkdir(parents=True, exist_ok=True)
    for stale in set(entry.parent.iterdir()) - {entry}:
        shutil.rmtree(stale, ignore_errors=True)
    for name, column in vars(tables).items():
        with atomic(entry / f"{name}.npy") as draft:
            np.save(draft, column)
