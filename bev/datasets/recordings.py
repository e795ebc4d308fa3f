"""A user's own recordings: a folder of images or a video for each camera, and optional labels."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.box_files import read_boxes
from bev.datasets.dataset import Dataset, Timeline, read_splits
from bev.datasets.matching import frame_times, match_names, match_times, natural_key, times_in_names
from bev.datasets.rasters import white_is_ignored
from bev.errors import InputError, concerning, notice
from bev.geometry.rig import Rig
from bev.io.images import IMAGE_SUFFIXES, ImageSource
from bev.io.video import VIDEO_SUFFIXES, Video
from bev.structures.boxes import Boxes
from bev.structures.classes import is_standard
from bev.structures.frame import Annotations, Frame, Raster

LABEL_FOLDERS = ("boxes", "labels")


class Recordings(Dataset):
    """`root` is one recording, or holds one in each subfolder.

    Each is a scene, and a split, of its folder's name. `rig` replaces any `rig.yaml`.
    """

    splits_source = "splits.json"

    def __init__(self, root: Path, rig: Rig | None = None) -> None:
        self.root = root
        recordings = _find_recordings(root, rig)
        self._is_single = recordings[0].folder == root
        self._frames = [(recording, shot) for recording in recordings for shot in recording.shots]
        self.scenes = np.array([recording.name for recording, _ in self._frames])
        self._has_reported_categories = False

    def frame(self, index: int) -> Frame:
        recording, shot = self._frames[index]
        name = shot.name if self._is_single else f"{recording.name}_{shot.name}"
        return Frame(name, shot.images, recording.rig, time=shot.time, scene=recording.name)

    def annotations(self, index: int) -> Annotations:
        if not self._has_reported_categories:
            self._report_own_categories()
            self._has_reported_categories = True
        return Annotations(self._boxes(index), rasters=self._rasters(index))

    @cached_property
    def timeline(self) -> Timeline:
        times = np.array([shot.time for _, shot in self._frames], np.float64)  # None is NaN
        return Timeline(self.scenes, times, np.full((len(times), 4, 4), np.nan))

    def categories(self, indices: Array) -> set[str]:
        labelled = filter(None, map(self._boxes, indices))
        return {name for boxes in labelled for name in boxes.categories.tolist()}

    def map_layers(self, indices: Array) -> set[str]:
        return set()

    def rasters(self, indices: Array) -> set[str]:
        return {name for index in indices for name in self._rasters(index)}

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self.root)

    def splits(self) -> dict[str, list[str]]:
        return self.own_splits() if self._is_single else super().splits()

    def _report_own_categories(self) -> None:
        """A typo would otherwise pass for background."""
        categories = self.categories(np.arange(len(self)))
        own = sorted(name for name in categories if not is_standard(name))
        if own:
            notice(
                f"{self.root}: boxes of {', '.join(map(repr, own))} are neither vehicles nor "
                "pedestrians, but classes of their own."
            )

    def _boxes(self, index: int) -> Boxes | None:
        recording, shot = self._frames[index]
        path = recording.folder / "boxes" / f"{shot.name}.json"
        return read_boxes(path) if path.is_file() else None

    def _rasters(self, index: int) -> dict[str, Raster]:
        recording, shot = self._frames[index]
        rasters = {}
        for folder, ignores_white in recording.raster_folders.items():
            path = folder / f"{shot.name}.png"
            if path.is_file():
                rasters[folder.name] = Raster(path, ignores_white)
        return rasters


class Shot(NamedTuple):
    """The images of one frame of a recording."""

    name: str
    images: dict[str, ImageSource]
    time: float | None  # seconds


@dataclass(frozen=True)
class Recording:
    """One drive's folder, with its cameras' images matched into frames."""

    folder: Path
    rig: Rig
    shots: list[Shot]

    @classmethod
    def open(cls, folder: Path, rig: Rig) -> "Recording":
        sources = _camera_sources(folder, rig)
        videos = {name: source for name, source in sources.items() if isinstance(source, Video)}
        files = {name: source for name, source in sources.items() if isinstance(source, list)}
        if videos and files:
            raise InputError(
                f"{folder}: give every camera as images or every camera as a video, not a mix"
            )
        with concerning(folder):
            shots = _shots_of_videos(videos) if videos else _shots_of_files(files)
        incomplete = sum(len(shot.images) < len(sources) for shot in shots)
        if incomplete:
            notice(
                f"{folder}: {incomplete} of {len(shots)} frames lack a camera, and use the others."
            )
        return cls(folder, rig, shots)

    @cached_property
    def name(self) -> str:
        """As the user wrote it: a link named `val` is for validation, wherever it leads."""
        return Path(os.path.abspath(self.folder)).name  # noqa: PTH100

    @cached_property
    def raster_folders(self) -> dict[Path, bool]:
        """Each class's folder of label rasters, and whether 255 means unlabelled there."""
        folders = filter(Path.is_dir, visible_entries(self.folder / "labels"))
        return {folder: white_is_ignored(sorted(folder.glob("[!.]*.png"))) for folder in folders}


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, without the names that start with a dot."""
    return sorted(folder.glob("[!.]*"), key=lambda path: natural_key(path.stem))


def images_in(folder: Path) -> list[Path]:
    """A folder's image files, in natural order."""
    paths = [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    for stem, count in Counter(path.stem for path in paths).items():
        if count > 1:
            raise InputError(f"{folder}: two images are named '{stem}'; keep one")
    return paths


def _find_recordings(root: Path, rig: Rig | None) -> list[Recording]:
    shared_rig = rig or _rig_in(root)
    subfolders = {}
    for folder in filter(Path.is_dir, visible_entries(root)):
        own_rig = rig or _rig_in(folder) or shared_rig
        if own_rig and _has_cameras(folder, own_rig):
            subfolders[folder] = own_rig
    if shared_rig and (_has_cameras(root, shared_rig) or not subfolders):
        return [Recording.open(root, shared_rig)]
    if not subfolders:
        raise InputError(
            f"{root}: neither nuScenes tables nor a rig.yaml here; for your own cameras, give --rig"
        )
    return [Recording.open(folder, own_rig) for folder, own_rig in subfolders.items()]


def _shots_of_videos(videos: dict[str, Video]) -> list[Shot]:
    """Videos start together, and each runs at its own frame rate."""
    times = {name: (np.arange(video.count) / video.rate).tolist() for name, video in videos.items()}
    matches = match_times(times, {name: [""] * video.count for name, video in videos.items()})
    seconds = frame_times(times, matches).tolist()
    shots = []
    for number, match in enumerate(matches):
        images: dict[str, ImageSource] = {
            camera: partial(videos[camera].read, image) for camera, image in match.images.items()
        }
        shots.append(Shot(str(number), images, seconds[number]))
    return shots


def _shots_of_files(files: dict[str, list[Path]]) -> list[Shot]:
    stems = {camera: [path.stem for path in paths] for camera, paths in files.items()}
    matches = match_names(stems)
    seconds = times_in_names(stems, matches)
    shots = []
    for number, match in enumerate(matches):
        images: dict[str, ImageSource] = {
            camera: files[camera][image] for camera, image in match.images.items()
        }
        shots.append(Shot(match.name, images, None if seconds is None else float(seconds[number])))
    return shots


def _camera_sources(folder: Path, rig: Rig) -> dict[str, list[Path] | Video]:
    """Each camera's image files or video, in the rig's order."""
    sources: dict[str, list[Path] | Video] = {}
    for entry in visible_entries(folder):
        name = entry.name if entry.is_dir() else entry.stem
        if name not in rig:
            if (entry.is_dir() and name not in LABEL_FOLDERS) or _is_video(entry):
                notice(f"Skipping {entry}: the rig has no camera '{name}'.")
            continue
        source = _source_at(entry)
        if not source:
            continue
        if name in sources:
            raise InputError(
                f"{folder}: camera '{name}' is there twice; keep one folder, video or image"
            )
        sources[name] = source
    if not sources:
        raise InputError(
            f"{folder}: no images; expected a subfolder or a video named for each of "
            + ", ".join(rig)
        )
    absent = [name for name in rig if name not in sources]
    if absent:
        notice(f"{folder}: no images of {', '.join(absent)}; using the other cameras.")
    return {name: sources[name] for name in rig if name in sources}


def _source_at(entry: Path) -> list[Path] | Video:
    if entry.is_dir():
        return images_in(entry)
    if _is_video(entry):
        return Video(entry)
    return [entry] if entry.suffix.lower() in IMAGE_SUFFIXES else []


def _is_video(entry: Path) -> bool:
    return entry.suffix.lower() in VIDEO_SUFFIXES and not entry.is_dir()


def _rig_in(folder: Path) -> Rig | None:
    path = folder / "rig.yaml"
    return Rig.load(path) if path.is_file() else None


def _has_cameras(folder: Path, rig: Rig) -> bool:
    return any(entry.name in rig or entry.stem in rig for entry in folder.iterdir())
