"""Data in the nuScenes layout, read without the devkit."""

import re
import zlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset, read_splits
from bev.datasets.lidar_scans import read_scan
from bev.datasets.nuscenes_layout import Layout, SensorFiles, find_tables, is_test_set
from bev.datasets.nuscenes_map import CityMap
from bev.datasets.nuscenes_times import checked_times
from bev.datasets.table_cache import cached_tables
from bev.errors import concerning, notice
from bev.geometry.camera import Camera
from bev.geometry.lenses import PINHOLE, make_lens
from bev.geometry.poses import make_pose, rotation_matrices, transform, yaw_of
from bev.geometry.rig import Rig
from bev.io.documents import read_json
from bev.io.images import read_image
from bev.structures.boxes import Boxes
from bev.structures.classes import standard_category
from bev.structures.frame import Annotations, Frame

__all__ = ["NuScenes", "find_tables", "official_splits"]

_OWN_ROOF = 2.0  # metres; nearer lidar returns are of the vehicle itself
_LYFT_HOLDS_OUT_ONE_IN = 5


def official_splits() -> dict[str, list[str]]:
    """The scene names of nuScenes' own splits."""
    ranges = read_json(
        Path(__file__).with_name("official_splits.json"), dict[str, list[tuple[int, int]]]
    )
    return {
        name: [f"scene-{number:04}" for first, last in spans for number in range(first, last + 1)]
        for name, spans in ranges.items()
    }


class NuScenes(Dataset):
    """nuScenes, Lyft or T4, from what `find_tables` gives. A frame is a keyframe, named by its sample's token."""

    def __init__(self, root: Path, tables: Path | Mapping[str, Path], quiet: bool = False) -> None:
        self.root = root
        self._layout = Layout(root, tables)
        self._folder = tables if isinstance(tables, Path) else root
        self._files = SensorFiles(self._layout)
        self._tables = cached_tables(self._layout)
        self.scenes = self._tables.scenes
        self._category_names = np.array(
            [standard_category(name) for name in self._tables.category_names.tolist()], str
        )
        # nuScenes' tables cannot hold lens distortion; a rig file beside them can.
        rig = root / "rig.yaml"
        self._lenses = (
            {name: camera.lens for name, camera in Rig.load(rig).items()} if rig.is_file() else {}
        )
        self._cameras: dict[tuple[int, int, int], Camera] = {}
        self._maps: dict[str, CityMap] = {}
        if not quiet:
            self._report_left_out()

    def __reduce__(self) -> tuple[type["NuScenes"], tuple[object, ...]]:
        return NuScenes, (*self._layout, True)  # a spawned loader maps the index, and gets no copy

    def frame(self, index: int) -> Frame:
        tables = self._tables
        rows = slice(*tables.image_starts[index : index + 2])
        calibrations = tables.image_calibrations[rows].tolist()
        names = tables.channels[calibrations].tolist()
        images = [self._files.path(file) for file in tables.image_files[rows]]
        cameras = map(self._camera, calibrations, tables.image_sizes[rows].tolist(), images)
        return Frame(
            name=str(tables.tokens[index]),
            images=dict(zip(names, images, strict=True)),
            rig=Rig(dict(zip(names, cameras, strict=True))),
            world_from_ego=_matrices(tables.ego_poses[index]),
            exposure_poses=dict(zip(names, _matrices(tables.image_ego_poses[rows]), strict=True)),
        )

    def annotations(self, index: int) -> Annotations:
        tables = self._tables
        rows = slice(*tables.box_starts[index : index + 2])
        categories = self._category_names[tables.box_categories[rows]]
        boxes = Boxes(
            _matrices(tables.box_poses[rows]),
            tables.box_sizes[rows],
            categories,
            tables.box_hidden[rows],
        )
        return Annotations(
            boxes if tables.annotated[index] else None, self._map(tables.locations[index])
        )

    def lidar(self, index: int) -> Array | None:
        tables = self._tables
        path = self._files.path(tables.lidar_files[index])
        if not path.is_file() or not path.stat().st_size:
            return None
        info = tables.lidar_info_files[index]
        points = read_scan(path, self._files.path(info) if info else None)
        pose = _matrices(tables.ego_poses[index]) @ _matrices(
            tables.mounts[tables.lidar_calibrations[index]]
        )
        return transform(pose, points[np.hypot(*points.T[:2]) > _OWN_ROOF])

    def conditions(self, index: int) -> list[str]:
        words = re.findall(
            "[a-z]+", self._tables.descriptions[self._tables.description_rows[index]].lower()
        )
        if not words:
            return []
        light = "night" if "night" in words else "day"
        return [light, "rain"] if "rain" in words else [light]

    def categories(self, indices: Array) -> set[str]:
        tables = self._tables
        chosen = np.repeat(np.isin(np.arange(len(self)), indices), np.diff(tables.box_starts))
        return set(self._category_names[np.unique(tables.box_categories[chosen])].tolist())

    def map_layers(self, indices: Array) -> set[str]:
        maps = [self._map(location) for location in np.unique(self._tables.locations[indices])]
        for city in maps:
            city.report_faults()
        return {name for city in maps for name in city}

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self._folder)

    def splits(self) -> dict[str, list[str]]:
        own = self.own_splits()
        official = self._lyft_splits() if self.scenes[0].startswith("host-") else official_splits()
        # The mini splits cut across the full ones, so each version's own come first.
        is_mini = "mini" in self._folder.absolute().name
        names = sorted(official, key=lambda name: name.startswith("mini") != is_mini)
        return own | {name: official[name] for name in names if name not in own}

    def ego_poses(self) -> tuple[Array, Array]:
        poses = _matrices(self._tables.ego_poses)
        return self._times, np.column_stack([poses[:, :2, 3], yaw_of(poses)])

    @cached_property
    def _times(self) -> Array:
        return checked_times(self._tables.times, self.scenes, self._folder / "sample.json")

    def _lyft_splits(self) -> dict[str, list[str]]:
        scenes = np.unique(self.scenes).tolist()
        if is_test_set(self._folder):
            return {"lyft_test": scenes}
        # Lyft published no validation split. A fifth, by name, is the same in any copy of the data.
        held_out = [
            name for name in scenes if zlib.crc32(name.encode()) % _LYFT_HOLDS_OUT_ONE_IN == 0
        ]
        return {
            "lyft_train": [name for name in scenes if name not in held_out],
            "lyft_val": held_out,
        }

    def _report_left_out(self) -> None:
        for tokens, lack in (
            (self._tables.without_image, "a valid keyframe image in sample_data.json"),
            (self._tables.without_scene, "a scene in scene.json"),
        ):
            if len(tokens):
                notice(
                    f"{self._folder}: leaving out the samples without {lack}: {len(tokens)}, such as {tokens[0]}."
                )

    def _camera(self, row: int, size: list[int], image: Path) -> Camera:
        width, height = size
        key = row, width, height
        if key not in self._cameras:
            tables = self._tables
            if not (width and height):
                with concerning(f"{self._folder / 'sample_data.json'} gives no width and height"):
                    height, width = read_image(image).shape[:2]
            with concerning(f"{self._folder / 'calibrated_sensor.json'}: {tables.channels[row]}"):
                distortion = tuple(tables.distortions[row])
                stated = make_lens("radtan", distortion) if any(distortion) else PINHOLE
                lens = self._lenses.get(tables.channels[row], stated)
                camera = Camera(
                    (width, height), tables.intrinsics[row], _matrices(tables.mounts[row]), lens
                )
            self._cameras[key] = camera
        return self._cameras[key]

    def _map(self, location: str) -> CityMap:
        if location not in self._maps:
            self._maps[location] = CityMap(self.root, str(location))
        return self._maps[location]


def _matrices(poses: Array) -> Array:
    return make_pose(rotation_matrices(poses[..., 3:]), poses[..., :3])
