"""Making a rig of the cameras in calibration files, with what only their owner knows."""

from collections.abc import Sequence

import numpy as np

from bev.arrays import Array, Size
from bev.calibration.formats import EGO, Found
from bev.errors import InputError, concerning, notice, unknown
from bev.geometry.camera import Camera
from bev.geometry.lenses import make_lens
from bev.geometry.poses import invert, make_pose
from bev.geometry.rig import Rig

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_PLAUSIBLE_BASELINE = (0.01, 2.0)


def assemble_rig(
    found: list[Found],
    mounts: Sequence[Array] = (),
    names: Sequence[str] = (),
    size: Size | None = None,
    lens: str = "",
    unit: str = "",
) -> Rig:
    """`mounts` holds `ego_from_camera` of the first camera of each group that a file fixes together."""
    names = names or [camera.name for camera in found]
    if len(names) != len(found) or len(set(names)) < len(names):
        raise InputError(
            f"give a different --name to each of the {len(found)} cameras: {', '.join(c.name for c in found)}"
        )
    groups: dict[object, list[int]] = {}
    for index, camera in enumerate(found):
        groups.setdefault(camera.frame or index, []).append(index)
    unplaced = [members for frame, members in groups.items() if frame != EGO]
    # Cameras with one and the same calibration look like a group, but are each placed on their own.
    unplaced = [part for members in unplaced for part in _split_if_coincident(members, found)]
    if len(mounts) != len(unplaced):
        leaders = ", ".join(names[members[0]] for members in unplaced)
        where = f"a calibration does not say where its camera is on the vehicle; give one --mount for each of: {leaders}"
        raise InputError(
            where
            if unplaced
            else "these cameras are already placed on the vehicle; leave out --mount"
        )

    poses = [camera.pose for camera in found]
    for members, mount in zip(unplaced, mounts, strict=True):
        relative = [invert(found[members[0]].pose) @ found[index].pose for index in members]
        scale = (
            1.0
            if found[members[0]].in_metres
            else _metres_per_unit(float(np.linalg.norm(relative[-1][:3, 3])), unit)
        )
        for index, pose in zip(members, relative, strict=True):
            poses[index] = mount @ make_pose(pose[:3, :3], pose[:3, 3] * scale)
    cameras = {}
    for name, camera, pose in zip(names, found, poses, strict=True):
        with concerning(f"camera '{name}'"):
            cameras[name] = _complete(camera, pose, size, lens)
    return Rig(cameras)


def _split_if_coincident(members: list[int], found: list[Found]) -> list[list[int]]:
    coincident = all(np.array_equal(found[index].pose, found[members[0]].pose) for index in members)
    return [[index] for index in members] if coincident else [members]


def _complete(found: Found, pose: Array, size: Size | None, lens: str) -> Camera:
    stated = None if found.size is None else (round(found.size[0]), round(found.size[1]))
    if stated and size and stated != size:
        raise InputError(
            f"the file is for {stated[0]} x {stated[1]} images; use --resize for another size, not --size"
        )
    if not (size := stated or size):
        raise InputError(
            "the file does not state the size of the images that it was made from; give --size WIDTHxHEIGHT"
        )
    if not (found.lens or lens):
        raise InputError(
            "four distortion values fit both of OpenCV's models; give --lens radtan or --lens fisheye"
        )
    if min(found.intrinsics[0, 0], found.intrinsics[1, 1]) <= 0:
        raise InputError("the focal lengths must be positive")
    kind = found.lens or lens
    undistorted = kind == "radtan" and not found.distortion.any()
    return Camera(
        size,
        found.intrinsics,
        pose,
        make_lens("pinhole" if undistorted else kind, tuple(found.distortion)),
    )


def _metres_per_unit(baseline: float, unit: str) -> float:
    if unit:
        if unit not in UNITS:
            raise unknown("unit", unit, UNITS)
        return UNITS[unit]
    low, high = _PLAUSIBLE_BASELINE
    plausible = [name for name in ("m", "mm") if low <= baseline * UNITS[name] <= high]
    if len(plausible) != 1:
        raise InputError(
            f"the cameras are {baseline:.4g} apart, in a unit that the file does not state; give --unit"
        )
    notice(
        f"The file states no unit: taking {plausible[0]}, for a baseline of {baseline * UNITS[plausible[0]]:.4g} m."
    )
    return UNITS[plausible[0]]
