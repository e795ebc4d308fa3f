"""Named cameras on one vehicle, and the rig file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning, unknown
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.geometry.mask_files import mask_entry, read_mask
from bev.geometry.poses import make_pose, quaternion_wxyz, rotation_matrices
from bev.io.documents import convert, read_yaml, to_yaml
from bev.io.files import write_bytes

MAX_CAMERAS = 64
_QUATERNION_TOLERANCE = 0.02  # of its length: files round their numbers


class _Intrinsics(msgspec.Struct, omit_defaults=True):
    fx: float
    fy: float
    cx: float
    cy: float
    skew: float = 0.0


class _Pose(msgspec.Struct):
    translation: tuple[float, float, float]
    quaternion_wxyz: tuple[float, float, float, float]


class _CameraEntry(msgspec.Struct, kw_only=True, omit_defaults=True):
    size: tuple[int, int]
    lens: str = ""
    distortion: tuple[float, ...] = ()
    intrinsics: _Intrinsics
    ego_from_camera: _Pose
    mask: Any = None


class _RigFile(msgspec.Struct):
    cameras: dict[str, Any]


class Rig(Mapping[str, Camera]):
    """An unchangeable mapping from names to cameras."""

    def __init__(self, cameras: Mapping[str, Camera]) -> None:
        if not 0 < len(cameras) <= MAX_CAMERAS:
            raise InputError(f"a rig has 1 to {MAX_CAMERAS} cameras, not {len(cameras)}")
        self._cameras = dict(cameras)

    def __getitem__(self, name: str) -> Camera:
        return self._cameras[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cameras)

    def __len__(self) -> int:
        return len(self._cameras)

    def __hash__(self) -> int:
        return hash(frozenset(self._cameras.items()))

    def __repr__(self) -> str:
        return f"Rig({', '.join(self)})"

    @property
    def mask_files(self) -> list[Path]:
        """The pictures that its masks were read from."""
        return [camera.mask.file for camera in self.values() if camera.mask and camera.mask.file]

    def subset(self, names: Mapping[str, object] | list[str]) -> "Rig":
        """The named cameras, in this rig's order."""
        for name in names:
            if name not in self:
                raise unknown("camera", str(name), self)
        return Rig({name: camera for name, camera in self.items() if name in names})

    @classmethod
    def load(cls, path: str | Path) -> "Rig":
        """Read a rig file (YAML)."""
        document = read_yaml(Path(path))
        with concerning(path):
            return cls.from_document(document, Path(path).parent)

    def save(self, path: str | Path) -> None:
        """Write a rig file (YAML). Its masks are inside it."""
        write_bytes(Path(path), to_yaml(self.to_document()))

    @classmethod
    def from_document(cls, document: Any, folder: Path | None = None) -> "Rig":
        """From the parsed contents of a rig file. The masks that it names are in `folder`."""
        if not isinstance(document, dict) or "cameras" not in document:
            raise InputError(
                "not a rig file: it has no `cameras`; `bev rig` converts calibration files"
            )
        cameras = {}
        for name, entry in convert(document, _RigFile).cameras.items():
            with concerning(f"camera '{name}'"):
                cameras[name] = _camera(convert(entry, _CameraEntry), folder)
        return cls(cameras)

    def to_document(self) -> dict[str, Any]:
        """The contents of a rig file, as plain lists and dicts."""
        cameras = {name: msgspec.to_builtins(_entry(camera)) for name, camera in self.items()}
        return {"cameras": cameras}


def checked_pose(translation: Any, quaternion: Any) -> Array:
    """4 x 4, from a translation and a wxyz quaternion that a user wrote."""
    if not np.isfinite([*translation, *quaternion]).all():
        raise InputError("the translation or the quaternion holds NaN or infinity")
    length = np.linalg.norm(quaternion)
    if abs(length - 1) > _QUATERNION_TOLERANCE:
        raise InputError(f"the quaternion has length {length:.3g}; a rotation's has length 1")
    return make_pose(rotation_matrices(quaternion), translation)


def _camera(entry: _CameraEntry, folder: Path | None) -> Camera:
    given = entry.intrinsics
    if given.fx <= 0 or given.fy <= 0:
        raise InputError("intrinsics: fx and fy must be positive")
    intrinsics = intrinsic_matrix(given.fx, given.fy, given.cx, given.cy)
    intrinsics[0, 1] = given.skew
    lens = make_lens(entry.lens.lower() or "pinhole", entry.distortion)
    pose = checked_pose(entry.ego_from_camera.translation, entry.ego_from_camera.quaternion_wxyz)
    camera = Camera(entry.size, intrinsics, pose, lens)
    if entry.mask is None:
        return camera
    with concerning("mask"):
        return replace(camera, mask=read_mask(entry.mask, camera.size, folder))


def _entry(camera: Camera) -> _CameraEntry:
    (fx, skew, cx), (shear, fy, cy) = camera.intrinsics[:2].tolist()
    if shear or fx < 0 or fy < 0:
        raise InputError("a rig file cannot hold the camera of a flipped or rotated image")
    x, y, z = camera.position.tolist()
    qw, qx, qy, qz = quaternion_wxyz(camera.ego_from_camera)
    return _CameraEntry(
        size=camera.size,
        lens=camera.lens.name,
        distortion=camera.lens.distortion,
        intrinsics=_Intrinsics(fx, fy, cx, cy, skew),
        ego_from_camera=_Pose((x, y, z), (qw, qx, qy, qz)),
        mask=mask_entry(camera.mask),
    )
