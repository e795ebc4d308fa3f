"""What a command reads, known by identity on disk, so that no spelling of a path hides it."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bev.errors import InputError

Identity = tuple[int, int]  # the device and the inode
Parts = tuple[str, ...]
# Whether a path, relative to a folder, would be read as that folder's data.
Reads = Callable[[Parts], bool]


class Inputs:
    """The files and folders that a command must leave as they are."""

    def __init__(self, paths: Iterable[Path | None] = ()) -> None:
        self._files: dict[Identity | None, Path] = {}
        self._trees: list[Path] = []
        self._rules: dict[Identity | None, list[tuple[Path, Reads]]] = defaultdict(list)
        self._rules_by_folder: dict[Path, list[tuple[Path, Reads, Parts]]] = {}
        self.add(*paths)

    def add(self, *paths: Path | None) -> None:
        """Guard files, and in folders every file that bev did not write."""
        for path in paths:
            identity = _identity(path) if path else None
            if path is None or identity is None:
                continue
            if path.is_dir():
                self._trees.append(path)
            else:
                self._files[identity] = path

    def reserve(self, folder: Path, reads: Reads) -> None:
        """Guard the names in `folder` that `reads` accepts, even those that no file has yet."""
        if identity := _identity(folder):
            self._rules[identity].append((folder, reads))
            self._rules_by_folder.clear()

    def holds(self, path: Path) -> bool:
        """Whether `path` is one of the input files."""
        return _identity(path) in self._files

    def refuse_writing(self, path: Path) -> None:
        """Stop if `path` is an input, or if a file there would be read as one."""
        if source := self._files.get(_identity(path)):
            raise _is_input(path, source)
        if folder := self._reader_of(path):
            raise InputError(
                f"{path} would be read as data of the input {folder}; "
                "choose another place for the output"
            )

    def refuse_removing(self, ours: Iterable[Path], foreign: Iterable[Path] = ()) -> None:
        """Stop if one of these existing files is an input, also through a link in the data.

        `ours` are files that bev wrote, and `foreign` any others.
        """
        ours = list(ours)
        foreign = list(foreign)
        for path in (*ours, *foreign):
            self.refuse_writing(path)
        reserved = [rules[0][0] for rules in self._rules.values()]
        for path, link in _links_to([*ours, *foreign], reserved, recursive=False):
            if self._reader_of(link):
                raise _is_input(path, link)
        for path, link in _links_to(foreign, self._trees, recursive=True):
            alias = "" if path == link else f" (as {link})"
            raise InputError(
                f"{path} is in an input folder{alias}; "
                "choose another name for the output, or move it"
            )

    def _reader_of(self, path: Path) -> Path | None:
        """The input folder that would read a file at `path`, if any would."""
        if path.name in ("", ".."):
            path = Path(os.path.realpath(path))
        if path.parent not in self._rules_by_folder:
            self._rules_by_folder[path.parent] = list(self._rules_above(path.parent))
        for folder, reads, parts in self._rules_by_folder[path.parent]:
            if reads((*parts, path.name)):
                return folder
        return None

    def _rules_above(self, folder: Path) -> Iterator[tuple[Path, Reads, Parts]]:
        """Each reserved folder that holds `folder`, with its rule and the way down from it."""
        real = Path(os.path.realpath(folder))
        for above in (real, *real.parents):
            for reserved, reads in self._rules.get(_identity(above), ()):
                yield reserved, reads, real.relative_to(above).parts


def _is_input(path: Path, source: Path) -> InputError:
    alias = "" if path == source else f" ({source})"
    return InputError(
        f"{path} is an input of this command{alias}; choose another name for the output"
    )


def _identity(path: Path) -> Identity | None:
    try:
        status = os.stat(os.path.realpath(path) if ".." in path.parts else path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _links_to(
    paths: list[Path], folders: list[Path], recursive: bool
) -> Iterator[tuple[Path, Path]]:
    """Each of `paths` with each entry of the folders that is the same file."""
    wanted = {_identity(path): path for path in paths}
    wanted.pop(None, None)
    inodes = {inode for _, inode in filter(None, wanted)}
    waiting = list(folders) if wanted else []
    visited = set()
    while waiting:
        folder = waiting.pop()
        if _identity(folder) in visited or not os.access(folder, os.R_OK):
            continue
        visited.add(_identity(folder))
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    if recursive:
                        waiting.append(Path(entry))
                # The listing holds the inode, which spares a system call for each file.
                elif entry.is_symlink() or entry.inode() in inodes:
                    identity = _identity(Path(entry))
                    if identity in wanted:
                        yield wanted[identity], Path(entry)
