"""KITTI's raw drives, synced and rectified."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset, read_splits
from bev.datasets.kitti_labels import read_tracklets
from bev.datasets.kitti_oxts import read_oxts, read_timestamps
from bev.datasets.kitti_sensors import (
    LABELLED_CAMERA,
    CalibrationFile,
    Mounts,
    images_by_stem,
    read_velodyne,
)
from bev.datasets.nuscenes_tracks import velocities
from bev.errors import InputError, notice
from bev.geometry.camera import Camera
from bev.geometry.poses import IDENTITY, interpolate_poses, invert
from bev.geometry.rig import Rig
from bev.structures.boxes import Boxes
from bev.structures.frame import Annotations, Frame, LabelledView

CALIBRATION_FILES = ("calib_cam_to_cam.txt", "calib_velo_to_cam.txt", "calib_imu_to_velo.txt")
_TRACKLETS = "tracklet_labels.xml"
_COLOUR_CAMERAS = ("image_02", "image_03")
_GREY_CAMERAS = ("image_00", "image_01")
_REACH = 0.05  # seconds by which an image may precede the first pose, or follow the last


@dataclass(frozen=True)
class Drive:
    """One drive's folder. Each part is read when it is first needed.

    `dates` are the folders in which its day's calibration may lie.
    """

    folder: Path
    dates: tuple[Path, ...]

    @property
    def name(self) -> str:
        return self.folder.name

    @cached_property
    def images(self) -> dict[str, dict[int, Path]]:
        """By camera and frame number: the colour cameras', or else the grey ones'."""
        for names in (_COLOUR_CAMERAS, _GREY_CAMERAS):
            cameras = {name: _numbered_images(self.folder / name / "data") for name in names}
            if any(cameras.values()):
                return {name: files for name, files in cameras.items() if files}
        raise InputError(f"{self.folder} has no images in image_02/data; unpack it again")

    @cached_property
    def numbers(self) -> list[int]:
        """Of the frames that have an image."""
        return sorted({number for files in self.images.values() for number in files})

    def frame(self, number: int) -> Frame:
        images = {name: files[number] for name, files in self.images.items() if number in files}
        first = next(iter(images))
        poses = {name: self._poses[name][number] for name in images if number in self._poses[name]}
        time = self._times[first][number]
        return Frame(
            name=f"{self.name}_{number:010}",
            images=images,
            rig=self._rig.subset(images),
            world_from_ego=poses.get(first),  # type: ignore[arg-type]
            exposure_poses=poses,
            time=None if np.isnan(time) else time,
            scene=self.name,
        )

    def annotations(self, number: int) -> Annotations:
        if self._tracks is None:
            return Annotations()
        boxes, numbers = self._tracks
        return Annotations(boxes[numbers == number], view=self._view)

    def lidar(self, number: int) -> Array | None:
        path = self.folder / "velodyne_points" / "data" / f"{number:010}.bin"
        return read_velodyne(path, self.frame(number).world_from_ego @ self._mounts.ego_from_lidar)

    def input_files(self) -> list[Path]:
        sensors = [*_COLOUR_CAMERAS, *_GREY_CAMERAS, "oxts", "velodyne_points"]
        files = [self._find(name) for name in (*CALIBRATION_FILES, _TRACKLETS)]
        folders = [self.folder / name / part for name in sensors for part in ("", "data")]
        return [*folders, *filter(None, files)]

    def _find(self, name: str) -> Path | None:
        places = [self.folder, *(date / self.name for date in self.dates)]
        if name in CALIBRATION_FILES:
            places += self.dates
        return next((place / name for place in places if (place / name).is_file()), None)

    @cached_property
    def _calibration(self) -> list[CalibrationFile]:
        files = []
        for name in CALIBRATION_FILES:
            path = self._find(name)
            if path is None:
                raise InputError(
                    f"{self.folder.parent} has no {name}; unpack that day's calibration "
                    "(DATE_calib.zip) beside its drives"
                )
            files.append(CalibrationFile.read(path))
        return files

    @cached_property
    def _mounts(self) -> Mounts:
        cameras, lidar, imu = self._calibration
        return Mounts.of(imu.pose("R", "T"), cameras.rotation("R_rect_00") @ lidar.pose("R", "T"))

    def _camera(self, number: int) -> Camera:
        file = self._calibration[0]
        width, height = file.matrix(f"S_rect_0{number}", 2)
        return self._mounts.camera(file, f"P_rect_0{number}", (int(width), int(height)))

    @cached_property
    def _rig(self) -> Rig:
        return Rig({name: self._camera(int(name[-1])) for name in self.images})

    @cached_property
    def _view(self) -> LabelledView:
        return LabelledView(self._camera(LABELLED_CAMERA))

    @cached_property
    def _times(self) -> dict[str, dict[int, float]]:
        """Seconds, by camera and frame number; NaN where unknown."""
        times = {}
        for name, files in self.images.items():
            seconds = read_timestamps(self.folder / name, list(files))
            times[name] = dict(zip(files, seconds.tolist(), strict=True))
        return times

    @cached_property
    def _poses(self) -> dict[str, dict[int, Array]]:
        """`world_from_ego` at each exposure, by camera and number, for frames with an OXTS file."""
        oxts = self.folder / "oxts"
        files = {number: oxts / "data" / f"{number:010}.txt" for number in self.numbers}
        files = {number: path for number, path in files.items() if path.is_file()}
        if not files:
            return {name: {} for name in self.images}
        if len(files) < len(self.numbers):
            notice(f"{oxts}: only {len(files)} of {len(self.numbers)} frames have a pose.")
        measured = read_oxts(list(files.values())) @ invert(self._mounts.ego_from_imu)
        clock = read_timestamps(oxts, list(files))
        poses = {}
        for name, times in self._times.items():
            exposures = np.array([times.get(number, np.nan) for number in files])
            poses[name] = dict(zip(files, _at_times(measured, clock, exposures), strict=True))
        return poses

    @cached_property
    def _tracks(self) -> tuple[Boxes, Array] | None:
        """The boxes of all frames, in the world, and the frame number of each."""
        path = self._find(_TRACKLETS)
        if path is None:
            return None
        boxes, numbers = read_tracklets(path)
        has_frame = np.isin(numbers, self.numbers)
        boxes = boxes[has_frame].moved(self._mounts.ego_from_lidar)
        numbers = numbers[has_frame]
        times = np.full(len(boxes), np.nan)  # and so no velocity, without the ego's own motion
        world_from_ego = np.tile(IDENTITY, (len(boxes), 1, 1))
        for number in np.unique(numbers).tolist():
            frame = self.frame(number)
            world_from_ego[numbers == number] = frame.world_from_ego
            if frame.has_pose and frame.time is not None:
                times[numbers == number] = frame.time
        boxes.poses = world_from_ego @ boxes.poses
        boxes.velocities = _track_velocities(boxes, times)
        return boxes, numbers


class KittiRaw(Dataset):
    """Each drive is a scene, and a split, of its folder's name."""

    splits_source = "splits.json"

    def __init__(self, root: Path, drives: list[Drive]) -> None:
        self.root = root
        self._drives = drives
        self._frames = [(drive, number) for drive in drives for number in drive.numbers]
        self.scenes = np.array([drive.name for drive, _ in self._frames])

    def frame(self, index: int) -> Frame:
        drive, number = self._frames[index]
        return drive.frame(number)

    def annotations(self, index: int) -> Annotations:
        drive, number = self._frames[index]
        return drive.annotations(number)

    def lidar(self, index: int) -> Array | None:
        drive, number = self._frames[index]
        return drive.lidar(number)

    def conditions(self, index: int) -> list[str]:
        return ["day"]

    def map_layers(self, indices: Array) -> set[str]:
        return set()

    def rasters(self, indices: Array) -> set[str]:
        return set()

    def own_splits(self) -> dict[str, list[str]]:
        return read_splits(self.root)

    def input_files(self) -> list[Path]:
        """The files and folders that it reads."""
        paths = [path for drive in self._drives for path in drive.input_files()]
        return [*dict.fromkeys(paths), self.root / "splits.json"]


def _numbered_images(folder: Path) -> dict[int, Path]:
    images = {}
    for stem, path in images_by_stem(folder).items():
        if stem.isdecimal():
            images[int(stem)] = path
        else:
            notice(f"Skipping {path}: KITTI names an image by its frame number.")
    return images


def _at_times(poses: Array, clock: Array, times: Array) -> Array:
    """Each of the (n, 4, 4) poses, measured at `clock`, moved on to its own one of `times`.

    It stays as it is where either time is unknown.
    """
    is_usable = np.isfinite(clock)
    is_usable[1:] &= ~(clock[1:] <= np.fmax.accumulate(clock)[:-1])  # a clock that stalls
    is_moved = is_usable & np.isfinite(times)
    if is_usable.sum() < 2 or not is_moved.any():
        return poses
    moved = poses.copy()
    moved[is_moved] = interpolate_poses(clock[is_usable], poses[is_usable], times[is_moved], _REACH)
    return moved


def _track_velocities(boxes: Boxes, times: Array) -> Array:
    """(n, 3) m/s of boxes that come track by track, each in order of time."""
    rows = np.arange(len(boxes))
    is_step = (np.diff(boxes.ids) == 0) & np.isfinite(np.diff(times))
    previous = rows.copy()
    previous[1:] -= is_step
    following = rows.copy()
    following[:-1] += is_step
    displacements = boxes.centres[following] - boxes.centres[previous]
    is_central = (previous != rows) & (following != rows)
    return velocities(displacements, times[following] - times[previous], is_central)
