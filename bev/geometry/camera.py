"""A calibrated camera that follows every change made to its image."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bev.arrays import MAX_IMAGE_SIDE, Array, Size, frozen
from bev.errors import InputError
from bev.geometry.lenses import PINHOLE, Lens
from bev.geometry.mask import Mask
from bev.geometry.poses import IDENTITY, is_rigid


@dataclass(frozen=True, eq=False)
class Camera:
    """A lens, its intrinsics and its place on the vehicle. Points and rays are in the ego frame.

    Attributes:
        size: the image's width and height. Pixel (0, 0) is the centre of the top-left pixel.
        intrinsics: 3 x 3; any affine map, so that it can follow a flip or a rotation of the image.
        ego_from_camera: 4 x 4, in metres. The camera's x is right, y down and z forward.
        lens: the projection and its distortion.
        mask: the pixels that show the vehicle's own body; see `with_mask`.
    """

    size: Size
    intrinsics: Array
    ego_from_camera: Array = field(default_factory=lambda: IDENTITY)
    lens: Lens = PINHOLE
    mask: Mask | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", (int(self.size[0]), int(self.size[1])))
        object.__setattr__(self, "intrinsics", frozen(self.intrinsics))
        object.__setattr__(self, "ego_from_camera", frozen(self.ego_from_camera))
        if not all(0 < side <= MAX_IMAGE_SIDE for side in self.size):
            raise InputError(
                f"size {list(self.size)} must be between 1 and {MAX_IMAGE_SIDE} pixels a side"
            )
        if self.intrinsics.shape != (3, 3) or not np.isfinite(self.intrinsics).all():
            raise InputError("the intrinsics must be a 3 x 3 matrix without NaN or infinity")
        if self.focal == 0:
            raise InputError("the focal length is zero")
        if not is_rigid(self.ego_from_camera):
            raise InputError(
                "the pose must be a rotation and a translation, without NaN or infinity"
            )
        if self.mask is not None and not isinstance(self.mask, Mask):
            object.__setattr__(self, "mask", Mask(self.mask))
        if self.mask and self.mask.size != self.size:
            raise InputError(
                f"the mask's size is {list(self.mask.size)}, and the camera's {list(self.size)}"
            )

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        pose = self.ego_from_camera.tobytes()
        return self.size, self.intrinsics.tobytes(), pose, self.lens, self.mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def position(self) -> Array:
        return self.ego_from_camera[:3, 3]

    @property
    def rotation(self) -> Array:
        return self.ego_from_camera[:3, :3]

    @property
    def focal(self) -> float:
        """Pixels per radian on the optical axis."""
        (a, b), (c, d) = self.intrinsics[:2, :2]
        return float(abs(a * d - b * c) ** 0.5)

    @property
    def unmasked(self) -> "Camera":
        """The same camera with all its pixels."""
        return replace(self, mask=None) if self.mask else self

    def with_mask(self, hidden: Array) -> "Camera":
        """The same camera, less the pixels that are true in (height, width) `hidden`."""
        return replace(self, mask=Mask(hidden))

    def project(self, points: Array) -> tuple[Array, Array]:
        """(..., 3) points -> (..., 2) pixels, and whether each is in the picture and unmasked."""
        return self.project_rays(points - self.position)

    def project_rays(self, directions: Array) -> tuple[Array, Array]:
        """As `project`, for directions. Pixels are NaN where the lens forms no image."""
        normalised, imaged = self.lens.project(directions @ self.rotation)
        pixels = normalised @ self.intrinsics[:2, :2].T + self.intrinsics[:2, 2]
        pixels[~imaged] = np.nan
        width, height = self.size
        u = pixels[..., 0]
        v = pixels[..., 1]
        in_picture = (u >= -0.5) & (u <= width - 0.5) & (v >= -0.5) & (v <= height - 0.5)
        if self.mask:
            in_picture &= ~self.mask.hides(pixels)
        return pixels, in_picture

    def rays(self, pixels: Array) -> Array:
        """(..., 2) pixels -> (..., 3) unit directions."""
        normalised = (pixels - self.intrinsics[:2, 2]) @ np.linalg.inv(self.intrinsics[:2, :2]).T
        return self.lens.unproject(normalised) @ self.rotation.T

    def warped(self, new_from_old: Array, size: Size) -> "Camera":
        """The camera of this image after a 3 x 3 affine map of its pixels."""
        camera = replace(self, size=size, intrinsics=new_from_old @ self.intrinsics, mask=None)
        if self.mask:
            return replace(camera, mask=self.mask.warped(new_from_old, camera.size))
        return camera

    def resized(self, size: Size) -> "Camera":
        """The camera of this image after a resize to `size`."""
        return self.warped(resizing(size[0] / self.size[0], size[1] / self.size[1]), size)

    def moved(self, new_from_ego: Array) -> "Camera":
        """The same camera, with its pose in another frame."""
        return replace(self, ego_from_camera=new_from_ego @ self.ego_from_camera)


def intrinsic_matrix(fx: float, fy: float, cx: float, cy: float) -> Array:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=np.float64)


def resizing(scale_x: float, scale_y: float) -> Array:
    """The 3 x 3 pixel map of a resize, which scales about the image's corner, (-0.5, -0.5)."""
    return intrinsic_matrix(scale_x, scale_y, (scale_x - 1) / 2, (scale_y - 1) / 2)


def pixel_grid(size: Size, stride: int = 1) -> Array:
    """(rows, columns, 2): the centre of each `stride` x `stride` block of pixels."""
    u, v = (np.arange(side // stride) * stride + (stride - 1) / 2 for side in size)
    return np.stack(np.meshgrid(u, v), axis=-1)
