"""Bags as recordings: frames with poses, and the labels that lie beside them."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.datasets.bags.cameras import read_rig
from bev.datasets.bags.contents import Contents, ImageTopic, read_contents
from bev.datasets.bags.finding import storage_files
from bev.datasets.bags.messages import is_rectified
from bev.datasets.bags.pairing import pair_images
from bev.datasets.bags.poses import shot_poses
from bev.datasets.bags.settings import settings_files
from bev.datasets.bags.topics import topics_of_rig
from bev.datasets.recordings import Recording, Recordings, report_missing_images
from bev.errors import InputError, concerning, notice
from bev.geometry.rig import Rig


class Bags(Recordings):
    """`root` is one bag, or holds `paths`. Each is a scene, and a split, of its name.

    It holds no pixels and no open file, so any process can take a copy.
    """

    def __init__(self, root: Path, paths: list[Path], rig: Rig | None = None) -> None:
        self.root = root
        self._paths = paths
        self.recordings = [Bag.open(path, rig) for path in paths]
        name, count = Counter(bag.name for bag in self.recordings).most_common(1)[0]
        if count > 1:
            raise InputError(f"{root}: {count} bags are named '{name}'; keep one, or rename them")
        self._is_single = paths == [root]
        self._frames = [(bag, shot) for bag in self.recordings for shot in range(len(bag.shots))]
        self.scenes = np.array([bag.name for bag, _ in self._frames])
        self._has_reported_categories = False

    def input_files(self) -> list[Path]:
        """The files that it reads, or would if they were there."""
        files = [file for bag in self._paths for file in storage_files(bag) + settings_files(bag)]
        for bag in self.recordings:
            files += [bag.path / "boxes", *bag.path.glob("labels/[!.]*")]
        return files


@dataclass(frozen=True)
class Bag(Recording):
    """One drive. `path` is the folder of its labels: its own, or one of its name beside it."""

    @classmethod
    def open(cls, path: Path, rig: Rig | None) -> "Bag":
        with concerning(path):
            contents = read_contents(path)
            if rig is None:
                rig, topics = read_rig(contents)
            else:
                topics = topics_of_rig(contents, rig)
                _report_double_undistortion(contents, rig, topics)
            shots = pair_images(contents, topics)
            poses = shot_poses(contents, shots)
        report_missing_images(path, shots, list(topics))
        folder = path if path.is_dir() else path.with_suffix("")
        return cls(folder, rig, rig.subset(topics), shots, poses)

    @cached_property
    def name(self) -> str:
        return Path(os.path.abspath(self.path)).name  # noqa: PTH100


def _report_double_undistortion(
    contents: Contents, rig: Rig, topics: dict[str, ImageTopic]
) -> None:
    for camera, topic in topics.items():
        if is_rectified(topic.name) and any(rig[camera].lens.distortion):
            notice(
                f"Check camera '{camera}': the rig gives it distortion, but {topic.name} in "
                f"{contents.path} is rectified by its name; such images need the calibration's P."
            )
