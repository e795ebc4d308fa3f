"""A camera as a calibration file gives it."""

from dataclasses import dataclass, field

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.mask import Mask
from bev.geometry.poses import IDENTITY
from bev.geometry.rig import Rig

EGO = "ego"
_SAME_PIXELS = 0.5  # intrinsics that differ by less are equal


@dataclass
class PartialCamera:
    """A camera that may still lack its image size, its lens model, a unit or a mounting.

    Attributes:
        lens: empty where the file does not say.
        pose: 4 x 4 `frame_from_camera`.
        frame: what `pose` is relative to. Cameras that name the same one are fixed to each other.
        in_metres: false where the file does not state the unit of `pose`.
        rectified: the camera of its rectified images, where the file gives one.
        may_be_fisheye: true where the file says radtan in a form that fisheyes come in too.
    """

    name: str
    intrinsics: Array
    size: Array | None = None
    lens: str = "pinhole"
    distortion: Array = field(default_factory=lambda: np.zeros(0))
    pose: Array = field(default_factory=lambda: IDENTITY)
    frame: str = ""
    in_metres: bool = True
    rectified: "PartialCamera | None" = None
    may_be_fisheye: bool = False
    mask: Mask | None = None

    @property
    def is_pinhole(self) -> bool:
        return self.lens in ("pinhole", "radtan") and not self.distortion.any()

    @property
    def changes_when_rectified(self) -> bool:
        """Whether the file also gives a camera of rectified images, and that one differs."""
        if self.rectified is None:
            return False
        shift = np.abs(self.rectified.intrinsics - self.intrinsics).max()
        return not (self.is_pinhole and shift < _SAME_PIXELS)

    def of_rectified_images(self) -> "PartialCamera":
        """The camera that the file gives for them; a pinhole may be its own."""
        if self.rectified is not None:
            return self.rectified
        if not self.is_pinhole:
            raise InputError(
                "it gives no camera for rectified images (a projection matrix P = K [I | t]); "
                "use the raw images, or the calibration of the tool that rectified them"
            )
        return self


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
            mask=camera.mask,
        )
        for name, camera in rig.items()
    ]
