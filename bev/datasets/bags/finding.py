"""Telling bags from other inputs, without importing what reads them."""

from importlib.util import find_spec
from pathlib import Path

from bev.calibration.partial_camera import PartialCamera
from bev.datasets.dataset import Dataset
from bev.errors import InputError, concerning
from bev.geometry.rig import Rig

BAG_SUFFIXES = (".bag", ".mcap", ".db3")


def open_bag(path: Path, rig: Rig | None = None) -> Dataset | None:
    """A bag, or a folder of bags with a scene for each. None for any other path.

    `rig` replaces the calibration in the bags.
    """
    bags = find_bags(path, rig)
    if not bags:
        return None
    require_rosbags(path)
    from bev.datasets.bags.dataset import Bags

    return Bags(path, bags, rig or _rig_in(path))


def bag_cameras(path: Path) -> list[PartialCamera] | None:
    """The cameras of a bag, even those that tf does not place. None if the path is no bag."""
    bags = find_bags(path)
    if not bags:
        return None
    require_rosbags(path)
    from bev.datasets.bags.cameras import partial_cameras
    from bev.datasets.bags.contents import read_contents

    with concerning(bags[0]):
        return partial_cameras(read_contents(bags[0]))


def find_bags(path: Path, rig: Rig | None = None) -> list[Path]:
    """`path` if it is a bag, or else the bags in it."""
    if _is_bag(path):
        return [path]
    if not path.is_dir():
        return []
    entries = sorted(path.glob("[!.]*"))
    bags = list(filter(_is_bag, entries))
    others = [entry for entry in entries if entry not in bags]
    return bags if bags and not _is_recording(others, rig or _rig_in(path)) else []


def storage_files(bag: Path) -> list[Path]:
    """The files that hold a bag's messages. A ROS 2 bag may be split into several."""
    if not bag.is_dir():
        return [bag]
    files = [file for file in sorted(bag.glob("[!.]*")) if file.suffix in BAG_SUFFIXES]
    packed = [file for file in bag.glob("[!.]*.zstd") if file.with_suffix("") not in files]
    if packed:
        raise InputError(f"its files are compressed whole; unpack them: zstd -d {bag}/*.zstd")
    if not files:
        raise InputError("its .db3 or .mcap files are missing; copy the whole folder")
    return sorted(files, key=lambda file: len(file.name))  # _9 comes before _10


def require_rosbags(path: Path) -> None:
    """Stop with the line that installs the library."""
    if find_spec("rosbags") is None:
        raise InputError(f"{path}: bags need one more package: pip install rosbags")


def _is_bag(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in BAG_SUFFIXES and path.is_file()
    metadata = path / "metadata.yaml"
    return metadata.is_file() and b"rosbag2_bagfile_information" in metadata.read_bytes()


def _is_recording(entries: list[Path], rig: Rig | None) -> bool:
    """Images are often kept beside the bag that they were taken from."""
    inner = [each for entry in entries if entry.is_dir() for each in entry.glob("[!.]*")]
    if any(each.name == "rig.yaml" for each in inner):
        return True
    return any(each.stem in (rig or ()) and each.suffix != ".yaml" for each in entries + inner)


def _rig_in(folder: Path) -> Rig | None:
    path = folder / "rig.yaml"
    return Rig.load(path) if path.is_file() else None
