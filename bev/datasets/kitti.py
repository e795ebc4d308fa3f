"""Finding KITTI's raw drives or its object benchmark, however the archives were unpacked."""

import os
from pathlib import Path

from bev.datasets.dataset import Dataset
from bev.datasets.kitti_object import PARTS, KittiObject
from bev.datasets.kitti_raw import CALIBRATION_FILES, Drive, KittiRaw
from bev.errors import InputError, notice
from bev.geometry.rig import Rig

_DATE = "[12][0-9][0-9][0-9]_[01][0-9]_[0-3][0-9]"
_OBJECT_FOLDERS = ("image_2", "image_3", "calib", "label_2", "velodyne")


def open_kitti(path: Path, rig: Rig | None = None) -> Dataset | None:
    """KITTI raw or KITTI object, or None if `path` is neither.

    `path` is a drive, a date folder or the folder of those; or `training`, `testing` or the folder
    of those. Nothing but the names of files is read here.
    """
    if not path.is_dir():
        return None
    drives = _find_drives(path)
    parts = _find_parts(path)
    if parts and _is_recording(path, rig):
        parts = {}
    for folders in parts.values():
        if "calib" not in folders:
            raise InputError(
                f"{folders['image_2'].parent} has no calib folder; "
                "unpack KITTI's data_object_calib.zip with the images"
            )
    if drives and parts:
        objects = next(iter(parts.values()))["calib"].parent
        raise InputError(
            f"{path} holds KITTI raw ({drives[0].folder.parent}) and KITTI object ({objects}), "
            "which have frames in common; name the folder of one"
        )
    if drives:
        if rig is not None:
            raise InputError(f"{path} is KITTI, which holds its own calibration; leave out --rig")
        return KittiRaw(path, _synced(drives))
    return KittiObject(path, parts) if parts else None


def _find_drives(path: Path) -> list[Drive]:
    if _is_drive(path):
        folder = _absolute(path)
        return [Drive(folder, (folder.parent, folder.resolve().parent))]
    # An archive that is unpacked into a folder of its own has the date folder inside that.
    dates = [*path.glob(_DATE), *path.glob(f"[!._]*/{_DATE}"), _absolute(path)]
    dates += [file.parent for file in path.glob(f"[!._]*/{CALIBRATION_FILES[0]}")]
    dates = list(dict.fromkeys(map(_absolute, dates)))
    drives: dict[str, Drive] = {}
    for date in dates:
        namesakes = [other for other in dates if other.name == date.name]
        for folder in filter(_is_drive, date.glob("[!.]*")):
            if folder.name in drives:
                other = drives[folder.name].folder
                raise InputError(f"{folder} and {other} are one drive twice; name one, or keep one")
            drives[folder.name] = Drive(folder, (date, *namesakes))
    return [drives[name] for name in sorted(drives)]


def _is_drive(folder: Path) -> bool:
    return folder.is_dir() and any((folder / f"image_0{n}" / "data").is_dir() for n in range(4))


def _synced(drives: list[Drive]) -> list[Drive]:
    """An `_extract` drive has other images and other frame numbers than its labels and poses."""
    unsynced = [drive for drive in drives if drive.name.endswith("_extract")]
    if len(unsynced) == len(drives):
        raise InputError(
            f"{drives[0].folder} is KITTI's unsynced and unrectified data; "
            "download the drive as 'synced+rectified' (_sync)"
        )
    if unsynced:
        notice(f"Leaving out the unsynced drives: {len(unsynced)}, such as {unsynced[0].folder}.")
    return [drive for drive in drives if drive not in unsynced]


def _find_parts(path: Path) -> dict[str, dict[str, Path]]:
    """The folders of `training` and of `testing`, by name."""
    if (path / "image_2").is_dir():
        homes = {"testing" if _absolute(path).name == "testing" else "training": [path]}
    else:
        homes = {name: [path / name, *sorted(path.glob(f"[!._]*/{name}"))] for name in PARTS}
    parts = {name: _folders_in(places) for name, places in homes.items()}
    return {
        name: folders
        for name, folders in parts.items()
        if "image_2" in folders and ("calib" in folders or "label_2" in folders)
    }


def _folders_in(places: list[Path]) -> dict[str, Path]:
    """From one place, or from the several archives of the object benchmark."""
    whole = [place for place in places if _is_whole(place)]
    if len(whole) > 1 and whole[0] != places[0]:
        raise InputError(f"{whole[0]} and {whole[1]} are two KITTI datasets; name one")
    # The stereo and flow benchmarks have an image_2 too, which no calibration here describes.
    archives = [place for place in places if place.parent.name.startswith("data_object")]
    folders: dict[str, Path] = {}
    for place in [*(whole[:1] or places[:1]), *archives]:
        for name in _OBJECT_FOLDERS:
            if (place / name).is_dir():
                folders.setdefault(name, place / name)
    return folders


def _is_whole(place: Path) -> bool:
    return (place / "image_2").is_dir() and (place / "calib").is_dir()


def _is_recording(path: Path, rig: Rig | None) -> bool:
    """With a rig, folders such as `image_2` are the cameras of a plain recording."""
    return rig is not None or any([*path.glob("rig.yaml"), *path.glob("*/rig.yaml")])


def _absolute(path: Path) -> Path:
    """Links are not followed, so that a folder keeps the name that the user gave it."""
    return Path(os.path.abspath(path))  # noqa: PTH100
