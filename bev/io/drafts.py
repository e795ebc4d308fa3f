"""The hidden, locked folder in which a result grows, and its swap with the earlier result."""

import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bev.errors import InputError
from bev.ranks import rank

DRAFT = ".bev-draft"
_FINGERPRINT_BYTES = 16 << 10


class Draft:
    """Files written under `root` take their places in `folder` all together, or not at all.

    Opening a draft locks it against other runs until this process ends, and undoes what a killed
    run left.

    Args:
        folder: where the result goes.
        name: of the hidden folder in it, which holds the new files, the old ones during the swap,
            a journal of the swap, and the lock.
        shown: the name that the user gave to the result.
    """

    def __init__(self, folder: Path, name: str, shown: Path) -> None:
        self.folder = folder
        self._work = folder / (f"{name}-{rank()}" if rank() else name)
        self.root = self._work / "new"
        self._aside = self._work / "old"
        self._journal = self._work / "journal"
        self._process = os.getpid()
        self._made = [each for each in (folder, *folder.parents) if not each.exists()]
        self._work.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._work / "lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"{shown} is being written by another run; wait for it, or choose another name"
            ) from None
        self._clear()
        self.root.mkdir()

    def names(self) -> list[str]:
        """The files written so far, relative to `root`."""
        return list(files_under(self.root))

    def swap(self, old: Iterable[str], new: Mapping[str, str]) -> None:
        """Move the files `old` out of the folder, and `new`, with their fingerprints, in."""
        unfinished = self._journal.with_suffix(".part")
        unfinished.write_text(json.dumps(new), encoding="utf-8")
        unfinished.replace(self._journal)
        old = list(old)
        try:
            _move(old, self.folder, self._aside)
            _move(new, self.root, self.folder)
        except BaseException:
            self._undo()
            raise
        self._journal.unlink()  # from here on, the new result stands
        _remove_emptied(self.folder, old)
        shutil.rmtree(self._aside, ignore_errors=True)

    def close(self) -> None:
        """Discard what was not swapped in, and unlock."""
        is_inherited = os.getpid() != self._process  # by a forked loader
        if is_inherited or not self._lock.is_locked:
            return
        self._clear()
        # Unlinked while held, so that no other run can lock a file that is about to go.
        # Windows does it on release.
        with suppress(OSError):
            Path(self._lock.lock_file).unlink()
        self._lock.release()
        with suppress(OSError):  # stops at the first that holds something
            for folder in (self._work, *self._made):
                folder.rmdir()

    def _clear(self) -> None:
        if self._journal.exists():
            self._undo()
        for folder in (self.root, self._aside):
            shutil.rmtree(folder, ignore_errors=True)
        self._journal.with_suffix(".part").unlink(missing_ok=True)

    def _undo(self) -> None:
        """Put the earlier result back after a broken swap. This too may be stopped and repeated."""
        new = json.loads(self._journal.read_text(encoding="utf-8"))
        arrived = [
            name
            for name, expected in new.items()
            if is_inside(name)
            and not (self.root / name).exists()
            and fingerprint(self.folder / name) == expected
        ]
        _move(arrived, self.folder, self.root)
        _remove_emptied(self.folder, filter(is_inside, new))
        set_aside = files_under(self._aside)
        vacant = [name for name in set_aside if not os.path.lexists(self.folder / name)]
        _move(vacant, self._aside, self.folder)
        self._journal.unlink()


def fingerprint(path: Path) -> str:
    """The size and a checksum of the start: quick, and the same for a copy. Empty for no file."""
    if not path.is_file():
        return ""
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        checksum = zlib.crc32(stream.read(_FINGERPRINT_BYTES))
    return f"{size}:{checksum:08x}"


def is_inside(name: str) -> bool:
    """Whether `folder / name` lies in the folder, whatever the folder is."""
    path = Path(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def files_under(root: Path) -> Iterator[str]:
    """Paths relative to `root`, with forward slashes."""
    for folder, _, names in os.walk(root):
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        yield from (prefix + name for name in sorted(names))


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    made = set()
    for name in names:
        path = target / name
        if path.parent not in made:
            path.parent.mkdir(parents=True, exist_ok=True)
            made.add(path.parent)
        shutil.move(source / name, path)  # a subfolder may be a link to another disk


def _remove_emptied(root: Path, names: Iterable[str]) -> None:
    """Remove the subfolders that held these files, if nothing else is in them."""
    folders: set[Path] = set()
    for name in names:
        if "/" in name:
            folders.update(Path(name).parents[:-1])
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()
