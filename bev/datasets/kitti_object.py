"""KITTI's object benchmark: single frames from many drives."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from bev.arrays import Array, Size
from bev.datasets.dataset import Dataset, Timeline, read_splits
from bev.datasets.kitti_labels import read_objects
from bev.datasets.kitti_sensors import CalibrationFile, Mounts, images_by_stem, read_velodyne
from bev.datasets.splits import purpose_of
from bev.errors import InputError, notice
from bev.geometry.rig import Rig
from bev.io.documents import read_text
from bev.io.images import read_image
from bev.structures.frame import Annotations, Frame, LabelledView

PARTS = ("training", "testing")
_LEFT = "image_2"
_PROJECTIONS = {_LEFT: "P2", "image_3": "P3"}


class _Shot(NamedTuple):
    part: str
    stem: str
    images: dict[str, Path]


class KittiObject(Dataset):
    """Frames follow no order of time, so each is a scene of its own name.

    `parts` has the folders of `training` and of `testing` by name, as `open_kitti` finds them.
    """

    splits_source = "splits.json"

    def __init__(self, root: Path, parts: dict[str, dict[str, Path]]) -> None:
        self.root = root
        self._parts = parts
        self._shots = [shot for part in parts for shot in _find_shots(part, parts[part])]
        if not self._shots:
            raise InputError(f"{root}: KITTI's {_LEFT} folder has no images")
        self.scenes = np.array([_frame_name(shot.part, shot.stem) for shot in self._shots])
        self._calibrations: dict[int, tuple[Rig, Mounts]] = {}

    def frame(self, index: int) -> Frame:
        name = str(self.scenes[index])
        rig, _ = self._calibration(index)
        return Frame(name, self._shots[index].images, rig, scene=name)

    def annotations(self, index: int) -> Annotations:
        path = self._file(index, "label_2", ".txt")
        if not path.is_file():
            return Annotations()
        rig, mounts = self._calibration(index)
        boxes, dont_care = read_objects(path)
        view = LabelledView(rig[_LEFT], dont_care)
        return Annotations(boxes.moved(mounts.ego_from_rectified), view=view)

    def lidar(self, index: int) -> Array | None:
        _, mounts = self._calibration(index)
        return read_velodyne(self._file(index, "velodyne", ".bin"), mounts.ego_from_lidar)

    def conditions(self, index: int) -> list[str]:
        return ["day"]

    @cached_property
    def timeline(self) -> Timeline:
        count = len(self)
        return Timeline(self.scenes, np.full(count, np.nan), np.full((count, 4, 4), np.nan))

    def map_layers(self, indices: Array) -> set[str]:
        return set()

    def rasters(self, indices: Array) -> set[str]:
        return set()

    def has_images(self, scene: str) -> bool:
        return True  # the frames were found by them

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self.root) or self._image_sets

    def splits(self) -> dict[str, list[str]]:
        own = self.own_splits()
        parts: dict[str, list[str]] = {}
        for shot, scene in zip(self._shots, self.scenes.tolist(), strict=True):
            parts.setdefault(shot.part, []).append(scene)
        return own | {name: scenes for name, scenes in parts.items() if name not in own}

    def input_files(self) -> list[Path]:
        """The files and folders that it reads."""
        folders = [folder for part in self._parts.values() for folder in part.values()]
        return [*folders, *self._image_set_folders, self.root / "splits.json"]

    @cached_property
    def _image_set_folders(self) -> list[Path]:
        """`ImageSets` lies beside `training`, or beside the folder `object` that holds that."""
        home = next(iter(self._parts.values()))[_LEFT].absolute().parent.parent
        places = [self.root, home, home.parent] if home.name == "object" else [self.root, home]
        return [place / "ImageSets" for place in places if (place / "ImageSets").is_dir()][:1]

    @cached_property
    def _image_sets(self) -> dict[str, list[str]]:
        """Those frames of each list that the data has. A test list numbers `testing`'s frames."""
        present = set(self.scenes.tolist())
        splits = {}
        for folder in self._image_set_folders:
            for path in sorted(folder.glob("[!.]*.txt")):
                part = "testing" if purpose_of(path.stem) == "test" else "training"
                listed = [_frame_name(part, stem) for stem in read_text(path).split()]
                found = [name for name in listed if name in present]
                if part in self._parts and len(found) < len(listed):
                    notice(f"{path} lists {len(listed)} frames; {self.root} has {len(found)}.")
                if found:
                    splits[path.stem] = found
        return splits

    def _file(self, index: int, folder: str, suffix: str) -> Path:
        """The frame's file in one of its part's folders, which need not exist."""
        shot = self._shots[index]
        folders = self._parts[shot.part]
        return folders.get(folder, folders[_LEFT].with_name(folder)) / f"{shot.stem}{suffix}"

    def _calibration(self, index: int) -> tuple[Rig, Mounts]:
        if index not in self._calibrations:
            file = CalibrationFile.read(self._file(index, "calib", ".txt"))
            rectified_from_lidar = file.rotation("R0_rect") @ file.pose("Tr_velo_to_cam")
            mounts = Mounts.of(file.pose("Tr_imu_to_velo"), rectified_from_lidar)
            images = self._shots[index].images
            size = _size_of(images[_LEFT])
            rig = Rig({name: mounts.camera(file, _PROJECTIONS[name], size) for name in images})
            self._calibrations[index] = (rig, mounts)
        return self._calibrations[index]


def _find_shots(part: str, folders: dict[str, Path]) -> list[_Shot]:
    cameras = {name: images_by_stem(folders[name]) for name in _PROJECTIONS if name in folders}
    return [
        _Shot(part, stem, {name: files[stem] for name, files in cameras.items() if stem in files})
        for stem in cameras[_LEFT]
    ]


def _frame_name(part: str, stem: str) -> str:
    """Both parts number their frames from zero."""
    return stem if part == "training" else f"{part}_{stem}"


def _size_of(image: Path) -> Size:
    """The calibration does not give it, and it differs from day to day."""
    try:
        with Image.open(image) as opened:
            return opened.size
    except (OSError, Image.DecompressionBombError):
        height, width = read_image(image).shape[:2]  # which tells what is wrong with the file
        return width, height
