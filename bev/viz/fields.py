"""Flow, disparity and depth in colour. What is unknown is black."""

import cv2
import numpy as np

from bev.arrays import Array

_PERCENTILE = 99  # of the values, which gets the strongest colour
_SAMPLES = 20_000  # enough to find it


def draw_scalars(values: Array, largest: float | None = None) -> Array:
    """(rows, columns) from blue at 0 to red at `largest`, by default the 99th percentile."""
    known = np.isfinite(values)
    largest = largest or _typical_largest(values[known])
    levels = np.where(known, values, 0) * (255 / largest)
    bgr = cv2.applyColorMap(levels.clip(0, 255).astype(np.uint8), cv2.COLORMAP_TURBO)
    return bgr[..., ::-1] * known[..., None]


def draw_flow(flow: Array, fastest: float | None = None) -> Array:
    """(rows, columns, 2) on the colour wheel, at full saturation from `fastest` pixels.

    Red is to the right, yellow-green down, cyan to the left and violet up. White is still.
    """
    known = np.isfinite(flow).all(axis=2)
    across, down = cv2.split(np.nan_to_num(flow).astype(np.float32))
    speed, hue = cv2.cartToPolar(across, down, angleInDegrees=True)
    fastest = fastest or _typical_largest(speed[known])
    saturation = (speed / fastest).clip(0, 1).astype(np.float32)
    hsv = cv2.merge([hue, saturation, known.astype(np.float32)])
    return (255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8)


def _typical_largest(values: Array) -> float:
    if not len(values):
        return 1.0
    sample = values[:: len(values) // _SAMPLES + 1]
    return max(float(np.percentile(sample, _PERCENTILE)), 1e-6)
