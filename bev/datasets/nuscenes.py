"""Data in the nuScenes layout, read without the devkit."""

import re
import zlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bev.arrays import Array, Size
from bev.datasets.dataset import Dataset, Timeline, read_splits
from bev.datasets.lidar_scans import read_scan
from bev.datasets.nuscenes_layout import Layout, SensorFiles, find_tables, is_test_set
from bev.datasets.nuscenes_map import CityMap
from bev.datasets.nuscenes_tracks import velocities
from bev.datasets.table_cache import cached_tables
from bev.datasets.timestamps import KeyframeClock
from bev.errors import concerning, notice
from bev.geometry.camera import Camera
from bev.geometry.lenses import PINHOLE, make_lens
from bev.geometry.poses import make_pose, rotation_matrices, transform
from bev.geometry.rig import Rig
from bev.io.documents import read_json
from bev.io.images import read_image
from bev.structures.boxes import Boxes
from bev.structures.classes import standard_category
from bev.structures.frame import Annotations, Frame

__all__ = ["NuScenes", "find_tables", "official_splits"]

_OWN_ROOF = 2.0  # metres; nearer lidar returns are of the vehicle itself
_LYFT_HOLDS_OUT_ONE_IN = 5
_REOPENED = ("_tables", "_clock", "_cameras", "_maps", "scenes", "timeline")  # and not pickled


def official_splits() -> dict[str, list[str]]:
    """The scene names of nuScenes' own splits."""
    path = Path(__file__).with_name("official_splits.json")
    splits = {}
    for name, spans in read_json(path, dict[str, list[tuple[int, int]]]).items():
        numbers = (number for first, last in spans for number in range(first, last + 1))
        splits[name] = [f"scene-{number:04}" for number in numbers]
    return splits


class NuScenes(Dataset):
    """nuScenes, Lyft or T4. A frame is a keyframe, named by its sample's token.

    `root` and `tables` are what `find_tables` gives; `open_dataset` calls both.
    """

    splits_source = "splits.json"

    def __init__(self, root: Path, tables: Path | Mapping[str, Path], quiet: bool = False) -> None:
        self.root = root
        self._layout = Layout(root, tables)
        self._folder = tables if isinstance(tables, Path) else root
        self._files = SensorFiles(self._layout)
        self._tables = cached_tables(self._layout)
        self.scenes = self._tables.scenes
        self._clock = KeyframeClock(self._tables.times, self.scenes)
        as_spelt = self._tables.category_names.tolist()
        self._category_names = np.array([standard_category(name) for name in as_spelt], str)
        # nuScenes' tables cannot hold lens distortion or masks; a rig file beside them can.
        rig_file = root / "rig.yaml"
        rig = Rig.load(rig_file) if rig_file.is_file() else {}
        self._given = dict(rig)
        self._cameras: dict[tuple[int, int, int], Camera] = {}
        self._maps: dict[str, CityMap] = {}
        if not quiet:
            self._report_left_out()

    def __getstate__(self) -> dict[str, object]:
        # A spawned loader maps the index, and gets no copy. What a subclass adds is kept.
        return {name: value for name, value in vars(self).items() if name not in _REOPENED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        root, tables = state["_layout"]
        NuScenes.__init__(self, root, tables, quiet=True)
        vars(self).update(state)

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
            time=float(self._clock.seconds[index]),
            scene=str(self.scenes[index]),
        )

    def annotations(self, index: int) -> Annotations:
        boxes = self._boxes(index) if self._tables.annotated[index] else None
        return Annotations(boxes, self._map(self._tables.locations[index]))

    def lidar(self, index: int) -> Array | None:
        tables = self._tables
        path = self._files.path(tables.lidar_files[index])
        if not path.is_file() or not path.stat().st_size:
            return None
        info = tables.lidar_info_files[index]
        points = read_scan(path, self._files.path(info) if info else None)
        points = points[np.hypot(points[:, 0], points[:, 1]) > _OWN_ROOF]
        world_from_ego = _matrices(tables.ego_poses[index])
        ego_from_lidar = _matrices(tables.mounts[tables.lidar_calibrations[index]])
        return transform(world_from_ego @ ego_from_lidar, points)

    def conditions(self, index: int) -> list[str]:
        description = self._tables.descriptions[self._tables.description_rows[index]]
        words = re.findall("[a-z]+", description.lower())
        if not words:
            return []
        light = "night" if "night" in words else "day"
        return [light, "rain"] if "rain" in words else [light]

    @cached_property
    def timeline(self) -> Timeline:
        self._clock.report(self._folder / "sample.json")
        return Timeline(self.scenes, self._clock.seconds, _matrices(self._tables.ego_poses))

    def categories(self, indices: Array) -> set[str]:
        tables = self._tables
        is_chosen_frame = np.isin(np.arange(len(self)), indices)
        is_chosen_box = np.repeat(is_chosen_frame, np.diff(tables.box_starts))
        rows = np.unique(tables.box_categories[is_chosen_box])
        return set(self._category_names[rows].tolist())

    def map_layers(self, indices: Array) -> set[str]:
        maps = [self._map(location) for location in np.unique(self._tables.locations[indices])]
        for city in maps:
            city.report_faults()
        return {name for city in maps for name in city}

    def rasters(self, indices: Array) -> set[str]:
        return set()

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self._folder)

    def splits(self) -> dict[str, list[str]]:
        own = self.own_splits()
        official = self._lyft_splits() if self.scenes[0].startswith("host-") else official_splits()
        # The mini splits cut across the full ones, so each version's own come first.
        is_mini = "mini" in self._folder.absolute().name
        names = sorted(official, key=lambda name: name.startswith("mini") != is_mini)
        return own | {name: official[name] for name in names if name not in own}

    def _boxes(self, index: int) -> Boxes:
        tables = self._tables
        rows = np.arange(*tables.box_starts[index : index + 2])
        return Boxes(
            poses=_matrices(tables.box_poses[rows]),
            sizes=tables.box_sizes[rows],
            categories=self._category_names[tables.box_categories[rows]],
            visibility=tables.box_visibility[rows],
            ids=tables.box_ids[rows],
            velocities=self._velocities(rows),
        )

    def _velocities(self, rows: Array) -> Array:
        """(boxes, 3) m/s in the world."""
        tables = self._tables
        previous = rows + tables.box_to_previous[rows]
        following = rows + tables.box_to_next[rows]
        frames = np.searchsorted(tables.box_starts, [previous, following], side="right") - 1
        start, end = self._clock.seconds[frames]
        displacements = tables.box_poses[following, :3] - tables.box_poses[previous, :3]
        is_central = (previous != rows) & (following != rows)
        return velocities(displacements, end - start, is_central)

    def _lyft_splits(self) -> dict[str, list[str]]:
        scenes = np.unique(self.scenes).tolist()
        if is_test_set(self._folder):
            return {"lyft_test": scenes}
        # Lyft published no validation split. A fifth, by name, is the same in any copy of the data.
        splits: dict[str, list[str]] = {"lyft_train": [], "lyft_val": []}
        for name in scenes:
            is_held_out = zlib.crc32(name.encode()) % _LYFT_HOLDS_OUT_ONE_IN == 0
            splits["lyft_val" if is_held_out else "lyft_train"].append(name)
        return splits

    def _report_left_out(self) -> None:
        lacking = {
            "a valid keyframe image in sample_data.json": self._tables.without_image,
            "a scene in scene.json": self._tables.without_scene,
        }
        for what, tokens in lacking.items():
            if len(tokens):
                notice(
                    f"{self._folder}: leaving out the samples without {what}: "
                    f"{len(tokens)}, such as {tokens[0]}."
                )

    def _camera(self, calibration: int, size: list[int], image: Path) -> Camera:
        width, height = size
        key = (calibration, width, height)
        if key not in self._cameras:
            if not (width and height):
                with concerning(f"{self._folder / 'sample_data.json'} gives no width and height"):
                    height, width = read_image(image).shape[:2]
            self._cameras[key] = self._make_camera(calibration, (width, height))
        return self._cameras[key]

    def _make_camera(self, calibration: int, size: Size) -> Camera:
        tables = self._tables
        channel = tables.channels[calibration]
        with concerning(f"{self._folder / 'calibrated_sensor.json'}: {channel}"):
            distortion = tuple(tables.distortions[calibration])
            stated_lens = make_lens("radtan", distortion) if any(distortion) else PINHOLE
            given = self._given.get(channel)
            lens = given.lens if given else stated_lens
            mask = None
            if given and given.mask:
                mask = given.mask if given.size == size else given.resized(size).mask
            ego_from_camera = _matrices(tables.mounts[calibration])
            return Camera(size, tables.intrinsics[calibration], ego_from_camera, lens, mask)

    def _map(self, location: str) -> CityMap:
        if location not in self._maps:
            self._maps[location] = CityMap(self.root, str(location))
        return self._maps[location]


def _matrices(poses: Array) -> Array:
    """(..., 7) translations and quaternions -> (..., 4, 4)."""
    return make_pose(rotation_matrices(poses[..., 3:]), poses[..., :3])
