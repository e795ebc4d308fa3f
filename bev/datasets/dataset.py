"""What every dataset gives: frames, grouped in scenes, grouped in splits."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, notice, unknown
from bev.io.documents import read_json
from bev.structures.frame import Annotations, Frame

EVERYTHING = "all"


class Dataset(ABC):
    """Frames are numbered scene by scene, in order of time."""

    root: Path
    scenes: Array  # (frames,): the name of each frame's scene

    def __len__(self) -> int:
        return len(self.scenes)

    @abstractmethod
    def frame(self, index: int) -> Frame: ...

    @abstractmethod
    def annotations(self, index: int) -> Annotations: ...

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

    def ego_poses(self) -> tuple[Array, Array] | None:
        """Each frame's time in seconds and its (x, y, yaw) in the world, if the data has poses."""
        return None

    def lidar(self, index: int) -> Array | None:
        """(n, 3) in the world, if the frame has a scan."""
        return None

    def conditions(self, index: int) -> list[str]:
        """Which of day, night and rain the frame is known to be."""
        return []

    def scenes_of(self, split: str) -> set[str]:
        """Those of a split's scenes that this data holds. `a+b` is two splits together."""
        present = set(self._frame_counts)
        if split == EVERYTHING:
            return present
        splits, own = self._splits
        if split not in splits:
            if "+" in split:
                return {scene for part in split.split("+") for scene in self.scenes_of(part)}
            raise InputError(f"{self.root}: {unknown('split', split, [*splits, EVERYTHING])}")
        for scene in own.get(split, ()):
            if scene not in present:
                raise InputError(
                    f"{self.root}: splits.json, '{split}': {unknown('scene', scene, sorted(present))}"
                )
        return present & set(splits[split])

    def select(self, split: str, images: bool = True) -> Array:
        """The indices of a split's frames. Unless `images` is false, scenes that have none are left out."""
        return self.frames_in(self.scenes_of(split), split, images)

    def frames_in(self, scenes: set[str], split: str, images: bool = True) -> Array:
        """As `select`, for any scenes; `split` names them in messages."""
        if not scenes:
            raise InputError(
                f"{self.root}: split '{split}' is empty: none of its scenes is in this data"
            )
        kept = {scene for scene in scenes if not images or self.has_images(scene)}
        if not kept:
            example = next(iter(self.frame(self._first_frames[min(scenes)]).images.values()))
            raise InputError(
                f"{self.root}: no scene of split '{split}' has its images ({example} is missing); "
                "unpack the archives that hold them, or choose another split"
            )
        if absent := scenes - kept - self._reported_absent:
            self._reported_absent.update(absent)
            notice(
                f"Leaving out {len(scenes - kept)} of the {len(scenes)} scenes of '{split}': their images are not in "
                f"{self.root}, as after a partial download."
            )
        return np.flatnonzero(np.isin(self.scenes, list(kept)))

    def has_images(self, scene: str) -> bool:
        """Whether any image of the scene's first, middle or last frame is there. A download splits between scenes."""
        first, count = self._first_frames[scene], self._frame_counts[scene]
        frames = map(self.frame, (first, first + count // 2, first + count - 1))
        sources = (source for frame in frames for source in frame.images.values())
        return any(not isinstance(source, Path) or source.exists() for source in sources)

    @cached_property
    def _splits(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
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

    def own_splits(self) -> dict[str, list[str]]:
        return {}


def read_splits(folder: Path) -> dict[str, list[str]]:
    path = folder / "splits.json"
    return read_json(path, dict[str, list[str]]) if path.exists() else {}


def describe(dataset: Dataset, split: str, indices: Sequence[int] | Array) -> str:
    return f"{dataset.root.resolve().name}, split '{split}', {len(indices)} frames"
