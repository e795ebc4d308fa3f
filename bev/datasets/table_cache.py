"""Large tables as memory-mapped arrays in the user's cache: quick to open, and shared."""

import hashlib
import inspect
import os
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np

from bev.datasets import nuscenes_schema, nuscenes_tables, nuscenes_tracks, t4_collection
from bev.datasets.nuscenes_layout import Layout
from bev.datasets.nuscenes_tables import Tables, read_tables
from bev.datasets.t4_collection import read_collection
from bev.errors import notice
from bev.io.files import atomic

_WORTH_CACHING = 20 << 20  # bytes of JSON
# All the code that decides what an index holds. Categories are stored as they are spelt, so the
# class table is no part of it.
_READERS = (nuscenes_schema, nuscenes_tables, nuscenes_tracks, t4_collection)


def cached_tables(layout: Layout) -> Tables:
    """A changed table, or a changed reader, makes a new index in place of the old one."""
    root, source = layout
    place = source if isinstance(source, Path) else root
    folders = [source] if isinstance(source, Path) else source.values()
    files = (folder / f"{table}.json" for folder in folders for table in nuscenes_schema.TABLES)
    stats = {str(path.relative_to(place)): path.stat() for path in files if path.is_file()}
    if sum(stat.st_size for stat in stats.values()) < _WORTH_CACHING:
        return _read(layout)
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    home = Path(caches, "bev", _digest(place.resolve()))
    versions = [
        (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()
    ]
    reader_code = [Path(inspect.getfile(reader)).read_bytes() for reader in _READERS]
    entry = home / _digest((versions, reader_code))
    try:
        return _mapped(entry)
    except (OSError, ValueError, EOFError):
        tables = _read(layout)
    try:
        _store(tables, entry)
        return _mapped(entry)
    except OSError as error:
        notice(
            f"Cannot keep an index in {home} ({error.strerror}); "
            "set XDG_CACHE_HOME to open this data faster."
        )
        return tables


def _read(layout: Layout) -> Tables:
    root, source = layout
    return read_tables(source) if isinstance(source, Path) else read_collection(root, source)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def _mapped(entry: Path) -> Tables:
    files = (entry / f"{column.name}.npy" for column in fields(Tables))
    return Tables(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))


def _store(tables: Tables, entry: Path) -> None:
    """File by file, so that the processes of one run can all do it at once."""
    entry.mkdir(parents=True, exist_ok=True)
    for stale in set(entry.parent.iterdir()) - {entry}:
        shutil.rmtree(stale, ignore_errors=True)
    for name, column in vars(tables).items():
        with atomic(entry / f"{name}.npy") as draft:
            np.save(draft, column)
