"""Moving images along a flow, and resizing a flow."""

from functools import lru_cache

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.geometry.camera import pixel_grid


@lru_cache(maxsize=8)
def pixel_positions(size: Size) -> Array:
    """(rows, columns, 2) float32; shared, so not to be written to."""
    return pixel_grid(size).astype(np.float32)


def warp_back(second: Array, flow: Array) -> tuple[Array, Array]:
    """The second image as the first would show it, and whether each pixel stays in the picture."""
    height, width = second.shape[:2]
    targets = pixel_positions((flow.shape[1], flow.shape[0])) + flow
    inside = cv2.inRange(targets, (0, 0), (width - 1, height - 1)) > 0
    warped = cv2.remap(second, targets, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return warped, inside


def resized(image: Array, size: Size) -> Array:
    """Averaged when it shrinks, and interpolated when it grows."""
    interpolation = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, size, interpolation=interpolation)


def resized_flow(flow: Array, size: Size) -> Array:
    """(rows, columns, 2) at another size, with its vectors in the new pixels."""
    scales = [size[0] / flow.shape[1], size[1] / flow.shape[0]]
    return cv2.transform(resized(flow, size), np.diag(scales))


def scaled(size: Size, scale: float) -> Size:
    """Rounded, and one pixel at least."""
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
