"""A camera as a calibration file gives it."""

from dataclasses import dataclass, field

import numpy as np

from bev.arrays import Array
from bev.geometry.poses import IDENTITY
from bev.geometry.rig import Rig

EGO = "ego"


@dataclass
class PartialCamera:
    """A camera that may still lack its image size, its lens model, a unit or a mounting.

    Attributes:
        lens: empty where the file does not say.
        pose: 4 x 4 `frame_from_camera`.
        frame: what `pose` is relative to. Cameras that name the same one are fixed to each other.
        in_metres: false where the file does not state the unit of `pose`.
    """

    name: str
    intrinsics: Array
    size: Array | None = None
    lens: str = "pinhole"
    distortion: Array = field(default_factory=lambda: np.zeros(0))
    pose: Array = field(default_factory=lambda: IDENTITY)
    frame: str = ""
    in_metres: bool = True


def cameras_of(rig: Rig) -> list[PartialCamera]:
    """A rig's cameras, which lack nothing."""
    return [
        PartialCamera(
            name=name,
            intrinsics=camera.intrinsics,
            size=np.array(camera.size),
            lens=camera.lens.name,
            distortion=np.array(camera.lens.distortion),
            pose=camera.ego_from_camera,
            frame=EGO,
        )
        for name, camera in rig.items()
    ]
