"""Making a rig of the cameras in calibration files, with what only their owner knows."""

from collections.abc import Sequence

import numpy as np

from bev.arrays import Array, Size
from bev.calibration.partial_camera import EGO, PartialCamera
from bev.errors import InputError, concerning, notice, unknown
from bev.geometry.camera import Camera
from bev.geometry.lenses import make_lens
from bev.geometry.poses import invert, make_pose
from bev.geometry.rig import Rig

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_PLAUSIBLE_BASELINE = (0.01, 2.0)  # metres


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
        size, lens, unit: for the files that do not state them.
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
        raise InputError("these cameras are already placed on the vehicle; leave out --mount")
    if len(mounts) != len(groups):
        raise InputError(
            "a calibration does not say where its camera is on the vehicle; "
            f"give one --mount for each of: {', '.join(names[group[0]] for group in groups)}"
        )

    poses = [camera.pose for camera in cameras]
    for group, ego_from_first in zip(groups, mounts, strict=True):
        first = cameras[group[0]]
        relative_poses = [invert(first.pose) @ cameras[index].pose for index in group]
        baseline = float(np.linalg.norm(relative_poses[-1][:3, 3]))
        scale = 1.0 if first.in_metres else _metres_per_unit(baseline, unit)
        for index, pose in zip(group, relative_poses, strict=True):
            poses[index] = ego_from_first @ make_pose(pose[:3, :3], pose[:3, 3] * scale)

    completed = {}
    for name, camera, pose in zip(names, cameras, poses, strict=True):
        with concerning(f"camera '{name}'"):
            completed[name] = _complete(camera, pose, size, lens)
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


def _complete(camera: PartialCamera, pose: Array, size: Size | None, lens: str) -> Camera:
    if camera.size is not None:
        width, height = map(round, camera.size)
        if size and size != (width, height):
            raise InputError(
                f"the file is for {width} x {height} images; "
                "use --resize for another size, not --size"
            )
        size = (width, height)
    if not size:
        raise InputError(
            "the file does not state the size of the images that it was made from; "
            "give --size WIDTHxHEIGHT"
        )
    lens = camera.lens or lens
    if not lens:
        raise InputError(
            "four distortion values fit both of OpenCV's models; "
            "give --lens radtan or --lens fisheye"
        )
    if min(camera.intrinsics[0, 0], camera.intrinsics[1, 1]) <= 0:
        raise InputError("the focal lengths must be positive")
    if lens == "radtan" and not camera.distortion.any():
        lens = "pinhole"
    return Camera(size, camera.intrinsics, pose, make_lens(lens, tuple(camera.distortion)))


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
