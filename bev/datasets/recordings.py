"""A user's own recordings: images or a video for each camera, and optional poses and labels."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array, frozen
from bev.datasets.box_files import read_boxes
from bev.datasets.camera_files import camera_sources, has_cameras, match_shots
from bev.datasets.camera_files import images_in as images_in
from bev.datasets.camera_files import visible_entries as visible_entries
from bev.datasets.dataset import Dataset, Timeline, read_splits
from bev.datasets.poses_file import POSES_FILES
from bev.datasets.rasters import white_is_ignored
from bev.datasets.shot_poses import ShotPoses, read_shot_poses
from bev.datasets.shots import Shot, listed
from bev.errors import InputError, concerning, notice
from bev.geometry.rig import Rig
from bev.io.names import composed, entry_named, files_by_stem
from bev.structures.boxes import Boxes
from bev.structures.classes import is_standard
from bev.structures.frame import Annotations, Frame, Raster


class Recordings(Dataset):
    """`root` is one recording, or holds one in each subfolder; or it is one camera's video.

    Each is a scene, and a split, of its folder's name. `rig` replaces any `rig.yaml`.
    """

    splits_source = "splits.json"

    def __init__(self, root: Path, rig: Rig | None = None) -> None:
        self.root = root
        self.recordings = _narrowed(_find_recordings(root, rig))
        self._is_single = self.recordings[0].path == root
        self._frames = [(each, shot) for each in self.recordings for shot in range(len(each.shots))]
        self.scenes = np.array([recording.name for recording, _ in self._frames])
        self._has_reported_categories = False

    def frame(self, index: int) -> Frame:
        recording, number = self._frames[index]
        return recording.frame(number, "" if self._is_single else f"{recording.name}_")

    def annotations(self, index: int) -> Annotations:
        if not self._has_reported_categories:
            self._has_reported_categories = True  # first: one broken file must not fail every frame
            self._report_own_categories()
        boxes = self._boxes(index)
        frame = self.frame(index)
        if boxes is not None and frame.has_pose:
            boxes = boxes.moved(frame.world_from_ego)
        return Annotations(boxes, rasters=self._rasters(index))

    @cached_property
    def timeline(self) -> Timeline:
        times = np.concatenate([each.poses.times for each in self.recordings])
        poses = np.concatenate([each.poses.world_from_ego for each in self.recordings])
        return Timeline(self.scenes, times, poses)

    def categories(self, indices: Array) -> set[str]:
        labelled = filter(None, map(self._boxes, indices))
        return {name for boxes in labelled for name in boxes.categories.tolist()}

    def map_layers(self, indices: Array) -> set[str]:
        return set()

    def rasters(self, indices: Array) -> set[str]:
        return {name for index in indices for name in self._rasters(index)}

    def own_splits(self) -> dict[str, list[str]]:
        spelled = {composed(each.name): each.name for each in self.recordings}
        return {
            split: [spelled.get(composed(scene), scene) for scene in scenes]
            for split, scenes in read_splits(self.root).items()
        }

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
        """In the ego frame."""
        recording, number = self._frames[index]
        path = recording.box_files.get(composed(recording.shots[number].name))
        return read_boxes(path) if path else None

    def _rasters(self, index: int) -> dict[str, Raster]:
        recording, number = self._frames[index]
        shot = composed(recording.shots[number].name)
        return {name: files[shot] for name, files in recording.rasters.items() if shot in files}


@dataclass(frozen=True)
class Recording:
    """One drive, with its cameras' images matched into frames."""

    path: Path  # a folder, or one camera's file
    given_rig: Rig
    rig: Rig  # those of its cameras that the dataset has images of
    shots: list[Shot]
    poses: ShotPoses

    @classmethod
    def open(cls, path: Path, rig: Rig) -> "Recording":
        sources = camera_sources(path, rig)
        with concerning(path):
            shots = match_shots(sources)
        report_missing_images(path, shots, list(sources))
        file = _poses_file(path)
        poses = read_shot_poses(file, shots, rig) if file else ShotPoses.unknown(shots)
        return cls(path, rig, rig, shots, poses)

    def frame(self, number: int, prefix: str) -> Frame:
        """`prefix` makes its name unique among several recordings."""
        shot = self.shots[number]
        seconds = float(self.poses.times[number])
        time = None if math.isnan(seconds) else seconds
        name = prefix + shot.name
        if math.isnan(self.poses.world_from_ego[number, 0, 0]):
            return Frame(name, shot.images, self.rig, time=time, scene=self.name)
        pose = frozen(self.poses.world_from_ego[number])
        exposures = dict.fromkeys(shot.images, pose)
        for camera, delay in shot.delays.items():
            if delay and camera in self.poses.exposures:
                exposures[camera] = frozen(self.poses.exposures[camera][number])
        return Frame(name, shot.images, self.rig, pose, exposures, time, self.name)

    @cached_property
    def name(self) -> str:
        """As the user wrote it: a link named `val` is for validation, wherever it leads."""
        path = Path(os.path.abspath(self.path))  # noqa: PTH100
        return path.name if path.is_dir() else path.stem

    @cached_property
    def box_files(self) -> dict[str, Path]:
        """By the frame's name, composed."""
        folder = entry_named(self.path, "boxes")
        return self._label_files(folder, ".json") if folder else {}

    @cached_property
    def rasters(self) -> dict[str, dict[str, Raster]]:
        """By class, and then by the frame's name, both composed."""
        labels = entry_named(self.path, "labels")
        rasters = {}
        for folder in filter(Path.is_dir, visible_entries(labels) if labels else []):
            files = self._label_files(folder, ".png")
            ignores_white = white_is_ignored(sorted(files.values()))
            rasters[composed(folder.name)] = {
                frame: Raster(path, ignores_white) for frame, path in files.items()
            }
        return rasters

    def _label_files(self, folder: Path, suffix: str) -> dict[str, Path]:
        """A label that no frame finds would leave that frame unlabelled without a word."""
        entries = visible_entries(folder)
        files = files_by_stem(entries, suffix)
        frames = {composed(shot.name) for shot in self.shots}
        unlabelled = frames - set(files)
        unused = [path for frame, path in files.items() if frame not in frames]
        unused += [path for path in entries if composed(path.stem) in unlabelled]
        if unused:
            notice(
                f"{folder}: passing over {len(unused)} of its files, such as {unused[0].name}; "
                f"labels are named for their frames, as in {self.shots[0].name}{suffix}."
            )
        return files


def rig_file_for(path: Path) -> Path:
    """Where a recording keeps its rig: in its folder, or beside its one file."""
    return (path if path.is_dir() else path.parent) / "rig.yaml"


def _find_recordings(root: Path, rig: Rig | None) -> list[Recording]:
    shared_rig = rig or _rig_of(root)
    if not root.is_dir():
        if not shared_rig:
            raise InputError(f"{root}: give --rig, a rig file with the camera that took this")
        return [Recording.open(root, shared_rig)]
    subfolders = {}
    for folder in filter(Path.is_dir, visible_entries(root)):
        own_rig = rig or _rig_of(folder) or shared_rig
        if own_rig and has_cameras(folder, own_rig):
            subfolders[folder] = own_rig
    if shared_rig and (has_cameras(root, shared_rig) or not subfolders):
        return [Recording.open(root, shared_rig)]
    if not subfolders:
        raise InputError(
            f"{root}: neither nuScenes tables, a bag, KITTI's calibration nor a rig.yaml here; "
            "for your own cameras, give --rig"
        )
    return [
        Recording.open(folder, own_rig)
        for folder, own_rig in subfolders.items()
        if not _holds_depth_labels(folder, subfolders)
    ]


def _narrowed(recordings: list[Recording]) -> list[Recording]:
    """Without the cameras that none of them has images of."""
    present = {camera for each in recordings for shot in each.shots for camera in shot.images}
    return [
        replace(each, rig=each.rig.subset([name for name in each.rig if name in present]))
        for each in recordings
    ]


def _holds_depth_labels(folder: Path, recordings: Iterable[Path]) -> bool:
    """They lie as a recording's images do, but are named for the other recordings' frames."""
    prefixes = tuple(f"{other.name}_" for other in recordings if other != folder)
    maps = (path for path in folder.glob("*/[!.]*") if path.suffix in (".png", ".pfm"))
    first = next(maps, None)
    if first is None or not first.name.startswith(prefixes):
        return False
    return all(path.name.startswith(prefixes) for path in maps if path.parent == first.parent)


def _rig_of(path: Path) -> Rig | None:
    file = rig_file_for(path)
    return Rig.load(file) if file.is_file() else None


def _poses_file(folder: Path) -> Path | None:
    files = [file for name in POSES_FILES if (file := entry_named(folder, name))]
    if len(files) > 1:
        notice(f"{folder}: taking the poses from {files[0].name}, and not from {files[1].name}.")
    return files[0] if files else None


def report_missing_images(path: Path, shots: list[Shot], cameras: list[str]) -> None:
    gaps = []
    for camera in cameras:
        lacking = [camera not in shot.images for shot in shots]
        if any(lacking):
            gaps.append(f"{camera} in {listed(shots, lacking)}")
    if gaps:
        incomplete = sum(len(shot.images) < len(cameras) for shot in shots)
        notice(
            f"{path}: {incomplete} of {len(shots)} frames lack a camera, and use the others: "
            f"{'; '.join(gaps)}."
        )
