"""Data in the nuScenes layout, read without the devkit."""

import re
import zlib
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.frame import Dataset, Frame, Truth, read_splits
from bev.datasets.nuscenes_map import CityMap
from bev.datasets.table_cache import cached_tables
from bev.documents import read_json
from bev.errors import InputError, concerning, notice
from bev.geometry.boxes import Boxes
from bev.geometry.camera import Camera
from bev.geometry.lenses import PINHOLE, make_lens
from bev.geometry.poses import make_pose, rotation_matrices, transform, yaw_of
from bev.geometry.rig import Rig

_TELLTALE_TABLES = ("sample.json", "sample_data.json", "scene.json")
_OWN_ROOF = 2.0  # metres; nearer lidar returns are of the vehicle itself


def find_tables(path: Path) -> tuple[Path, Path] | None:
    """The data root and its folder of tables; `path` may be either."""

    def holds_tables(folder: Path) -> bool:
        return any((folder / name).is_file() for name in _TELLTALE_TABLES)

    if holds_tables(path):
        return path.absolute().parent, path
    versions = sorted(
        filter(holds_tables, path.glob("[!.]*")), key=lambda folder: (folder.name != "v1.0-trainval", folder)
    )
    if not versions and len(nested := [each for each in path.glob("v[0-9]*/v[0-9]*") if holds_tables(each)]) == 1:
        return nested[0].parent, nested[0]  # Lyft's archive unpacks one level deeper
    if len(versions) > 1:
        notice(f"{path} holds several versions; reading {versions[0].name}. Name another's folder to read that one.")
    return (path, versions[0]) if versions else None


def official_splits() -> dict[str, list[str]]:
    ranges = read_json(Path(__file__).with_name("official_splits.json"), dict[str, list[tuple[int, int]]])
    return {
        name: [f"scene-{number:04}" for first, last in spans for number in range(first, last + 1)]
        for name, spans in ranges.items()
    }


class NuScenes(Dataset):
    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self._folder = root, folder
        self._tables = cached_tables(folder)
        self.scenes = self._tables.scenes
        # The tables cannot hold lens distortion; a rig file beside them can.
        self._lenses = (
            {name: camera.lens for name, camera in Rig.load(rig).items()}
            if (rig := root / "rig.yaml").is_file()
            else {}
        )
        self._cameras: dict[tuple[int, int, int], Camera] = {}
        self._maps: dict[str, CityMap] = {}

    def __reduce__(self) -> tuple[type["NuScenes"], tuple[Path, Path]]:
        return NuScenes, (self.root, self._folder)  # a spawned loader maps the index, and gets no copy

    def frame(self, index: int) -> Frame:
        tables = self._tables
        rows = slice(*tables.image_starts[index : index + 2])
        calibrations = tables.image_calibrations[rows].tolist()
        names = tables.channels[calibrations].tolist()
        cameras = [self._camera(row, *size) for row, size in zip(calibrations, tables.image_sizes[rows], strict=True)]
        return Frame(
            name=str(tables.tokens[index]),
            images={
                name: self.root / file.decode() for name, file in zip(names, tables.image_files[rows], strict=True)
            },
            rig=Rig(dict(zip(names, cameras, strict=True))),
            world_from_ego=_matrices(tables.ego_poses[index]),
            exposure_poses=dict(zip(names, _matrices(tables.image_ego_poses[rows]), strict=True)),
        )

    def truth(self, index: int) -> Truth:
        tables = self._tables
        rows = slice(*tables.box_starts[index : index + 2])
        categories = tables.category_names[tables.box_categories[rows]]
        boxes = Boxes(_matrices(tables.box_poses[rows]), tables.box_sizes[rows], categories, tables.box_hidden[rows])
        return Truth(boxes, self._map(tables.locations[index]))

    def lidar(self, index: int) -> Array | None:
        tables = self._tables
        path = self.root / tables.lidar_files[index].decode()
        if not path.is_file() or not (size := path.stat().st_size):
            return None
        if size % 20:
            raise InputError(f"{path}: truncated, or not five float32 numbers a point")
        pose = _matrices(tables.ego_poses[index]) @ _matrices(tables.mounts[tables.lidar_calibrations[index]])
        points = np.fromfile(path, "<f4").reshape(-1, 5)[:, :3]
        return transform(pose, points[np.hypot(*points.T[:2]) > _OWN_ROOF])

    def conditions(self, index: int) -> list[str]:
        words = re.findall("[a-z]+", self._tables.descriptions[self._tables.description_rows[index]].lower())
        return ["night" if "night" in words else "day", *["rain"] * ("rain" in words)] if words else []

    def categories(self, indices: Array) -> set[str]:
        tables = self._tables
        chosen = np.repeat(np.isin(np.arange(len(self)), indices), np.diff(tables.box_starts))
        return set(tables.category_names[np.unique(tables.box_categories[chosen])].tolist())

    def map_layers(self, indices: Array) -> set[str]:
        maps = [self._map(location) for location in np.unique(self._tables.locations[indices])]
        for city in maps:
            city.report_faults()
        return {name for city in maps for name in city}

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self._folder)

    def splits(self) -> dict[str, list[str]]:
        own, official, is_mini = self.own_splits(), official_splits(), "mini" in self._folder.name
        if self.scenes[0].startswith("host-"):
            # Lyft published no validation split. A fifth, by name, is the same in any copy of the data.
            scenes = np.unique(self.scenes).tolist()
            held_out = [name for name in scenes if zlib.crc32(name.encode()) % 5 == 0]
            official = {"lyft_train": [name for name in scenes if name not in held_out], "lyft_val": held_out}
        # The mini splits cut across the full ones, so each version's own come first.
        names = sorted(official, key=lambda name: name.startswith("mini") != is_mini)
        return own | {name: official[name] for name in names if name not in own}

    def track(self) -> tuple[Array, Array]:
        poses = _matrices(self._tables.ego_poses)
        return self._tables.times, np.column_stack([poses[:, :2, 3], yaw_of(poses)])

    def _camera(self, row: int, width: int, height: int) -> Camera:
        if (row, width, height) not in self._cameras:
            tables = self._tables
            with concerning(f"{self._folder / 'calibrated_sensor.json'}: {tables.channels[row]}"):
                stated = (
                    make_lens("radtan", tuple(tables.distortions[row])) if tables.distortions[row].any() else PINHOLE
                )
                lens = self._lenses.get(tables.channels[row], stated)
                camera = Camera((width, height), tables.intrinsics[row], _matrices(tables.mounts[row]), lens)
            self._cameras[row, width, height] = camera
        return self._cameras[row, width, height]

    def _map(self, location: str) -> CityMap:
        if location not in self._maps:
            self._maps[location] = CityMap(self.root, str(location))
        return self._maps[location]


def _matrices(poses: Array) -> Array:
    return make_pose(rotation_matrices(poses[..., 3:]), poses[..., :3])
