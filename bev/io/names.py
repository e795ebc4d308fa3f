"""File names, as different systems spell them."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from bev.errors import InputError


def composed(name: str) -> str:
    """As a keyboard types it. macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """As the disks of Windows and macOS compare names."""
    return composed(name).casefold()


def entry_named(folder: Path, name: str) -> Path | None:
    """The folder's file or subfolder of this name, in any case."""
    found = sorted(entry for entry in folder.glob("*") if folded(entry.name) == folded(name))
    if len(found) > 1:
        raise InputError(f"{folder} holds both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def files_by_stem(entries: Iterable[Path], suffix: str) -> dict[str, Path]:
    """The files that have this suffix, in any case, by their composed stems."""
    files: dict[str, Path] = {}
    for path in entries:
        if path.suffix.lower() == suffix and not path.is_dir():
            first = files.setdefault(composed(path.stem), path)
            if first != path:
                raise InputError(f"{path.parent} holds both {first.name} and {path.name}; keep one")
    return files
