"""Making a rig of the cameras in calibration files, with what only their owner knows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bev.arrays import Array, Size
from bev.calibration.faults import share_without_rays
from bev.calibration.partial_camera import EGO, PartialCamera
from bev.errors import InputError, concerning, notice, unknown
from bev.geometry.camera import Camera
from bev.geometry.lenses import LENSES, PINHOLE, Lens, make_lens
from bev.geometry.poses import invert, make_pose
from bev.geometry.rig import Rig

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_PLAUSIBLE_BASELINE = (0.01, 2.0)  # metres
_MOST_TANGENTIAL = 0.02  # real lenses have a tenth of it
_MOST_LOST = 0.02  # of the picture


def assemble_rig(
    cameras: list[PartialCamera],
    mounts: Sequence[Array] = (),
    names: Sequence[str] = (),
    size: Size | None = None,
    lens: str = "",
    unit: str = "",
) -> Rig:
    """Complete the cameras of calibration files, and place them on the vehicle.

    Args:
        mounts: `ego_from_camera` of the first camera of each group that a file fixes together.
        names: one for each camera, in place of those in the files.
        size, unit: for the files that do not state them.
        lens: for the files that name none; if all do, it overrules them.
    """
    given_names = [camera.name for camera in cameras]
    names = names or given_names
    if len(names) != len(cameras) or len(set(names)) < len(names):
        raise InputError(
            f"give a different --name to each of the {len(cameras)} cameras: "
            f"{', '.join(given_names)}"
        )
    groups = _unplaced_groups(cameras)
    if len(mounts) and not groups:
        raise InputError(
            "these cameras are already placed on the vehicle, as those of a rig file, a dataset, "
            "DDAD and WoodScape are; leave out --mount"
        )
    if len(mounts) != len(groups):
        raise InputError(
            "a calibration does not say where its camera is on the vehicle; "
            f"give one --mount for each of: {', '.join(names[group[0]] for group in groups)}"
        )

    if unit and all(camera.in_metres for camera in cameras):
        notice("--unit is not used: no baseline in these files lacks its unit.")
    poses = [camera.pose for camera in cameras]
    for group, ego_from_first in zip(groups, mounts, strict=True):
        first = cameras[group[0]]
        relative_poses = [invert(first.pose) @ cameras[index].pose for index in group]
        baseline = float(np.linalg.norm(relative_poses[-1][:3, 3]))
        scale = 1.0 if first.in_metres else _metres_per_unit(baseline, unit)
        for index, pose in zip(group, relative_poses, strict=True):
            poses[index] = ego_from_first @ make_pose(pose[:3, :3], pose[:3, 3] * scale)

    completed = {}
    lenses = _asked_lenses(cameras, lens)
    for name, camera, pose, asked in zip(names, cameras, poses, lenses, strict=True):
        with concerning(f"camera '{name}'"):
            completed[name] = complete_camera(replace(camera, name=name), pose, size, asked)
    return Rig(completed)


def _unplaced_groups(cameras: list[PartialCamera]) -> list[list[int]]:
    """The indices of the cameras that are fixed to each other, but not to the vehicle."""
    by_frame: dict[object, list[int]] = {}
    for index, camera in enumerate(cameras):
        if camera.frame != EGO:
            by_frame.setdefault(camera.frame or index, []).append(index)

    groups = []
    for members in by_frame.values():
        first_pose = cameras[members[0]].pose
        if all(np.array_equal(cameras[index].pose, first_pose) for index in members):
            # Copies of one calibration look like a group, but each is placed on its own.
            groups += [[index] for index in members]
        else:
            groups.append(members)
    return groups


def complete_camera(
    camera: PartialCamera, pose: Array, size: Size | None = None, lens: str = ""
) -> Camera:
    """The camera at this pose. `size` is for a file that states none; `lens` overrules the file."""
    size = _image_size(camera, size)
    if min(camera.intrinsics[0, 0], camera.intrinsics[1, 1]) <= 0:
        raise InputError("the focal lengths must be positive")
    completed = Camera(size, camera.intrinsics, pose, _lens(camera, lens), camera.mask)
    lost = share_without_rays(completed)
    if lost > _MOST_LOST:
        notice(
            f"{_subject(camera)}: its distortion model folds back inside the picture, so "
            f"{lost:.0%} of the pixels are not used. Calibrate with boards in the corners too."
        )
    return completed


def _subject(camera: PartialCamera) -> str:
    return f"Camera '{camera.name}'" if camera.name else "A camera_info"


def _image_size(camera: PartialCamera, size: Size | None) -> Size:
    if camera.size is None:
        if not size:
            raise InputError(
                "the file does not state the size of the images that it was made from; "
                "give --size WIDTHxHEIGHT"
            )
        return size
    if not np.isfinite(camera.size).all():
        raise InputError("the image size holds NaN or infinity")
    width, height = map(round, camera.size)
    if size and size != (width, height):
        raise InputError(
            f"the file is for {width} x {height} images; use --resize for another size, not --size"
        )
    return width, height


def _lens(camera: PartialCamera, asked: str) -> Lens:
    name = asked or camera.lens
    distortion = camera.distortion
    if not name:
        raise InputError(
            "four distortion values fit both of OpenCV's models; "
            "give --lens radtan or --lens fisheye"
        )
    if camera.is_pinhole and name in ("pinhole", "radtan"):
        return PINHOLE

    # Drivers fill a fisheye's four values up to five, and some then call them plumb_bob.
    has_four_values = len(distortion) >= 4 and not distortion[4:].any()
    if camera.lens and name != camera.lens:
        if not has_four_values or {name, camera.lens} != {"radtan", "fisheye"}:
            raise InputError(
                f"--lens {name} conflicts with the file, whose {len(distortion)} distortion "
                f"values are those of a {camera.lens} lens; leave out --lens"
            )
        notice(f"{_subject(camera)}: taking a {name} lens, though the file says {camera.lens}.")
    elif not asked and name == "radtan" and has_four_values:
        _doubt_radtan(camera)
    if name == "fisheye" and has_four_values:
        distortion = distortion[:4]
    if name == "radtan" and not distortion.any():
        return PINHOLE
    return make_lens(name, tuple(distortion))


def _doubt_radtan(camera: PartialCamera) -> None:
    if np.abs(camera.distortion[2:4]).max() > _MOST_TANGENTIAL:
        reason = "p1 and p2 are too large for a radtan lens"
    elif camera.may_be_fisheye:
        reason = "it has four distortion values, where plumb_bob has five"
    else:
        return
    notice(
        f"{_subject(camera)}: {reason}. If it is a fisheye, make the rig with "
        "`bev rig --lens fisheye`."
    )


def _asked_lenses(cameras: list[PartialCamera], lens: str) -> list[str]:
    """`lens` for each camera whose file names none; if all name one, for every camera."""
    if lens and lens not in LENSES:
        raise unknown("lens", lens, LENSES)
    if all(camera.lens for camera in cameras):
        if lens and len({camera.lens for camera in cameras}) > 1:
            raise InputError("the files name a different lens for each camera; leave out --lens")
        return [lens for _ in cameras]
    return ["" if camera.lens else lens for camera in cameras]


def _metres_per_unit(baseline: float, unit: str) -> float:
    if unit:
        if unit not in UNITS:
            raise unknown("unit", unit, UNITS)
        return UNITS[unit]
    low, high = _PLAUSIBLE_BASELINE
    plausible = [name for name in ("m", "mm") if low <= baseline * UNITS[name] <= high]
    if len(plausible) != 1:
        raise InputError(
            f"the cameras are {baseline:.4g} apart, in a unit that the file does not state; "
            "give --unit"
        )
    unit = plausible[0]
    metres = baseline * UNITS[unit]
    notice(f"The file states no unit: taking {unit}, for a baseline of {metres:.4g} m.")
    return UNITS[unit]
