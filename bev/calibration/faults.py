"""The usual slips in a calibration, recognised from the numbers alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, notice
from bev.geometry.camera import Camera
from bev.geometry.poses import (
    BODY_FROM_OPTICAL,
    invert,
    make_pose,
    quaternion_wxyz,
    rotation_matrices,
    turn,
)
from bev.geometry.rig import Rig

FARTHEST_MOUNT = 25.0  # metres from the ego origin


@dataclass(frozen=True)
class Fault:
    camera: str
    message: str
    certain: bool  # otherwise it could be an unusual camera, such as one mounted upside down

    def __str__(self) -> str:
        return f"camera '{self.camera}': {self.message}"


def _reordered(pose: Array) -> Array:
    return make_pose(rotation_matrices(np.roll(quaternion_wxyz(pose), 1)), pose[:3, 3])


# What a pose may have been mistaken for, and how to undo that.
_SLIPS: dict[str, Callable[[Array], Array]] = {
    "the pose is inverted (it is camera_from_ego; give ego_from_camera)": invert,
    "the quaternion is in xyzw order (put w first)": _reordered,
    "the rotation is inverted (give that of ego_from_camera)": lambda pose: make_pose(
        pose[:3, :3].T, pose[:3, 3]
    ),
    "the camera's axes are swapped: x forward, z up (use x right, y down, z forward)": lambda pose: (
        pose @ BODY_FROM_OPTICAL
    ),
    "the camera's axes are swapped: y up, z back (use x right, y down, z forward)": lambda pose: (
        pose @ turn(0, np.pi)
    ),
    "the ego's axes are swapped: y down, z forward (use x forward, y left, z up)": lambda pose: (
        BODY_FROM_OPTICAL @ pose
    ),
    "the ego's axes are swapped: y right, z down (use x forward, y left, z up)": lambda pose: (
        turn(0, np.pi) @ pose
    ),
}


def _upright(pose: Array) -> bool:
    """Rolled by under 30 degrees, and looking between 70 degrees down and 30 up."""
    right, down, forward = pose[2, :3]
    return bool(abs(right) < -down * 0.58 and -0.94 < forward < 0.5)


def _sound(pose: Array) -> bool:
    return _upright(pose) and pose[2, 3] > 0


def find_faults(rig: Rig) -> list[Fault]:
    faults = [
        fault
        for name, camera in rig.items()
        for fault in (_units(name, camera), _size(name, camera))
        if fault
    ]
    return faults + _pose_faults(rig)


@lru_cache(maxsize=1024)
def refuse_faults(rig: Rig) -> None:
    """Raise for a certain fault, and give notice, once, of a doubtful one."""
    faults = find_faults(rig)
    if certain := [fault for fault in faults if fault.certain]:
        raise InputError(
            f"{certain[0]}. `bev check` shows the rig; if it is right, pass --trust-rig (trust_rig=True)"
        )
    for fault in faults:
        notice(f"Check {fault}")


def _units(name: str, camera: Camera) -> Fault | None:
    distance = float(np.linalg.norm(camera.position))
    if distance <= FARTHEST_MOUNT:
        return None
    unit = "millimetres" if distance > 600 else "centimetres or millimetres"
    return Fault(
        name,
        f"it is {distance:.0f} m from the ego origin; the translation is in {unit}, and must be in metres",
        True,
    )


def _size(name: str, camera: Camera) -> Fault | None:
    """The optical centre lies near the middle of the image that the intrinsics were made for."""
    implied = 2 * camera.intrinsics[:2, 2] + 1
    ratios = np.log(np.maximum(implied, 1e-3) / camera.size)
    # A crop moves the centre along one axis; a resize moves it along both, the same way.
    resize = np.abs(ratios).min() if ratios.prod() > 0 else 0.0
    outside = (implied < 0).any() or (ratios > np.log(2)).any()
    if resize < 0.11 and not outside:
        return None
    message = (
        f"its intrinsics suit an image size of about {implied[0]:.0f} x {implied[1]:.0f}, not "
        f"{camera.size[0]} x {camera.size[1]}; scale fx, fy, cx and cy with the image"
    )
    return Fault(name, message, bool(resize > 0.25 or (outside and resize > 0.11)))


def _pose_faults(rig: Rig) -> list[Fault]:
    poses = {name: camera.ego_from_camera for name, camera in rig.items()}
    odd = {name: pose for name, pose in poses.items() if not _sound(pose)}
    # A slip that explains every camera of the rig is likelier than one that explains only some.
    whole_rig = [
        slip for slip, undo in _SLIPS.items() if all(_sound(undo(pose)) for pose in poses.values())
    ]
    faults = []
    for name, pose in odd.items():
        slips = whole_rig or [slip for slip, undo in _SLIPS.items() if _sound(undo(pose))]
        if pose[2, 2] > 0.5:
            symptom, certain = "it looks at the sky", True
        elif pose[2, 3] <= 0:
            symptom, certain = (
                f"it is at or below the ground (z = {pose[2, 3]:.2f} m; the ego origin is on the ground)",
                True,
            )
        elif pose[2, 2] < -0.94:
            symptom, certain = "it looks straight down", False
        else:
            symptom = "it is upside down" if pose[2, 1] > 0.5 else "it lies on its side"
            certain = bool(whole_rig) and len(odd) > 1
        faults.append(
            Fault(name, symptom + (f"; likely {', or '.join(slips)}" if slips else ""), certain)
        )
    on_board = all(np.linalg.norm(camera.position) <= FARTHEST_MOUNT for camera in rig.values())
    return faults + (_inward_faults(poses) if on_board and not odd else [])


def _inward_faults(poses: dict[str, Array]) -> list[Fault]:
    """Left and right, or x and y, mixed up in the translations leave the cameras looking across the vehicle."""
    positions, axes = (np.array([pose[:2, column] for pose in poses.values()]) for column in (3, 2))
    sideways = np.abs(axes[:, 1]) > 0.7
    inward = sideways & ((positions[:, 1] - positions[:, 1].mean()) * np.sign(axes[:, 1]) < -0.25)
    message = "it looks across the vehicle; likely the translation's axes are swapped (use x forward, y left, z up)"
    return [
        Fault(name, message, False) for name, faulty in zip(poses, inward, strict=True) if faulty
    ]
