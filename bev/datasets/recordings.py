"""A user's own recordings: a folder of images or a video for each camera, and optional labels."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import msgspec
import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset, read_splits
from bev.datasets.matching import match_names, match_times, natural_key
from bev.datasets.rasters import white_is_ignored
from bev.errors import InputError, concerning, notice
from bev.geometry.poses import planar_pose
from bev.geometry.rig import Rig
from bev.io.documents import read_json
from bev.io.images import IMAGE_SUFFIXES, ImageSource
from bev.io.video import VIDEO_SUFFIXES, Video
from bev.structures.boxes import Boxes
from bev.structures.classes import is_standard, standard_category
from bev.structures.frame import Annotations, Frame, Raster


class _Box(msgspec.Struct):
    category: str
    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float


def visible_entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"), key=lambda path: natural_key(path.stem))


def images_in(folder: Path) -> list[Path]:
    paths = [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    if twins := [stem for stem, count in Counter(path.stem for path in paths).items() if count > 1]:
        raise InputError(f"{folder}: two images are named '{twins[0]}'; keep one")
    return paths


@dataclass(frozen=True)
class Recording:
    folder: Path
    rig: Rig
    frames: list[tuple[str, dict[str, ImageSource]]]

    @classmethod
    def open(cls, folder: Path, rig: Rig) -> "Recording":
        sources = _camera_sources(folder, rig)
        videos = {name: source for name, source in sources.items() if isinstance(source, Video)}
        files = {name: source for name, source in sources.items() if isinstance(source, list)}
        if videos and files:
            raise InputError(
                f"{folder}: give every camera as images or every camera as a video, not a mix"
            )
        if videos:
            times = {
                name: (np.arange(video.count) / video.rate).tolist()
                for name, video in videos.items()
            }
            matches = match_times(
                times, {name: [""] * video.count for name, video in videos.items()}
            )
            frames: list[tuple[str, dict[str, ImageSource]]] = [
                (
                    str(number),
                    {name: partial(videos[name].read, image) for name, image in images.items()},
                )
                for number, (_, images) in enumerate(matches)
            ]
        else:
            with concerning(folder):
                matches = match_names(
                    {name: [path.stem for path in paths] for name, paths in files.items()}
                )
            frames = [
                (stem, {name: files[name][image] for name, image in images.items()})
                for stem, images in matches
            ]
        if partial_frames := sum(len(images) < len(sources) for _, images in frames):
            notice(
                f"{folder}: {partial_frames} of {len(frames)} frames lack a camera, and use the others."
            )
        return cls(folder, rig, frames)

    @cached_property
    def raster_folders(self) -> dict[Path, bool]:
        """Each class's folder of label rasters, and whether 255 means unlabelled there."""
        folders = [folder for folder in visible_entries(self.folder / "labels") if folder.is_dir()]
        return {folder: white_is_ignored(sorted(folder.glob("[!.]*.png"))) for folder in folders}


def _camera_sources(folder: Path, rig: Rig) -> dict[str, list[Path] | Video]:
    sources: dict[str, list[Path] | Video] = {}
    for entry in visible_entries(folder):
        name, suffix = (entry.name, "") if entry.is_dir() else (entry.stem, entry.suffix.lower())
        if name not in rig:
            if (entry.is_dir() and name not in ("boxes", "labels")) or suffix in VIDEO_SUFFIXES:
                notice(f"Skipping {entry}: the rig has no camera '{name}'.")
            continue
        found = (
            Video(entry)
            if suffix in VIDEO_SUFFIXES
            else [entry]
            if suffix in IMAGE_SUFFIXES
            else images_in(entry)
        )
        if found and sources.setdefault(name, found) is not found:
            raise InputError(
                f"{folder}: camera '{name}' is there twice; keep one folder, video or image"
            )
    if not sources:
        raise InputError(
            f"{folder}: no images; expected a subfolder or a video named for each of {', '.join(rig)}"
        )
    if absent := [name for name in rig if name not in sources]:
        notice(f"{folder}: no images of {', '.join(absent)}; using the other cameras.")
    return {name: sources[name] for name in rig if name in sources}


class Recordings(Dataset):
    """`root` is one recording, or holds one in each subfolder. Each is a scene, and a split, of its own name."""

    def __init__(self, root: Path, rig: Rig | None = None) -> None:
        self.root = root
        shared_rig = rig or _rig_in(root)
        rigs = {
            folder: rig or _rig_in(folder) or shared_rig
            for folder in visible_entries(root)
            if folder.is_dir()
        }
        several = {folder: own for folder, own in rigs.items() if own and _has_cameras(folder, own)}
        if several and not (shared_rig and _has_cameras(root, shared_rig)):
            recordings, self._is_single = [Recording.open(*each) for each in several.items()], False
        elif shared_rig:
            recordings, self._is_single = [Recording.open(root, shared_rig)], True
        else:
            raise InputError(
                f"{root}: neither nuScenes tables nor a rig.yaml here; for your own cameras, give --rig"
            )
        self._frames = [
            (recording, *frame) for recording in recordings for frame in recording.frames
        ]
        self.scenes = np.array([recording.folder.resolve().name for recording, *_ in self._frames])
        self._own_classes: frozenset[str] | None = None

    def frame(self, index: int) -> Frame:
        recording, name, images = self._frames[index]
        return Frame(
            name if self._is_single else f"{self.scenes[index]}_{name}", images, recording.rig
        )

    def annotations(self, index: int) -> Annotations:
        if self._own_classes is None:
            categories = self.categories(np.arange(len(self)))
            self._own_classes = frozenset(name for name in categories if not is_standard(name))
            if self._own_classes:  # a typo would otherwise pass for background
                names = ", ".join(map(repr, sorted(self._own_classes)))
                notice(
                    f"{self.root}: boxes of {names} are neither vehicles nor pedestrians, but classes of their own."
                )
        return Annotations(self._boxes(index), rasters=self._rasters(index))

    def categories(self, indices: Array) -> set[str]:
        return {
            name
            for index in indices
            if (boxes := self._boxes(index))
            for name in boxes.categories.tolist()
        }

    def rasters(self, indices: Array) -> set[str]:
        return {name for index in indices for name in self._rasters(index)}

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self.root)

    def splits(self) -> dict[str, list[str]]:
        own = self.own_splits()
        return own | {
            name: [name]
            for name in np.unique(self.scenes).tolist()
            if name not in own and not self._is_single
        }

    def _boxes(self, index: int) -> Boxes | None:
        recording, name, _ = self._frames[index]
        if not (path := recording.folder / "boxes" / f"{name}.json").is_file():
            return None
        rows = read_json(path, list[_Box])
        numbers = np.array([(*row.centre, *row.size, row.yaw) for row in rows]).reshape(-1, 7)
        if (
            not np.isfinite(numbers).all()
            or (numbers[:, 3:6] <= 0).any()
            or (np.abs(numbers[:, 6]) > 6.3).any()
        ):
            raise InputError(
                f"{path}: a box needs finite numbers, a positive size, and a yaw in radians"
            )
        categories = np.array([standard_category(row.category) for row in rows], str)
        x, y, z, *_, yaw = numbers.T
        return Boxes(
            planar_pose(x, y, yaw, z), numbers[:, 3:6], categories, np.zeros(len(rows), bool)
        )

    def _rasters(self, index: int) -> dict[str, Raster]:
        recording, name, _ = self._frames[index]
        paths = {
            folder / f"{name}.png": ignored for folder, ignored in recording.raster_folders.items()
        }
        return {
            path.parent.name: Raster(path, ignored)
            for path, ignored in paths.items()
            if path.is_file()
        }


def _rig_in(folder: Path) -> Rig | None:
    return Rig.load(folder / "rig.yaml") if (folder / "rig.yaml").is_file() else None


def _has_cameras(folder: Path, rig: Rig) -> bool:
    return any(entry.name in rig or entry.stem in rig for entry in folder.iterdir())
