"""Virtual cameras that look as the network's training cameras did, whatever lens took the picture."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.geometry.camera import Camera, intrinsic_matrix, pixel_grid, resizing
from bev.geometry.lenses import PINHOLE
from bev.geometry.poses import mounted

# A camera may be this much wider than its views before it gets one more.
_SPARE_WIDTH = 1.1
USUAL_HORIZON = 0.3  # the share of a view above the horizon, which leaves most of it for the ground
ORIGINAL_CROP_END = 0.89
INTERPOLATIONS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}


@dataclass(frozen=True)
class View:
    camera: Camera  # forms the network's input image
    assumed: (
        Camera  # gives the rays; the same, except in a crop that keeps the original code's habits
    )

    def warped(self, new_from_old: Array) -> "View":
        camera = self.camera.warped(new_from_old, self.camera.size)
        exact = self.assumed is self.camera
        return View(
            camera, camera if exact else self.assumed.warped(new_from_old, self.camera.size)
        )


def headings_seen(camera: Camera, elevations: Array) -> tuple[float, float] | None:
    """The middle and the width of the arc in which the camera sees any of these elevations (radians)."""
    step = np.radians(0.25)
    headings = (
        math.atan2(camera.rotation[1, 2], camera.rotation[0, 2]) + np.arange(-720, 721) * step
    )
    parts = np.cos(headings), np.sin(headings), np.tan(elevations)[:, None]
    seen = headings[
        camera.project_rays(np.stack(np.broadcast_arrays(*parts), axis=-1))[1].any(axis=0)
    ]
    return None if len(seen) < 2 else (float(seen[0] + seen[-1]) / 2, float(seen[-1] - seen[0]))


def level_views(camera: Camera, size: Size, fov: tuple[float, float], horizon: float) -> list[View]:
    """Upright pinhole views, side by side, that cover what the camera sees around the horizon.

    `fov` bounds each view's width in degrees; `horizon` is the share of its height above the horizon.
    """
    width, height = size
    narrowest, widest = np.radians(fov)
    horizon_row = horizon * height - 0.5
    rows = np.linspace(max(horizon_row, 0), height - 1, 4)
    arc = headings_seen(camera, np.arctan((horizon_row - rows) * 2 * np.tan(narrowest / 2) / width))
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
    """The share of an upright view above the horizon, as near `wanted` as keeps its rows within the camera's image.

    A view that is taller than the image is centred on it.
    """
    slopes = np.tan(np.radians(np.arange(-85, 85, 0.1)))
    heading = view.rotation[:, 2]
    seen = slopes[camera.project_rays(heading + slopes[:, None] * (0, 0, 1))[1]]
    if not len(seen):
        return wanted
    lowest, highest = (
        seen[[0, -1]] * view.focal / view.size[1]
    )  # in heights of the view, above the horizon
    if highest - lowest < 1:
        return float(highest + lowest + 1) / 2
    return float(np.clip(wanted, lowest + 1, highest))


def fitting_crop_end(camera: Camera, size: Size, wanted: float) -> float:
    """The share of the image's height at which `original_crop` ends: `wanted`, or lower if it would start above it."""
    height = int(camera.size[1] * max(size[0] / camera.size[0], size[1] / camera.size[1]))
    return wanted if int(wanted * height) >= size[1] else min((size[1] + 0.5) / height, 1.0)


def original_crop(camera: Camera, size: Size, end: float = ORIGINAL_CROP_END) -> View:
    """The test-time crop of the original Lift-Splat-Shoot code, whose rays omit a resize's half pixel.

    It ends at the share `end` of the image's height.
    """
    scale = max(size[0] / camera.size[0], size[1] / camera.size[1])
    width, height = (int(side * scale) for side in camera.size)
    crop = intrinsic_matrix(1, 1, -(max(width - size[0], 0) // 2), size[1] - int(end * height))
    resize = resizing(width / camera.size[0], height / camera.size[1])
    assumed_resize = intrinsic_matrix(scale, scale, 0, 0)
    return View(camera.warped(crop @ resize, size), camera.warped(crop @ assumed_resize, size))


def field_of_view(view: Camera) -> float:
    """Degrees across a pinhole view."""
    return math.degrees(2 * math.atan(view.size[0] / 2 / view.focal))


def horizon_share(view: Camera) -> float:
    """The share of an upright pinhole view's height that lies above the horizon."""
    row = view.project_rays(view.rotation[None, :, 2] * (1, 1, 0))[0][0, 1]
    return float(row + 0.5) / view.size[1]


def shrink_factor(source: Camera, view: Camera) -> int:
    """By what power of two to shrink the source first: bilinear sampling aliases past about twice."""
    return 2 ** max(math.floor(math.log2(1.15 * source.focal / view.focal)), 0)


class Resampler:
    """Forms a view's image from a source image that was first shrunk by `shrink`."""

    def __init__(
        self, source: Camera, view: Camera, shrink: int, interpolation: str = "linear"
    ) -> None:
        self._interpolation = INTERPOLATIONS[interpolation]
        self._view = view
        self._source = source = source.warped(resizing(1 / shrink, 1 / shrink), source.size)
        self._maps = None
        if source.lens == PINHOLE and view.lens == PINHOLE:
            self._homography = (
                source.intrinsics
                @ source.rotation.T
                @ view.rotation
                @ np.linalg.inv(view.intrinsics)
            )
        else:
            self._maps = cv2.convertMaps(self.source_pixels(), None, cv2.CV_16SC2)

    def source_pixels(self) -> Array:
        """(height, width, 2): where each pixel of the view lies in the shrunk source."""
        pixels = self._source.project_rays(self._view.rays(pixel_grid(self._view.size)))[0]
        return np.nan_to_num(pixels, nan=-9).clip(-9, 32000).astype(np.float32)

    def __call__(self, image: Array) -> Array:
        if self._maps is not None:
            return cv2.remap(image, *self._maps, self._interpolation)
        flags = self._interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, self._homography, self._view.size, flags=flags)
