"""The one object through which a command writes and removes files.

    with Output(frame, settings, overwrite=overwrite) as output:  # the command's inputs
        picture = output.file(path, PLAN_PICTURE)                 # refusals come before any work
        write_picture(picture, ...)                               # a hidden draft

Only after the block, and only if all went well, do the drafts replace the earlier result.
"""

import json
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

from bev.errors import InputError
from bev.io.drafts import DRAFT, Draft, fingerprint, is_inside
from bev.io.inputs import Inputs
from bev.io.output_kinds import Kind, Recogniser
from bev.io.signatures import is_signed, sign
from bev.ranks import rank

# JSON: for each kind of result in a folder, its files and their fingerprints.
MANIFEST = ".bev-manifest"
_LEFT_BY_A_KILL = re.compile(rf"{re.escape(DRAFT)}.*|\.draft\w{{8}}")  # the second is bev 0.1's
_NEW_FOLDER = Kind("new folder")


class Output:
    """Guards all that one command writes or removes.

    No input is touched, and no file is put where it would be read as an input's data. Only an
    earlier result of bev's is replaced, or with `overwrite` a file that the user named. Until the
    block ends well, the earlier result stays whole and other runs are locked out. Under torchrun,
    rank 0 writes for all.
    """

    def __init__(self, *inputs: Path | None, overwrite: bool = False) -> None:
        self.inputs = Inputs(inputs)
        self.overwrite = overwrite
        self._claims: list[Claim] = []
        self.on_close = ExitStack()  # what is pushed after a claim runs while that is still locked

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        try:
            if error is None:
                self.commit()
            elif isinstance(error, InputError):
                error.args = (self._in_final_names(str(error)),)
        finally:
            self.close()

    def file(self, path: Path, kind: Kind) -> Path:
        """Claim a file that the user named, with its companions. Returns where to write it."""
        path = _without_detours(path.parent) / path.name
        if path.name in ("", "..") or path.is_dir():
            raise InputError(f"{path} is a folder; give a file name")
        names = [path.name, *(path.with_suffix(suffix).name for suffix in kind.companions)]
        for name in names:
            self.inputs.refuse_writing(path.with_name(name))
        name_hash = zlib.crc32(path.name.casefold().encode())
        claim = self._claim(path, path.parent, kind, f"{DRAFT}-{name_hash:08x}")
        claim.take_named(names)
        return claim.draft.root / path.name

    def folder(self, path: Path, kind: Kind, names: Iterable[str]) -> Path:
        """Claim a folder for the files `names`. Returns the folder to write them in."""
        claim = self.claim_folder(path, kind, names)
        claim.take_earlier()
        return claim.draft.root

    def new_folder(self, path: Path, last: str = "") -> Path:
        """Claim a new or empty folder. Returns the one to fill; its entry `last` arrives last."""
        self.require_empty(path, has_draft=True)
        claim = self.claim_folder(path, _NEW_FOLDER, ())
        self.require_empty(path)
        claim.last = last
        return claim.draft.root

    def require_empty(self, path: Path, has_draft: bool = False) -> None:
        """Stop unless `path` can be a new folder.

        With `has_draft`, a killed run's folder passes, to be undone.
        """
        self.inputs.refuse_writing(path)
        self.inputs.refuse_writing(Path(os.path.realpath(path)))
        path = _without_detours(path)
        if not path.exists() or (has_draft and (path / DRAFT).exists()):
            return
        if not path.is_dir() or not _is_empty(path):
            raise InputError(f"{path} exists; give a new or empty folder")

    def claim_folder(self, path: Path, kind: Kind, names: Iterable[str]) -> "Claim":
        """Lock a folder, and leave its earlier result to the caller."""
        self.inputs.refuse_writing(path)
        self.inputs.refuse_writing(Path(os.path.realpath(path)))
        path = _without_detours(path)
        if os.path.lexists(path) and not path.is_dir():
            raise InputError(f"{path} is a file; give a folder")
        names = list(names)
        for name in names:
            if not is_inside(name):
                raise InputError(
                    f"{path}: '{name}' cannot be a file in this folder; rename it in the data"
                )
            self.inputs.refuse_writing(path / name)
        claim = self._claim(path, path, kind, DRAFT)
        claim.expected = names
        return claim

    def commit(self) -> None:
        """Put every draft in its place, once all have passed their checks."""
        claims = [claim for claim in self._claims if not claim.is_settled and rank() == 0]
        for claim in claims:
            claim.prepare()
        for claim in claims:
            claim.note_files_of(claims)
        for claim in claims:
            claim.commit()

    def close(self) -> None:
        """Discard the drafts that were not committed, and unlock."""
        self.on_close.close()

    def _claim(self, shown: Path, folder: Path, kind: Kind, draft_name: str) -> "Claim":
        real = Path(os.path.realpath(shown))
        for other in self._claims:
            if real in (Path(os.path.realpath(other.shown)), *other.expected_near(real)):
                raise InputError(f"{shown} is named for two outputs; give each its own name")
        draft = Draft(folder, draft_name, shown)
        self.on_close.callback(draft.close)
        claim = Claim(self, shown, kind, draft)
        self._claims.append(claim)
        return claim

    def _in_final_names(self, message: str) -> str:
        """The message, with each draft's path replaced by the one that the user knows."""
        for claim in self._claims:
            message = message.replace(_as_prefix(claim.draft.root), _as_prefix(claim.draft.folder))
            message = message.replace(str(claim.draft.root), str(claim.shown))
        return message


class Claim:
    """One result of a command: its draft, and the files in the way that it may replace."""

    def __init__(self, output: Output, shown: Path, kind: Kind, draft: Draft) -> None:
        self.shown = shown
        self.draft = draft
        self.expected: list[str] = []  # the files that the result may come to hold
        self.last = ""  # the entry that arrives last
        self.is_settled = False  # committed, or left to its owner
        self._output = output
        self._kind = kind
        self._folder = draft.folder
        self._is_named_file = False
        self._manifest: dict[str, dict[str, str]] = {}
        self._earlier: set[str] = set()  # all of these go when the result arrives
        self._written: dict[str, str] = {}  # the draft's files, with their fingerprints
        self._guests: dict[str, str] = {}  # the same for named files in this folder

    def take_named(self, names: list[str]) -> None:
        """Decide on the files in the way of a named file, which is the first of `names`."""
        self.expected = names
        self._is_named_file = True
        paths = [self._folder / name for name in names]
        ours = set(self._kind.recognise(paths[0]))
        if is_signed(paths[0], self._kind.name):
            ours.add(paths[0])
        present = [path for path in paths if os.path.lexists(path)]
        foreign = [path for path in present if path not in ours]
        self._output.inputs.refuse_removing(ours.intersection(present), foreign)
        for path in present:
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is not a plain file; choose another name")
            if self._output.overwrite:
                continue
            fix = "choose another name, or pass --overwrite"
            if self._kind.needs_overwrite:
                raise InputError(f"{path} exists; {fix}")
            if path in foreign:
                raise InputError(
                    f"{path} exists and is not an earlier result of this command; {fix}"
                )
        self._earlier = {path.name for path in present}

    def take_earlier(self, continuing: bool = False) -> None:
        """Decide on the folder's earlier result, and on any other file in the way.

        A result that is `continuing` stays, and its owner updates it file by file.
        """
        self.is_settled = continuing
        if rank():
            return
        self._manifest = _read_manifest(self._folder)
        if self._kind.name in self._manifest:
            self._earlier = set(filter(self._is_listed, self._manifest[self._kind.name]))
        else:
            self._earlier = self._recognised()
        self._take_clashing(self.expected)
        if continuing:
            return
        self._output.inputs.refuse_removing(self._folder / name for name in sorted(self._earlier))
        if self._earlier and self._kind.needs_overwrite:
            self._require_overwrite(min(self._earlier))

    def expected_near(self, path: Path) -> list[Path]:
        """The real paths of the expected files that have the name of `path`."""
        real = Path(os.path.realpath(self._folder))
        return [real / name for name in self.expected if name == path.name]

    def prepare(self) -> None:
        """Check what was written against the folder as it is now. Only the draft changes."""
        names = sorted(self.draft.names(), key=lambda name: name.partition("/")[0] == self.last)
        for name in set(names).difference(self.expected):
            self._output.inputs.refuse_writing(self._folder / name)
        self._take_clashing(names)
        if self._kind.is_signed and self.expected[0] in names:
            sign(self.draft.root / self.expected[0], self._kind.name)
        self._written = {name: fingerprint(self.draft.root / name) for name in names}

    def note_files_of(self, claims: list["Claim"]) -> None:
        """Make each named file in this folder, such as a video of the maps, part of this result."""
        if not self._kind.has_manifest or not self._written:
            return
        for claim in claims:
            if claim._is_named_file and claim._folder.samefile(self._folder):
                self._guests |= claim._written
                self._earlier -= set(claim._written)
        self._write_manifest()

    def commit(self) -> None:
        """Replace the earlier result. A draft that holds nothing replaces nothing."""
        self.is_settled = True
        if not self._written:
            return
        if self._is_named_file and len(self._earlier.union(self._written)) == 1:
            name = self.expected[0]
            (self.draft.root / name).replace(self._folder / name)  # with no gap for a reader
        else:
            old = (name for name in sorted(self._earlier) if os.path.lexists(self._folder / name))
            self.draft.swap(old, self._written)

    def _recognised(self) -> set[str]:
        """The earlier result in a folder that has no manifest of it."""
        sure = self._found_by(self._kind.recognise)
        alike = self._found_by(self._kind.lookalikes)
        repeated = alike.intersection(self.expected)
        return alike if repeated and not sure else sure | repeated

    def _found_by(self, recognise: Recogniser) -> set[str]:
        files = (path for path in recognise(self._folder) if path.is_file())
        return {path.relative_to(self._folder).as_posix() for path in files}

    def _take_clashing(self, names: list[str]) -> None:
        """Another result of bev's gives way to `overwrite`. No other file ever does."""
        for subfolder in {name.rpartition("/")[0] for name in names} - {""}:
            self._refuse_mixing(subfolder)
        clashing = [
            name
            for name in names
            if name not in self._earlier and os.path.lexists(self._folder / name)
        ]
        for name in clashing:
            if not self._is_listed(name):
                raise InputError(
                    f"{self._folder / name} is in the way, and is not as bev wrote it; "
                    "move it, or choose another --out"
                )
        self._output.inputs.refuse_removing(self._folder / name for name in clashing)
        if clashing:
            self._require_overwrite(clashing[0])
        self._earlier.update(clashing)

    def _refuse_mixing(self, subfolder: str) -> None:
        """A dataset's own `depth` folder must not gain predicted maps, whatever their names."""
        path = self._folder / subfolder
        if path.is_file():
            raise InputError(
                f"{path} is a file, and a folder of that name is needed; choose another --out"
            )
        suffixes = {Path(name).suffix for name in self.expected if name.startswith(f"{subfolder}/")}
        names = [
            f"{subfolder}/{each.name}" for each in path.glob("[!.]*") if each.suffix in suffixes
        ]
        if names and not any(name in self._earlier or self._is_listed(name) for name in names):
            raise InputError(f"{path} holds files that bev did not write; choose another --out")

    def _require_overwrite(self, name: str) -> None:
        if not self._output.overwrite:
            raise InputError(
                f"{self._folder / name} exists; choose another --out, or pass --overwrite"
            )

    def _is_listed(self, name: str) -> bool:
        """Whether the manifest has the file, and it has not changed since."""
        listed = [files[name] for files in self._manifest.values() if name in files]
        return bool(listed) and fingerprint(self._folder / name) in listed

    def _write_manifest(self) -> None:
        manifest = {}
        for kind, files in self._manifest.items():
            manifest[kind] = {name: files[name] for name in files if name not in self._earlier}
        manifest[self._kind.name] = self._written | self._guests
        (self.draft.root / MANIFEST).write_text(json.dumps(manifest, indent=0), encoding="utf-8")
        self._written[MANIFEST] = fingerprint(self.draft.root / MANIFEST)
        self._earlier.add(MANIFEST)


def plain_name(name: str, what: str) -> str:
    """`name`, which comes from data, if it can be one part of a path."""
    if not is_inside(name) or Path(name).name != name:
        raise InputError(
            f"the {what} name '{name}' cannot be a file name; rename it, without slashes"
        )
    return name


def _is_empty(folder: Path) -> bool:
    return all(_LEFT_BY_A_KILL.fullmatch(entry.name) for entry in folder.iterdir())


def _as_prefix(folder: Path) -> str:
    """What stands before a file's name in the folder: nothing for `.`, as `Path` drops it."""
    return str(folder / "_").removesuffix("_")


def _without_detours(path: Path) -> Path:
    """`new/../x` is `x`, though the system finds neither it nor its files before `new` exists."""
    return Path(os.path.realpath(path)) if ".." in path.parts and not path.exists() else path


def _read_manifest(folder: Path) -> dict[str, dict[str, str]]:
    """A damaged manifest is as none: the files are then known by their content."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        return {kind: _valid_entries(files) for kind, files in manifest.items()}
    except (FileNotFoundError, ValueError, AttributeError):
        return {}


def _valid_entries(files: dict[str, str]) -> dict[str, str]:
    return {name: stored for name, stored in files.items() if is_inside(name) and stored}
