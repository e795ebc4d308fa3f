"""What every dataset gives: frames, grouped in scenes, grouped in splits."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets import validation
from bev.errors import InputError, concerning, notice, unknown
from bev.geometry.poses import yaw_of
from bev.io.documents import read_written_json
from bev.io.names import entry_named
from bev.structures.frame import IGNORED, LONGEST_GAP, Annotations, Frame, Raster

EVERYTHING = "all"
ONLY_SCENE = "scene"  # of frames that name none


class Timeline(NamedTuple):
    """When and where each frame was taken."""

    scenes: Array  # (frames,) names
    times: Array  # (frames,) seconds; NaN where unknown
    world_from_ego: Array  # (frames, 4, 4); NaN where unknown


class _LabelNames(NamedTuple):
    """What one frame has labels for."""

    categories: frozenset[str]
    map_layers: frozenset[str]
    rasters: frozenset[str]
    raster_values: frozenset[tuple[str, int]]  # each array's class with each value that it holds


class Dataset(ABC):
    """Frames, numbered scene by scene in order of time, and their labels.

    A subclass defines `__len__`, `frame` and, to train or score, `annotations`. Everything else
    is derived from those, by one pass over the frames that also checks them; a large dataset
    overrides what it can answer sooner. Each scene is a split of its own name, so that scenes
    named `val` or `val_2` are held out. `own_splits` draws up others.
    """

    def __len__(self) -> int:
        return len(self.scenes)

    @abstractmethod
    def frame(self, index: int) -> Frame:
        """This is called often: give images as files or functions, which are read on demand."""

    def annotations(self, index: int) -> Annotations:
        """The frame's labels; by default, none."""
        return Annotations()

    def lidar(self, index: int) -> Array | None:
        """(n, 3) points in the world, if the frame has a scan."""
        return None

    def conditions(self, index: int) -> list[str]:
        """Which of day, night and rain the frame is known to be."""
        return []

    @cached_property
    def root(self) -> Path:
        """The data's folder, which also names it in messages; by default, the name of the class."""
        return Path(type(self).__name__)

    # Time and pose

    @cached_property
    def scenes(self) -> Array:
        """(frames,): the name of each frame's scene."""
        if type(self).__len__ is Dataset.__len__:
            raise InputError(f"{self.root}: define __len__, the number of frames")
        return self.timeline.scenes

    @cached_property
    def timeline(self) -> Timeline:
        """Every frame's scene, time and pose."""
        count = len(self)
        if not count:
            raise InputError(f"{self.root} has no frames")
        names = []
        scenes = []
        times = np.full(count, np.nan)
        world_from_ego = np.full((count, 4, 4), np.nan)
        for index in range(count):
            frame = self._checked_frame(index)
            names.append(frame.name)
            scenes.append(frame.scene or ONLY_SCENE)
            if frame.time is not None:
                times[index] = frame.time
            if frame.has_pose:
                world_from_ego[index] = frame.world_from_ego
        with concerning(self.root):
            validation.check_names(names)
            validation.check_scenes(scenes)
        return Timeline(np.array(scenes), times, world_from_ego)

    def past(self, index: int, count: int | None = None) -> Array:
        """The indices of the frames that lead up to this one, oldest first; at most `count`.

        They stop at the start of the scene, and at a jump in time: a gap over LONGEST_GAP, or a
        clock that does not advance. Frames without times are taken to follow one another.
        """
        index = range(len(self))[index]
        first = self._stretch_starts[index]
        return np.arange(first if count is None else max(first, index - count), index)

    def ego_poses(self) -> tuple[Array, Array] | None:
        """(frames,) seconds and (frames, 3) x, y and yaw in the world; None if no frame has both.

        A frame without a pose has NaN for one, and so has every frame of a scene that lacks a time.
        """
        scenes, times, poses = self.timeline
        is_untimed = np.isin(scenes, np.unique(scenes[np.isnan(times)]))
        planar = np.column_stack([poses[:, :2, 3], yaw_of(poses)])
        planar[is_untimed] = np.nan
        return None if np.isnan(planar).all() else (np.where(is_untimed, np.nan, times), planar)

    # What is labelled

    def categories(self, indices: Array) -> set[str]:
        """The box categories that occur in these frames."""
        return {name for labels in self._label_names(indices) for name in labels.categories}

    def map_layers(self, indices: Array) -> set[str]:
        """The map layers that these frames have. This may have to read the maps."""
        return {name for labels in self._label_names(indices) for name in labels.map_layers}

    def rasters(self, indices: Array) -> set[str]:
        """The classes that any of these frames has a label raster for."""
        frames = self._label_names(indices)
        names = {name for labels in frames for name in labels.rasters}
        for name in sorted(names):
            if self._holds(frames, name, IGNORED) and not self._holds(frames, name, 1):
                self._refuse_white_masks(name)
        return names

    # Splits

    def own_splits(self) -> dict[str, list[str]]:
        """The splits that the user drew up: scene names, by split."""
        return {}

    def splits(self) -> dict[str, list[str]]:
        """Scene names by split: the user's own splits first, then each scene by itself."""
        own = self.own_splits()
        return own | {name: [name] for name in sorted(self._frame_counts) if name not in own}

    def scenes_of(self, split: str) -> set[str]:
        """Those of a split's scenes that this data holds. `a+b` is two splits together."""
        present = set(self._frame_counts)
        if split == EVERYTHING:
            return present
        splits, own = self._known_splits
        if split not in splits:
            if "+" in split:
                return {scene for part in split.split("+") for scene in self.scenes_of(part)}
            raise InputError(f"{self.root}: {unknown('split', split, [*splits, EVERYTHING])}")
        for scene in own.get(split, ()):
            if scene not in present:
                fault = unknown("scene", scene, sorted(present))
                raise InputError(f"{self.root}: {self.splits_source}, '{split}': {fault}")
        return present & set(splits[split])

    splits_source = "own_splits()"  # where the user states them, for messages

    def select(self, split: str, images: bool = True) -> Array:
        """The indices of a split's frames. With `images`, scenes that have none are left out."""
        return self.frames_in(self.scenes_of(split), split, images)

    def frames_in(self, scenes: set[str], split: str, images: bool = True) -> Array:
        """As `select`, for any scenes; `split` names them in messages."""
        if not scenes:
            raise InputError(
                f"{self.root}: split '{split}' is empty: none of its scenes is in this data"
            )
        kept = {scene for scene in scenes if not images or self.has_images(scene)}
        if not kept:
            example = self.frame(self._first_frames[min(scenes)]).image_files[0]
            raise InputError(
                f"{self.root}: no scene of split '{split}' has its images ({example} is missing); "
                "unpack the archives that hold them, or choose another split"
            )
        absent = scenes - kept
        if absent - self._reported_absent:
            self._reported_absent.update(absent)
            notice(
                f"Leaving out {len(absent)} of the {len(scenes)} scenes of '{split}': "
                f"their images are not in {self.root}, as after a partial download."
            )
        return np.flatnonzero(np.isin(self.scenes, list(kept)))

    def has_images(self, scene: str) -> bool:
        """Whether any image of the scene's first, middle or last frame is there.

        That is enough, because a download's archives split between scenes.
        """
        first = self._first_frames[scene]
        count = self._frame_counts[scene]
        for index in (first, first + count // 2, first + count - 1):
            frame = self.frame(index)
            files = frame.image_files
            if len(files) < len(frame.images) or any(file.exists() for file in files):
                return True
        return False

    def _checked_frame(self, index: int) -> Frame:
        with concerning(f"{self.root}: frame({index})"):
            frame = self.frame(index)
            validation.check_frame(frame)
        return frame

    def _label_names(self, indices: Array) -> set[_LabelNames]:
        """Each frame's annotations are read and checked once."""
        known = self._label_names_by_frame
        for index in map(int, indices):
            if index not in known:
                frame = self.frame(index)
                with concerning(f"{self.root}: annotations({index})"):
                    annotations = self.annotations(index)
                    validation.check_annotations(annotations, frame)
                known[index] = _names_in(annotations)
        return {known[index] for index in map(int, indices)}

    @staticmethod
    def _holds(frames: set[_LabelNames], raster: str, value: int) -> bool:
        return any((raster, value) in labels.raster_values for labels in frames)

    def _refuse_white_masks(self, raster: str) -> None:
        """Masks of 0 and 255 would train as if the class were nowhere."""
        if not self._holds(self._label_names(np.arange(len(self))), raster, 1):
            raise InputError(
                f"{self.root}: raster '{raster}' is never 1, and {IGNORED} means unlabelled; "
                "give `mask > 0`"
            )

    @cached_property
    def _label_names_by_frame(self) -> dict[int, _LabelNames]:
        return {}

    @cached_property
    def _stretch_starts(self) -> Array:
        """(frames,): the first frame of the unbroken stretch that each is in."""
        times = self.timeline.times
        gaps = np.diff(times)
        is_untimed = np.isnan(times)
        follows = ((gaps > 0) & (gaps <= LONGEST_GAP)) | (is_untimed[1:] & is_untimed[:-1])
        follows &= self.scenes[1:] == self.scenes[:-1]
        starts = np.where(np.append(False, follows), 0, np.arange(len(times)))
        return np.maximum.accumulate(starts)

    @cached_property
    def _known_splits(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        return self.splits(), self.own_splits()

    @cached_property
    def _first_frames(self) -> dict[str, int]:
        names, firsts = np.unique(self.scenes, return_index=True)
        return dict(zip(names.tolist(), firsts.tolist(), strict=True))

    @cached_property
    def _frame_counts(self) -> dict[str, int]:
        return Counter(self.scenes.tolist())

    @cached_property
    def _reported_absent(self) -> set[str]:
        return set()


def _names_in(annotations: Annotations) -> _LabelNames:
    categories = [] if annotations.boxes is None else annotations.boxes.categories.tolist()
    raster_values = []
    for name, raster in annotations.rasters.items():
        if not isinstance(raster, Raster):
            raster_values += [(name, value) for value in (1, IGNORED) if (raster == value).any()]
    return _LabelNames(
        frozenset(categories),
        frozenset(annotations.map),
        frozenset(annotations.rasters),
        frozenset(raster_values),
    )


def read_splits(folder: Path) -> dict[str, list[str]]:
    """The folder's `splits.json`, if it has one."""
    path = entry_named(folder, "splits.json")
    return read_written_json(path, dict[str, list[str]]) if path else {}


def describe(dataset: Dataset, split: str, indices: Sequence[int] | Array) -> str:
    """A few words on some frames, for a model's metadata."""
    return f"{dataset.root.resolve().name}, split '{split}', {len(indices)} frames"
