"""What every dataset gives: frames, grouped in scenes, grouped in splits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.images import ImageSource
from bev.documents import read_json
from bev.errors import InputError, unknown
from bev.geometry.boxes import Boxes
from bev.geometry.poses import IDENTITY
from bev.geometry.rig import Rig
from bev.geometry.road_map import MapLayer

EVERYTHING = "all"


@dataclass(frozen=True)
class Truth:
    """What is known about a frame; boxes and map layers are in the world frame."""

    boxes: Boxes | None = None
    map: Mapping[str, MapLayer] = field(default_factory=dict)  # by the map expansion's layer names
    rasters: Mapping[str, Path] = field(default_factory=dict)
    depths: Mapping[str, Callable[[], Array]] = field(default_factory=dict)  # by camera, in the simulator


@dataclass(frozen=True)
class Frame:
    name: str
    images: Mapping[str, ImageSource]
    rig: Rig
    world_from_ego: Array = field(default_factory=lambda: IDENTITY)
    # `world_from_ego` when each camera fired, for those that did not fire at the frame's own time.
    exposure_poses: Mapping[str, Array] = field(default_factory=dict)

    def seen_by(self, cameras: Collection[str]) -> "Frame":
        """With only those of its images."""
        if not (images := {name: image for name, image in self.images.items() if name in cameras}):
            raise InputError(f"frame {self.name} has none of the cameras {', '.join(cameras)}")
        return replace(self, images=images, rig=self.rig.subset(images))


class Dataset(ABC):
    """Frames are numbered scene by scene, in order of time."""

    root: Path
    scenes: Array  # (frames,): the name of each frame's scene

    def __len__(self) -> int:
        return len(self.scenes)

    @abstractmethod
    def frame(self, index: int) -> Frame: ...

    @abstractmethod
    def truth(self, index: int) -> Truth: ...

    @abstractmethod
    def categories(self, indices: Array) -> set[str]:
        """The box categories that occur in these frames."""

    def map_layers(self, indices: Array) -> set[str]:
        """The map layers that have any shape in these frames' locations. This may have to read the maps."""
        return set()

    def rasters(self, indices: Array) -> set[str]:
        """The classes that any of these frames has a label raster for."""
        return set()

    @abstractmethod
    def splits(self) -> dict[str, list[str]]:
        """Scene names by split, the user's own splits first."""

    def track(self) -> tuple[Array, Array] | None:
        """Each frame's time in seconds and its (x, y, yaw) in the world, if the data has poses."""
        return None

    def lidar(self, index: int) -> Array | None:
        """(n, 3) in the world, if the frame has a scan."""
        return None

    def conditions(self, index: int) -> list[str]:
        """Which of day, night and rain the frame is known to be."""
        return []

    def select(self, split: str) -> Array:
        splits = {**self.splits(), EVERYTHING: np.unique(self.scenes).tolist()}
        if split not in splits:
            raise InputError(f"{self.root}: {unknown('split', split, splits)}")
        indices = np.flatnonzero(np.isin(self.scenes, splits[split]))
        if not len(indices):
            raise InputError(f"{self.root}: split '{split}' is empty: none of its scenes is in this data")
        return indices

    def default_split(self, purpose: str) -> str:
        """The first split with frames that is named for `purpose` ("train" or "val"), else everything."""
        for name, scenes in self.splits().items():
            words = name.lower().replace("-", "_").split("_")
            named = any(word.startswith(purpose) and word != "trainval" for word in words)
            if named and (name in self.own_splits() or np.isin(self.scenes, scenes).any()):
                return name
        return EVERYTHING

    def own_splits(self) -> dict[str, list[str]]:
        return {}


def read_splits(folder: Path) -> dict[str, list[str]]:
    path = folder / "splits.json"
    return read_json(path, dict[str, list[str]]) if path.exists() else {}


def describe(dataset: Dataset, split: str, indices: Sequence[int] | Array) -> str:
    return f"{dataset.root.resolve().name}, split '{split}', {len(indices)} frames"
