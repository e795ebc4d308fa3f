"""Where the tables and the sensor files are, in nuScenes, Lyft and T4 as they come."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from bev.errors import notice

_TELLTALE_TABLES = ("sample.json", "sample_data.json", "scene.json")
_FULL_VERSION = "v1.0-trainval"
# An archive that was unpacked into a folder of its own.
_NESTED_VERSIONS = ("v[0-9]*/v[0-9]*", "[!.]*/train_data", "[!.]*/test_data")
_T4_TABLES = ("[!.]*/annotation", "[!.]*/[!.]*/annotation", "[!.]*/[!.]*/[0-9]*/annotation")
_READING_ANOTHER = "Name another's folder to read that one."


class Layout(NamedTuple):
    """A data root, and its tables: one folder, or one for each dataset ID of a T4 collection."""

    root: Path
    tables: Path | Mapping[str, Path]


def find_tables(path: Path) -> Layout | None:
    """`path` may be a data root or its folder of tables."""
    if _holds_tables(path):
        return Layout(_root_of(path.absolute()), path)
    versions = _table_folders(path, ["[!.]*"]) or _table_folders(path, _NESTED_VERSIONS)
    if not versions:
        return _find_t4(path)
    folder = min(versions, key=_preference)
    if len(versions) > 1:
        notice(f"{path} holds several versions; reading {folder.name}. {_READING_ANOTHER}")
    return Layout(_root_of(folder), folder)


def is_test_set(folder: Path) -> bool:
    """As `v1.0-test` and Lyft's `test_data` are."""
    return "test" in folder.absolute().name.replace("_", "-").split("-")


class SensorFiles:
    """Finds the files that the tables name."""

    def __init__(self, layout: Layout) -> None:
        root, tables = layout
        # "Extract to" gives each of nuScenes' ten archives a folder.
        folders = [root, *(samples.parent for samples in sorted(root.glob("v[0-9]*/samples")))]
        self._prefixes = [f"{folder}/" for folder in folders]
        # Lyft's tables say images/, and it ships train_images/ beside train_data/.
        name = tables.absolute().name if isinstance(tables, Path) else ""
        if name.endswith("_data"):
            part = name.removesuffix("data")
            if any((root / f"{part}{kind}").is_dir() for kind in ("images", "lidar")):
                self._prefixes.insert(0, f"{root}/{part}")
        self._root = root

    def path(self, name: bytes) -> Path:
        """Where the file is; if nowhere, where it is expected."""
        file = name.decode()
        if len(self._prefixes) == 1:
            return self._root / file
        places = [Path(prefix + file) for prefix in self._prefixes]
        return next(filter(Path.exists, places), places[0])


def _preference(tables: Path) -> tuple[bool, bool, Path]:
    """Sorts the full version first, and a test set last."""
    return tables.name != _FULL_VERSION, is_test_set(tables), tables


def _holds_tables(folder: Path) -> bool:
    # Unlike pathlib, this does not fail on a folder that may not be read, such as lost+found.
    return any(os.path.isfile(folder / name) for name in _TELLTALE_TABLES)  # noqa: PTH113


def _table_folders(path: Path, patterns: Iterable[str]) -> list[Path]:
    folders = (folder for pattern in patterns for folder in path.glob(pattern))
    return sorted(filter(_holds_tables, folders))


def _root_of(tables: Path) -> Path:
    """The tables' parent, unless that is the metadata archive's folder, beside the others'."""
    parent = tables.parent
    is_archive = parent.match("v[0-9]*_meta") and not (parent / "samples").is_dir()
    return parent.parent if is_archive else parent


def _find_t4(path: Path) -> Layout | None:
    """Each dataset is ID/annotation or ID/VERSION/annotation, of which the highest counts."""

    def version(tables: Path) -> int:
        return int(tables.parent.name) if tables.parent.name.isdecimal() else -1

    latest = {}
    for tables in sorted(_table_folders(path, _T4_TABLES), key=version):
        dataset = tables.parent.parent if version(tables) >= 0 else tables.parent
        latest["-".join(dataset.relative_to(path).parts)] = tables
    if list(latest) == [""]:  # `path` is itself a dataset
        tables = latest[""]
        notice(f"Reading version {tables.parent.name} of {path}. {_READING_ANOTHER}")
        return Layout(tables.parent, tables)
    if "" in latest:  # among other IDs, numbers are IDs too
        del latest[""]
        for tables in _table_folders(path, ["[0-9]*/annotation"]):
            latest[tables.parent.name] = tables
    return Layout(path, dict(sorted(latest.items()))) if latest else None
