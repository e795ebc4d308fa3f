"""One pass over a dataset's images and labels, which keeps nothing of a frame but its faults."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import cv2

from bev.arrays import Array, Size, size_of
from bev.calibration.health import CameraWatch, Thumbnail
from bev.datasets.dataset import Dataset
from bev.datasets.validation import check_annotations
from bev.errors import InputError, concerning
from bev.io.images import decode, read_encoded, read_image
from bev.structures.frame import Frame, Raster
from bev.threads import thread_map

_INSPECTED_WIDTH = 192  # pixels, at least
_LISTED_RUNS = 8
_MOST_REPEATS = 3  # of one message from `Dataset.annotations`


@dataclass
class FrameList:
    """The frames that share a fault, as runs of consecutive ones. Only the first are named."""

    example: str = ""  # the first frame's own message
    count: int = 0
    _runs: list[list[str]] = field(default_factory=list)
    _unlisted: int = 0
    _last: int = -2

    def add(self, index: int, name: str, message: str = "") -> None:
        """Frames come in order."""
        follows = index == self._last + 1
        if follows and not self._unlisted:
            self._runs[-1][1:] = [name]
        elif len(self._runs) < _LISTED_RUNS:
            self._runs.append([name])
        else:
            self._unlisted += 1
        self.example = self.example or message
        self.count += 1
        self._last = index

    def __str__(self) -> str:
        runs = ", ".join(" to ".join(run) for run in self._runs)
        if self.count == 1:
            return f"frame {runs}"
        return f"{self.count} frames ({runs}{', ...' if self._unlisted else ''})"


class _Watch(CameraWatch):
    """Collects the faults of each frame, in place of giving notice once."""

    def __init__(self) -> None:
        super().__init__(edits=False)
        self.found: dict[str, str] = {}

    def report(self, name: str, fault: str) -> None:
        self.found[name] = fault


class CameraInspection:
    """Follows one scene, by the rules by which `predict` leaves a camera out."""

    def __init__(self) -> None:
        self._watch = _Watch()
        # By camera and kind of fault.
        self._faults: dict[tuple[str, str], FrameList] = defaultdict(FrameList)
        self._absent: dict[str, FrameList] = defaultdict(FrameList)
        self._present: set[str] = set()

    def add(self, index: int, frame: Frame) -> dict[str, Array]:
        """Returns the pictures of the cameras that work, shrunk."""
        pictures = {}
        results = thread_map(partial(_read, frame), frame.images)
        for name, result in zip(frame.images, results, strict=True):
            if isinstance(result, str):
                kind = _kind_of(result, frame.images[name])
                self._faults[name, kind].add(index, frame.name, result)
            else:
                pictures[name] = result
        self._present.update(frame.images)
        for name in frame.rig:
            if name not in frame.images:
                self._absent[name].add(index, frame.name)

        thumbnails = {name: Thumbnail.of(picture) for name, picture in pictures.items()}
        self._watch.found.clear()
        working = self._watch.working(thumbnails, (), frame.world_from_ego)
        for name, fault in self._watch.found.items():
            self._faults[name, fault].add(index, frame.name)
        return {name: pictures[name] for name in working}

    def faults(self) -> Iterator[str]:
        """A message for each camera and kind of fault."""
        for (name, kind), frames in self._faults.items():
            if frames.example:
                yield f"camera '{name}', {frames}: {frames.example}"
            else:
                yield f"camera '{name}' is {kind} in {frames}"

    def notes(self) -> Iterator[str]:
        """Dropped images are no fault: such a frame uses the other cameras."""
        for name, frames in self._absent.items():
            if name in self._present:
                yield f"camera '{name}' has no image in {frames}"


class LabelInspection:
    """Follows the whole dataset."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._faults: dict[str, FrameList] = defaultdict(FrameList)
        self._raster_sizes: dict[Size, FrameList] = defaultdict(FrameList)
        self._refusals: dict[str, list[str]] = defaultdict(list)  # by message, each frame's scene
        self._given_up: set[str] = set()  # scenes

    def add(self, index: int, frame: Frame) -> None:
        """Read the frame's labels, and each of their rasters."""
        if frame.scene in self._given_up:
            return
        try:
            annotations = self._dataset.annotations(index)
        except InputError as error:
            self._refused(str(error), frame.scene)
            return
        try:
            check_annotations(annotations, frame)
        except InputError as error:
            self._faults[_kind_of(str(error))].add(index, frame.name, str(error))
            return
        for name, raster in annotations.rasters.items():
            source = raster.path if isinstance(raster, Raster) else f"raster '{name}'"
            try:
                size = _raster_size(raster)
            except InputError as error:
                self._faults[name + _kind_of(str(error), source)].add(index, frame.name, str(error))
            else:
                self._raster_sizes[size].add(index, frame.name, str(source))

    def faults(self) -> Iterator[str]:
        """A message for each kind of fault."""
        yield from self._refusals
        for frames in self._faults.values():
            yield f"labels of {frames}: {frames.example}"
        sizes = sorted(self._raster_sizes.items(), key=lambda item: -item[1].count)
        for (width, height), frames in sizes[1:]:
            usual_width, usual_height = sizes[0][0]
            yield (
                f"labels of {frames}: {frames.example} is {width} x {height}, and most rasters "
                f"are {usual_width} x {usual_height}; a label raster has one pixel a cell"
            )

    def notes(self) -> Iterable[str]:
        """That some labels went unread, if so."""
        if self._given_up:
            return ["a fault keeps other labels from being read; mend it, and check again"]
        return []

    def _refused(self, message: str, scene: str) -> None:
        """A dataset may read all its labels before it gives any, and fail anew at every frame."""
        scenes = self._refusals[message]
        scenes.append(scene)
        if len(scenes) >= _MOST_REPEATS:
            self._given_up.add(scene)
        if len(scenes) > _MOST_REPEATS:  # so it is not this scene's alone
            self._given_up.update(self._dataset.scenes.tolist())


def shrink_to(width: int, least: int) -> int:
    """The largest power of two that leaves a picture `least` pixels wide."""
    return 1 << max((width // least).bit_length() - 1, 0)


def _read(frame: Frame, name: str) -> Array | str:
    """The picture, or what is wrong with it."""
    size = frame.rig[name].size
    try:
        return read_image(frame.images[name], size, shrink_to(size[0], _INSPECTED_WIDTH))
    except InputError as error:
        return str(error)


def _raster_size(raster: Raster | Array) -> Size:
    if not isinstance(raster, Raster):
        return size_of(raster)
    with concerning(raster.path):
        return size_of(decode(read_encoded(raster.path), cv2.IMREAD_UNCHANGED))


def _kind_of(message: str, source: object = "") -> str:
    """What the messages of one fault in many frames share."""
    name = str(source) if isinstance(source, str | os.PathLike) else ""
    return re.sub(r"\d+", "", message.replace(name, ""))
