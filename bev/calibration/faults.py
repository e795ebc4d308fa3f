"""The usual calibration errors, recognised from the numbers alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import (
    BODY_FROM_OPTICAL,
    axis_rotation,
    invert,
    make_pose,
    quaternion_wxyz,
    rotation_matrices,
)
from bev.geometry.rig import Rig

FARTHEST_MOUNT = 25.0  # metres from the ego origin
_FARTHEST_IN_CENTIMETRES = 600

# The heights of a camera's unit axes.
_MOST_ROLL = 0.58  # tan 30 degrees: the right axis' over the down axis'
_STRAIGHT_DOWN = -0.94  # the optical axis', at 70 degrees down
_SKYWARD = 0.5  # at 30 degrees up
_UPSIDE_DOWN = 0.5  # the down axis'

# Logarithms of the ratio between the image size that the intrinsics suit and the stated one.
_DOUBTFUL_RESIZE = 0.11
_CERTAIN_RESIZE = 0.25

_SIDEWAYS = 0.7  # the optical axis' y
_FAR_SIDE = 0.25  # metres from the rig's middle

_SAMPLES_A_SIDE = 48


@dataclass(frozen=True)
class Fault:
    """What is wrong with one camera's calibration, and the likely fix."""

    camera: str
    message: str
    certain: bool  # otherwise it could be an unusual camera, such as one mounted upside down

    def __str__(self) -> str:
        return f"camera '{self.camera}': {self.message}"


def _reordered(pose: Array) -> Array:
    return make_pose(rotation_matrices(np.roll(quaternion_wxyz(pose), 1)), pose[:3, 3])


def _transposed(pose: Array) -> Array:
    return make_pose(pose[:3, :3].T, pose[:3, 3])


_FLIP_Y_AND_Z = axis_rotation(0, np.pi)
_CAMERA_AXES = "the camera's axes are swapped: {} (use x right, y down, z forward)"
_EGO_AXES = "the ego's axes are swapped: {} (use x forward, y left, z up)"

# What a pose may have been mistaken for, and how to undo that.
_POSE_ERRORS: dict[str, Callable[[Array], Array]] = {
    "the pose is inverted (it is camera_from_ego; give ego_from_camera)": invert,
    "the quaternion is in xyzw order (put w first)": _reordered,
    "the rotation is inverted (give that of ego_from_camera)": _transposed,
    _CAMERA_AXES.format("x forward, z up"): lambda pose: pose @ BODY_FROM_OPTICAL,
    _CAMERA_AXES.format("y up, z back"): lambda pose: pose @ _FLIP_Y_AND_Z,
    _EGO_AXES.format("y down, z forward"): lambda pose: BODY_FROM_OPTICAL @ pose,
    _EGO_AXES.format("y right, z down"): lambda pose: _FLIP_Y_AND_Z @ pose,
}


def find_faults(rig: Rig) -> list[Fault]:
    """Wrong units, intrinsics of another image size, and poses in another convention."""
    faults = []
    for name, camera in rig.items():
        faults += _unit_faults(name, camera)
        faults += _size_faults(name, camera)
    return faults + _pose_faults(rig)


@lru_cache(maxsize=1024)
def refuse_faults(rig: Rig) -> None:
    """Raise for a certain fault, and give notice, once, of a doubtful one."""
    faults = find_faults(rig)
    for fault in faults:
        if fault.certain:
            raise InputError(
                f"{fault}. `bev check` shows the rig; "
                "if it is right, pass --trust-rig (trust_rig=True)"
            )
    for fault in faults:
        notice(f"Check {fault}")


def share_without_rays(camera: Camera) -> float:
    """The share of the picture that lies beyond where the lens's distortion model folds back.

    It is 0 for a lens that sees 180 degrees, whose picture has dark corners anyway.
    """
    if camera.lens == PINHOLE or _sees_sideways(camera):
        return 0.0
    pixels = pixel_grid((_SAMPLES_A_SIDE, _SAMPLES_A_SIDE))
    rays = camera.resized((_SAMPLES_A_SIDE, _SAMPLES_A_SIDE)).rays(pixels)
    return float(np.isnan(rays[..., 0]).mean())


def _sees_sideways(camera: Camera) -> bool:
    """Whether its lens forms an image at 90 degrees off the axis."""
    return bool(camera.lens.project(np.array([[1.0, 0.0, 0.0]]))[1][0])


def _is_mirror_fisheye(camera: Camera) -> bool:
    """A surround view's side cameras look nearly straight down, and still see the horizon."""
    _, _, forward, height = camera.ego_from_camera[2]
    return bool(forward < _STRAIGHT_DOWN and height > 0 and _sees_sideways(camera))


def _unit_faults(name: str, camera: Camera) -> list[Fault]:
    distance = float(np.linalg.norm(camera.position))
    if distance <= FARTHEST_MOUNT:
        return []
    unit = "millimetres" if distance > _FARTHEST_IN_CENTIMETRES else "centimetres or millimetres"
    message = (
        f"it is {distance:.0f} m from the ego origin; "
        f"the translation is in {unit}, and must be in metres"
    )
    return [Fault(name, message, certain=True)]


def _size_faults(name: str, camera: Camera) -> list[Fault]:
    """The optical centre lies near the middle of the image that the intrinsics were made for."""
    implied = 2 * camera.intrinsics[:2, 2] + 1  # width and height
    log_ratios = np.log(np.maximum(implied, 1e-3) / camera.size)
    # A crop moves the centre along one axis; a resize moves it along both, the same way.
    resize = np.abs(log_ratios).min() if log_ratios.prod() > 0 else 0.0
    is_outside = (implied < 0).any() or (log_ratios > np.log(2)).any()
    if resize < _DOUBTFUL_RESIZE and not is_outside:
        return []
    message = (
        f"its intrinsics suit an image size of about {implied[0]:.0f} x {implied[1]:.0f}, not "
        f"{camera.size[0]} x {camera.size[1]}; scale fx, fy, cx and cy with the image"
    )
    certain = resize > (_DOUBTFUL_RESIZE if is_outside else _CERTAIN_RESIZE)
    return [Fault(name, message, bool(certain))]


def _is_plausible(pose: Array) -> bool:
    """Above the ground, nearly upright, and looking neither straight down nor at the sky."""
    right, down, forward, height = pose[2]
    is_upright = abs(right) < -down * _MOST_ROLL
    return bool(is_upright and _STRAIGHT_DOWN < forward < _SKYWARD and height > 0)


def _explanations(poses: list[Array]) -> list[str]:
    """The errors whose undoing makes all of these poses plausible."""
    errors = []
    for error, undo in _POSE_ERRORS.items():
        if all(_is_plausible(undo(pose)) for pose in poses):
            errors.append(error)
    return errors


def _pose_faults(rig: Rig) -> list[Fault]:
    poses = {name: camera.ego_from_camera for name, camera in rig.items()}
    odd = {
        name: pose
        for name, pose in poses.items()
        if not _is_plausible(pose) and not _is_mirror_fisheye(rig[name])
    }
    if not odd:
        distances = [np.linalg.norm(camera.position) for camera in rig.values()]
        return _inward_faults(poses) if max(distances) <= FARTHEST_MOUNT else []

    # An error that explains every camera of the rig is likelier than one that explains only some.
    rig_errors = _explanations(list(poses.values()))
    faults = []
    for name, pose in odd.items():
        message, certain = _symptom(pose, is_systematic=bool(rig_errors) and len(odd) > 1)
        errors = rig_errors or _explanations([pose])
        if errors:
            message += f"; likely {', or '.join(errors)}"
        faults.append(Fault(name, message, certain))
    return faults


def _symptom(pose: Array, is_systematic: bool) -> tuple[str, bool]:
    """What is odd about a pose, and whether that is certainly a fault."""
    _, down, forward, height = pose[2]
    if forward > _SKYWARD:
        return "it looks at the sky", True
    if height <= 0:
        where = f"z = {height:.2f} m; the ego origin is on the ground"
        return f"it is at or below the ground ({where})", True
    if forward < _STRAIGHT_DOWN:
        return "it looks straight down", False
    if down > _UPSIDE_DOWN:
        return "it is upside down", is_systematic
    return "it lies on its side", is_systematic


def _inward_faults(poses: dict[str, Array]) -> list[Fault]:
    """Left and right, or x and y, mixed up in the translations leave cameras looking inward."""
    middle = np.mean([pose[1, 3] for pose in poses.values()])
    message = (
        "it looks across the vehicle; "
        "likely the translation's axes are swapped (use x forward, y left, z up)"
    )
    faults = []
    for name, pose in poses.items():
        leftward, y = pose[1, 2:]  # of the optical axis, and of the position
        if abs(leftward) > _SIDEWAYS and (y - middle) * np.sign(leftward) < -_FAR_SIDE:
            faults.append(Fault(name, message, certain=False))
    return faults
