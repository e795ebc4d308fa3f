"""Virtual cameras that look as the training cameras did, whatever lens took the picture."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array, Size, size_of
from bev.geometry.camera import Camera, intrinsic_matrix, pixel_grid, resizing
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import mounted

# A camera may be this much wider than its views before it gets one more.
_SPARE_WIDTH = 1.1
USUAL_HORIZON = 0.3  # the share of a view above the horizon, which leaves most of it for the ground
ORIGINAL_CROP_END = 0.89
_WHOLE_PIXEL = 1e-6
INTERPOLATIONS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}
_HEADING_STEP = np.radians(0.25)
_HEADING_STEPS = 720  # to each side: half a circle
_SHRINK_EAGERNESS = 1.15  # a source is halved already when it is nearly twice as fine as its view
_BEFORE_THE_IMAGE = -9  # a pixel coordinate that no interpolation reaches from
_BEYOND_THE_IMAGE = 32000  # OpenCV's maps are 16 bits


@dataclass(frozen=True)
class View:
    """A virtual camera.

    Attributes:
        camera: forms the network's input image.
        assumed: gives the rays. It is `camera`, except in a crop with the original code's habits.
    """

    camera: Camera
    assumed: Camera

    def warped(self, new_from_old: Array) -> "View":
        """The view after a 3 x 3 affine map of its pixels, at the same size."""
        camera = self.camera.warped(new_from_old, self.camera.size)
        if self.assumed is self.camera:
            return View(camera, camera)
        return View(camera, self.assumed.warped(new_from_old, self.camera.size))


def headings_seen(camera: Camera, elevations: Array) -> tuple[float, float] | None:
    """The middle and the width of the arc in which the camera sees any of these elevations.

    All are radians. None if it sees none of them.
    """
    axis_heading = math.atan2(camera.rotation[1, 2], camera.rotation[0, 2])
    headings = axis_heading + np.arange(-_HEADING_STEPS, _HEADING_STEPS + 1) * _HEADING_STEP
    x, y, z = np.broadcast_arrays(np.cos(headings), np.sin(headings), np.tan(elevations)[:, None])
    _, in_picture = camera.project_rays(np.stack([x, y, z], axis=-1))  # (elevations, headings)
    seen = headings[in_picture.any(axis=0)]
    if len(seen) < 2:
        return None
    return float(seen[0] + seen[-1]) / 2, float(seen[-1] - seen[0])


def level_views(camera: Camera, size: Size, fov: tuple[float, float], horizon: float) -> list[View]:
    """Upright pinhole views, side by side, that cover what the camera sees around the horizon.

    Args:
        size: of each view, in pixels.
        fov: the least and the most degrees across a view.
        horizon: the share of a view's height that lies above the horizon.
    """
    width, height = size
    narrowest, widest = np.radians(fov)
    horizon_row = horizon * height - 0.5
    rows = np.linspace(max(horizon_row, 0), height - 1, 4)
    elevations = np.arctan((horizon_row - rows) * 2 * np.tan(narrowest / 2) / width)
    arc = headings_seen(camera, elevations)
    if arc is None:
        return []
    middle, span = arc
    count = math.ceil(span / (widest * _SPARE_WIDTH))
    focal = width / 2 / np.tan(np.clip(span / count, narrowest, widest) / 2)
    intrinsics = intrinsic_matrix(focal, focal, (width - 1) / 2, horizon_row)
    headings = middle + (np.arange(count) - (count - 1) / 2) * min(span / count, widest)
    cameras = [Camera(size, intrinsics, mounted(camera.position, heading)) for heading in headings]
    return [View(view, view) for view in cameras]


def fitting_horizon(camera: Camera, view: Camera, wanted: float) -> float:
    """The share of an upright view above the horizon that keeps it within the camera's image.

    It is as near `wanted` as can be. A view that is taller than the image is centred on it.
    """
    slopes = np.tan(np.radians(np.arange(-85, 85, 0.1)))
    heading = view.rotation[:, 2]
    _, in_picture = camera.project_rays(heading + slopes[:, None] * (0, 0, 1))
    seen = slopes[in_picture]
    if not len(seen):
        return wanted
    # In heights of the view, above the horizon.
    lowest, highest = seen[[0, -1]] * view.focal / view.size[1]
    if highest - lowest < 1:
        return float(highest + lowest + 1) / 2
    return float(np.clip(wanted, lowest + 1, highest))


def fitting_crop_end(camera: Camera, size: Size, wanted: float) -> float:
    """The share of the image's height at which `original_crop` ends.

    It is `wanted`, or lower if the crop would then start above the image.
    """
    height = int(camera.size[1] * _covering_scale(camera, size))
    if int(wanted * height) >= size[1]:
        return wanted
    return min((size[1] + 0.5) / height, 1.0)


def _covering_scale(camera: Camera, size: Size) -> float:
    return max(size[0] / camera.size[0], size[1] / camera.size[1])


def original_crop(camera: Camera, size: Size, end: float = ORIGINAL_CROP_END) -> View:
    """The test-time crop of the original code, whose rays omit a resize's half pixel.

    It ends at the share `end` of the image's height.
    """
    scale = _covering_scale(camera, size)
    width, height = (int(side * scale) for side in camera.size)
    left = max(width - size[0], 0) // 2
    top = int(end * height) - size[1]
    crop = intrinsic_matrix(1, 1, -left, -top)
    resize = resizing(width / camera.size[0], height / camera.size[1])
    assumed_resize = intrinsic_matrix(scale, scale, 0, 0)
    return View(camera.warped(crop @ resize, size), camera.warped(crop @ assumed_resize, size))


def field_of_view(view: Camera) -> float:
    """Degrees across a pinhole view."""
    return math.degrees(2 * math.atan(view.size[0] / 2 / view.focal))


def horizon_share(view: Camera) -> float:
    """The share of an upright pinhole view's height that lies above the horizon."""
    level_ray = view.rotation[None, :, 2] * (1, 1, 0)
    pixels, _ = view.project_rays(level_ray)
    return float(pixels[0, 1] + 0.5) / view.size[1]


def shrink_factor(source: Camera, view: Camera) -> int:
    """The power of two by which to shrink the source first, so that sampling does not alias."""
    return 2 ** max(math.floor(math.log2(_SHRINK_EAGERNESS * source.focal / view.focal)), 0)


class Resampler:
    """Forms a view's image from a source image that was first shrunk by `shrink`.

    What the source's mask hides is black, as is all that lies outside its image.
    """

    def __init__(
        self, source: Camera, view: Camera, shrink: int, interpolation: str = "linear"
    ) -> None:
        self._interpolation = INTERPOLATIONS[interpolation]
        self._view = view
        mask = source.mask
        source = source.unmasked.warped(resizing(1 / shrink, 1 / shrink), source.size)
        self._source = source
        self._maps = None
        self._kept: Array | None = None  # (height, width) uint8: 0 where masked
        self._crop = None
        if source.lens == PINHOLE and view.lens == PINHOLE:
            # H = K_source R_source^T R_view K_view^-1
            source_from_ray = source.intrinsics @ source.rotation.T
            self._homography = source_from_ray @ view.rotation @ np.linalg.inv(view.intrinsics)
            if interpolation == "cubic":  # a cubic warp takes many times as long as a resize
                self._crop = _as_crop(self._homography)
        else:
            self._maps = cv2.convertMaps(self.source_pixels(), None, cv2.CV_16SC2)
        if mask:
            self._kept = (self._warp(mask.shrunk(shrink), cv2.INTER_LINEAR) == 0).view(np.uint8)

    def source_pixels(self) -> Array:
        """(height, width, 2): where each pixel of the view lies in the shrunk source."""
        pixels, _ = self._source.project_rays(self._view.rays(pixel_grid(self._view.size)))
        pixels = np.nan_to_num(pixels, nan=_BEFORE_THE_IMAGE)
        if self._kept is not None:
            pixels[self._kept == 0] = _BEFORE_THE_IMAGE
        return pixels.clip(_BEFORE_THE_IMAGE, _BEYOND_THE_IMAGE).astype(np.float32)

    def __call__(self, image: Array) -> Array:
        view = self._warp(image, self._interpolation)
        return view if self._kept is None else cv2.copyTo(view, self._kept)

    def _warp(self, image: Array, interpolation: int) -> Array:
        if self._maps is not None:
            return cv2.remap(image, *self._maps, interpolation)
        if self._crop is not None:
            scales, (left, top) = self._crop
            width, height = self._view.size
            resized = cv2.resize(image, None, None, *scales, interpolation)
            crop = resized[top : top + height, left : left + width]
            if size_of(crop) == self._view.size:
                return crop
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, self._homography, self._view.size, flags=flags)


def _as_crop(source_from_view: Array) -> tuple[Array, Array] | None:
    """The (2,) scales and the (2,) corner, if a view is whole pixels of its resized source."""
    if (np.diag(source_from_view) <= 0).any():
        return None
    scales = 1 / np.diag(source_from_view)[:2]
    resized_from_view = resizing(*scales) @ source_from_view
    corner = np.round(resized_from_view[:2, 2]).astype(int)
    is_crop = np.abs(resized_from_view - intrinsic_matrix(1, 1, *corner)).max() < _WHOLE_PIXEL
    return (scales, corner) if is_crop and corner.min() >= 0 else None
