"""Bags as a dataset: their images paired into frames, each with its pose."""

import os
from collections import Counter
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.bags.cameras import read_rig
from bev.datasets.bags.contents import ImageTopic, read_contents, read_rgb
from bev.datasets.bags.finding import storage_files
from bev.datasets.bags.messages import NANOSECONDS, is_rectified
from bev.datasets.bags.poses import ego_track, poses_at
from bev.datasets.bags.settings import settings_files
from bev.datasets.bags.topics import topics_of_rig
from bev.datasets.dataset import Dataset, Timeline, read_splits
from bev.datasets.matching import match_times
from bev.errors import InputError, concerning, notice
from bev.geometry.rig import Rig
from bev.structures.frame import Frame

_ABSENT = -1
_MOST_LATENCY = 2.0  # seconds by which one camera's images may arrive later than another's
_NAME_DIGITS = 19  # of Unix time in nanoseconds; a simulator's clock is padded to them


class Bags(Dataset):
    """`root` is one bag, or holds `paths`. Each is a scene, and a split, of its name."""

    splits_source = "splits.json"

    def __init__(self, root: Path, paths: list[Path], rig: Rig | None = None) -> None:
        self.root = root
        self._is_single = paths == [root]
        self._bags = []
        for path in paths:
            with concerning(path):
                self._bags.append(Bag(path, rig))
        name, count = Counter(bag.name for bag in self._bags).most_common(1)[0]
        if count > 1:
            raise InputError(f"{root}: {count} bags are named '{name}'; keep one, or rename them")
        self._frames = [(bag, number) for bag in self._bags for number in range(len(bag.names))]
        self.scenes = np.array([bag.name for bag, _ in self._frames])

    def frame(self, index: int) -> Frame:
        bag, number = self._frames[index]
        return bag.frame(number, prefix="" if self._is_single else f"{bag.name}_")

    @cached_property
    def timeline(self) -> Timeline:
        times = np.concatenate([bag.times for bag in self._bags])
        poses = np.concatenate([bag.world_from_ego for bag in self._bags])
        return Timeline(self.scenes, times, poses)

    def categories(self, indices: Array) -> set[str]:
        return set()

    def map_layers(self, indices: Array) -> set[str]:
        return set()

    def rasters(self, indices: Array) -> set[str]:
        return set()

    def own_splits(self) -> dict[str, list[str]]:
        return {} if self._is_single else read_splits(self.root)

    def input_files(self) -> list[Path]:
        """The files that it reads, or would if they were there."""
        files = [self.root / "rig.yaml", self.root / "splits.json"] if self.root.is_dir() else []
        for bag in self._bags:
            files += [*storage_files(bag.path), *settings_files(bag.path)]
            if bag.path.is_dir():
                files.append(bag.path / "metadata.yaml")
        return files


class Bag:
    """One drive. It holds no pixels and no open file, so any process can take a copy.

    Attributes:
        names: of the frames: their stamps in nanoseconds.
        times: (frames,) seconds.
        world_from_ego: (frames, 4, 4); NaN where unknown.
    """

    def __init__(self, path: Path, rig: Rig | None) -> None:
        self.path = path
        self.name = Path(os.path.abspath(path)).name if path.is_dir() else path.stem  # noqa: PTH100
        contents = read_contents(path)
        self._settings = contents.settings
        if rig is None:
            self.rig, self._topics = read_rig(contents)
        else:
            self.rig = rig
            self._topics = topics_of_rig(contents, rig)
            self._report_double_undistortion()
        stamps = {camera: self._stamps(topic) for camera, topic in self._topics.items()}
        if not self._settings.stamps:
            self._refuse_other_clocks(stamps)
        self._pair(stamps)

        self.world_from_ego = np.full((len(self.times), 4, 4), np.nan)
        self._exposures: dict[str, Array] = {}  # by camera: (frames, 4, 4) `world_from_ego`
        track = ego_track(contents)
        if track is None:
            return
        self.world_from_ego = poses_at(track, self.times)
        for camera, images in self._images.items():
            poses = poses_at(track, stamps[camera][images] / NANOSECONDS)
            self._exposures[camera] = np.where(np.isnan(poses), self.world_from_ego, poses)
        unposed = np.isnan(self.world_from_ego[:, 0, 0]).sum()
        if unposed:
            notice(
                f"{path}: {unposed} of {len(self.times)} frames have no pose near them in time. "
                f"The poses run from {track.times[0]:.3f} to {track.times[-1]:.3f} s, "
                f"and the images from {self.times[0]:.3f} to {self.times[-1]:.3f} s."
            )

    def frame(self, number: int, prefix: str) -> Frame:
        """Its images are read on demand."""
        bits = self._settings.bits
        images = {}
        for camera, topic in self._topics.items():
            image = self._images[camera][number]
            if image != _ABSENT:
                address = topic.addresses[image]
                images[camera] = partial(read_rgb, self.path, topic.channel, address, bits)
        name = prefix + self.names[number]
        time = float(self.times[number])
        pose = self.world_from_ego[number]
        if np.isnan(pose[0, 0]):
            return Frame(name, images, self.rig, time=time, scene=self.name)
        exposures = {camera: self._exposures[camera][number] for camera in images}
        return Frame(name, images, self.rig, pose, exposures, time, self.name)

    def _stamps(self, topic: ImageTopic) -> Array:
        """(images,) nanoseconds. Some drivers never set the header's."""
        if self._settings.stamps == "recorded":
            return np.array(topic.log_times, np.int64)
        is_stuck = len(topic.stamps) > 1 and len(set(topic.stamps)) == 1
        if is_stuck or not any(topic.stamps):
            notice(
                f"{self.path}: {topic.name} has no header stamps; "
                "using the times at which its images were recorded."
            )
            return np.array(topic.log_times, np.int64)
        return np.array(topic.stamps, np.int64)

    def _pair(self, stamps: dict[str, Array]) -> None:
        """Group the images into frames. Of two images with one stamp, the first counts."""
        origin = min(own.min() for own in stamps.values())
        kept = {}
        seconds = {}
        names = {}
        for camera, own in stamps.items():
            distinct, kept[camera] = np.unique(own, return_index=True)
            seconds[camera] = ((distinct - origin) / NANOSECONDS).tolist()
            names[camera] = [str(stamp).zfill(_NAME_DIGITS) for stamp in distinct.tolist()]
            if len(distinct) < len(own):
                notice(
                    f"{self.path}: skipping {len(own) - len(distinct)} images of "
                    f"{self._topics[camera].name}, which repeat another's stamp."
                )
        matches = match_times(seconds, names)
        self.names = [match.name for match in matches]
        self.times = np.array([int(name) / NANOSECONDS for name in self.names])
        self._images = {}  # by camera: (frames,) which of its topic's images each frame has
        for camera in stamps:
            chosen = np.array([match.images.get(camera, _ABSENT) for match in matches])
            self._images[camera] = np.where(chosen == _ABSENT, _ABSENT, kept[camera][chosen])
        incomplete = sum(len(match.images) < len(stamps) for match in matches)
        if incomplete:
            notice(
                f"{self.path}: {incomplete} of {len(matches)} frames lack a camera, "
                "and use the others."
            )

    def _refuse_other_clocks(self, stamps: dict[str, Array]) -> None:
        """Images recorded together have stamps that lag the recorder's clock by about as much."""
        lags = {
            topic.name: np.median(np.array(topic.log_times) - stamps[camera]) / NANOSECONDS
            for camera, topic in self._topics.items()
        }
        first = min(lags, key=lags.__getitem__)
        last = max(lags, key=lags.__getitem__)
        if lags[last] - lags[first] > _MOST_LATENCY:
            raise InputError(
                f"{last} is stamped {lags[last] - lags[first]:.1f} s before the images of {first} "
                "that were recorded with it, so they are on different clocks; write "
                f"`stamps: recorded` in {settings_files(self.path)[0]} to go by the recorder's, "
                "or `stamps: header` if they are right"
            )

    def _report_double_undistortion(self) -> None:
        for camera, topic in self._topics.items():
            if is_rectified(topic.name) and any(self.rig[camera].lens.distortion):
                notice(
                    f"Check camera '{camera}': the rig gives it distortion, but {topic.name} is "
                    "rectified by its name; such images need the P of the calibration."
                )
