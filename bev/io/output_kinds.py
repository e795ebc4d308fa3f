"""The kinds of result that commands write, and how each is told from a user's files by content.

A folder's manifest and a file's signature say it first. Folders and files of bev 0.1 have neither.
"""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bev.io.signatures import head, tail

Recogniser = Callable[[Path], Iterable[Path]]

TENSORBOARD_LOGS = "tensorboard/events.out.tfevents.*"
_TEXT_BYTES = 1 << 20  # as much of a JSON file or of a model's metadata as is searched
# How OpenCV starts a JPEG of quality 90: JFIF with no EXIF, then the first quantisation table.
_OUR_JPEG = bytes.fromhex(
    "ffd8ffe000104a46494600010100000100010000ffdb004300030202030202030303030403"
)
_PNG_BIT_DEPTH = 24  # its offset
_NPY_HEADER_BYTES = 64  # enough to hold the dtype
_SVG_HEADER_BYTES = 512
_EXPERIMENT_START = b'{\n "iou":'


def _nothing(path: Path) -> Iterable[Path]:
    return ()


@dataclass(frozen=True)
class Kind:
    """One kind of result: a folder of files, or a file with those that go beside it.

    Attributes:
        name: as manifests and signatures store it.
        recognise: given the folder or the named file, the files of an earlier result.
        lookalikes: files that may be the user's own. They count if this run repeats a name.
        needs_overwrite: before an earlier result of this kind is replaced.
        companions: the suffixes of the files beside a named one.
        is_signed: the named file carries the kind's name; see `bev.io.signatures`.
        has_manifest: the folder lists the result's files.
    """

    name: str
    recognise: Recogniser = _nothing
    lookalikes: Recogniser = _nothing
    needs_overwrite: bool = True
    companions: tuple[str, ...] = ()
    is_signed: bool = False
    has_manifest: bool = False


def _holds(content: bytes, *words: str) -> bool:
    return all(word.encode() in content for word in words)


def _has_keys(path: Path, *keys: str) -> bool:
    return _holds(head(path, _TEXT_BYTES), *(f'"{key}"' for key in keys))


def _is_our_jpeg(path: Path) -> bool:
    return head(path, len(_OUR_JPEG)) == _OUR_JPEG


def _is_16_bit_png(path: Path) -> bool:
    return head(path, _PNG_BIT_DEPTH + 1)[_PNG_BIT_DEPTH:] == bytes([16])


def _archive(path: Path, count: int) -> dict[str, bytes]:
    """The first bytes of each member of a zip file, such as an .npz; nothing for another file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name: archive.open(name).read(count) if count else b""
                for name in archive.namelist()
            }
    except Exception:  # a damaged archive can raise nearly anything
        return {}


def _file_if(is_ours: Callable[[Path], bool]) -> Recogniser:
    return lambda path: [path] if is_ours(path) else []


def _is_labels(path: Path) -> bool:
    """Another tool's predictions have the same layout, but not 8-bit integers throughout."""
    headers = _archive(path, _NPY_HEADER_BYTES)
    has_tokens = bool(headers.pop("token.npy", b""))
    return has_tokens and all(b"'|u1'" in header for header in headers.values())


def _is_export(path: Path) -> bool:
    return _holds(tail(path, _TEXT_BYTES), "format_version", "trained_on")


def _is_report(path: Path) -> bool:
    return _holds(head(path, _TEXT_BYTES), "<h2>IoU by protocol</h2>")


def _is_target(path: Path) -> bool:
    return _holds(head(path, _SVG_HEADER_BYTES), 'height="100%" fill="white"/><circle cx=')


def _nav2_map(path: Path) -> Iterator[Path]:
    image = path.with_suffix(".pgm")
    text = head(path, _TEXT_BYTES)
    is_first_version = text.endswith(
        b"mode: trinary\nnegate: 0\noccupied_thresh: 0.5\nfree_thresh: 0.25\n"
    )
    if is_first_version or _holds(text, f"bev ({NAV2_MAP.name})"):
        yield path
        if _holds(text, image.name):
            yield image


def _field(path: Path) -> Iterator[Path]:
    """Flow and disparity files look like a dataset's truth; ours have a preview beside them."""
    preview = path.with_suffix(".preview.jpg")
    if _is_our_jpeg(preview):
        yield from (preview, path.with_suffix(".sigma.pfm"), path.with_suffix(".depth.pfm"))
        if path.suffix.lower() != ".png" or _is_16_bit_png(path):
            yield path


def _fields(*patterns: str) -> Recogniser:
    def recognise(folder: Path) -> Iterator[Path]:
        for pattern in patterns:
            for path in folder.glob(pattern):
                yield from _field(path)

    return recognise


def _map_files(folder: Path) -> Iterator[Path]:
    """`Result.save` writes these for a user's program too."""
    for path in folder.glob("*.npz"):
        if {"classes.npy", "probs.npy", "grid.npy"} <= set(_archive(path, 0)):
            yield path


def _maps_with_pictures(folder: Path) -> Iterator[Path]:
    """Of bev 0.1. A later map has roles, and lacks a manifest only if the user copied it."""
    for path in _map_files(folder):
        picture = path.with_suffix(".jpg")
        plan = path.with_suffix(".json")
        if "roles.npy" not in _archive(path, 0) and _is_our_jpeg(picture):
            yield from (path, picture)
            if _has_keys(plan, "trajectory", "clear"):
                yield plan


def _demo(folder: Path) -> Iterator[Path]:
    if _has_keys(folder / "scores.json", "drive", "collided"):
        yield from (folder / "scores.json", folder / "demo.gif")


def _depth_maps(folder: Path) -> Iterator[Path]:
    if _is_our_jpeg(folder / "preview.jpg") and (folder / "preview.mp4").is_file():
        yield from (folder / "preview.jpg", folder / "preview.mp4")
        yield from filter(_is_16_bit_png, folder.glob("depth/*.png"))


def _run(folder: Path) -> Iterator[Path]:
    state = folder / "resume.pt"
    weights = [folder / "model.safetensors", folder / "best.safetensors"]
    has_state = _holds(head(state, _TEXT_BYTES), "data.pkl", "network", "validate_every:")
    found = [
        path for path in weights if has_state or _has_keys(path, "format_version", "trained_on")
    ]
    if not found:
        return
    yield from (*found, state, *folder.glob(TENSORBOARD_LOGS))
    # Ours lists every key; a config that someone wrote lists the few that they change.
    config = folder / "config.yaml"
    if _holds(head(config, _TEXT_BYTES), "seed:", "save_minutes:", "validate_every:"):
        yield config
    if _has_keys(folder / "scores.json", "steps", "iou"):
        yield folder / "scores.json"


def _video_fit(folder: Path) -> Iterator[Path]:
    yield from _run(folder)
    yield from _depth_maps(folder)
    report = folder / "report.json"
    if _has_keys(report, "intrinsics", "turn_degrees"):
        yield from (report, folder / "trajectory.txt")
        if not _has_keys(report, "undetermined"):
            yield folder / "camera.yaml"


def experiment_kind(name: str) -> Kind:
    """Each experiment is a result of its own, so that several share a folder."""

    def recognise(folder: Path) -> Iterator[Path]:
        if head(folder / f"{name}.json", len(_EXPERIMENT_START)) == _EXPERIMENT_START:
            yield from (folder / f"{name}.json", folder / f"{name}.png")

    return Kind(f"experiment {name}", recognise, has_manifest=True)


def _single(
    name: str, recognise: Recogniser = _nothing, *companions: str, is_signed: bool = False
) -> Kind:
    """A file that the user names, whose earlier version is replaced unasked."""
    return Kind(name, recognise, needs_overwrite=False, companions=companions, is_signed=is_signed)


# Files
RIG = Kind("rig")  # a calibration is hard to repeat, and people edit it
CHECK_PICTURE = _single(
    "check", _file_if(lambda path: path.name == "bev-check.jpg"), is_signed=True
)
PLAN_PICTURE = _single("plan", is_signed=True)
TARGETS_PICTURE = _single("stereo range", is_signed=True)
MAPS_VIDEO = _single("predict", is_signed=True)
NAV2_MAP = _single("Nav2 map", _nav2_map, ".pgm", is_signed=True)
FLOW = _single("flow", _field, ".preview.jpg")
DISPARITY = _single("disparity", _field, ".preview.jpg", ".sigma.pfm", ".depth.pfm")
LABELS = _single("labels", _file_if(_is_labels))
EXPORT = _single("export", _file_if(_is_export))
REPORT = _single("report", _file_if(_is_report))
TARGET = _single("target", _file_if(_is_target))

# Folders
MAPS = Kind("maps", _maps_with_pictures, _map_files, has_manifest=True)
FLOWS = Kind("flows", _fields("*.flo", "*.png"), has_manifest=True)
DISPARITIES = Kind("disparities", _fields("*.pfm"), has_manifest=True)
TARGET_PICTURES = Kind("targets", has_manifest=True)
MASKS = Kind("masks", has_manifest=True)
DEPTH_MAPS = Kind("depth maps", _depth_maps, has_manifest=True)
VIDEO_FIT = Kind("video fit", _video_fit, has_manifest=True)
DEMO = Kind("demo", _demo, needs_overwrite=False, has_manifest=True)
RUN = Kind("run", _run)  # its files change every few minutes, and describe themselves
