"""Flow, disparity and depth in colour. What is unknown is black."""

import cv2
import numpy as np

from bev.arrays import Array


def draw_scalars(values: Array, largest: float | None = None) -> Array:
    """From blue at 0 to red at `largest`; by default that is the 99th percentile."""
    known = np.isfinite(values)
    levels = np.where(known, values, 0) * (255 / (largest or _typical_largest(values[known])))
    colours = cv2.applyColorMap(levels.clip(0, 255).astype(np.uint8), cv2.COLORMAP_TURBO)
    return colours[..., ::-1] * known[..., None]


def draw_flow(flow: Array, fastest: float | None = None) -> Array:
    """The colour wheel: red is to the right, yellow-green down, cyan to the left, violet up; white is still."""
    known = np.isfinite(flow).all(axis=2)
    speed, heading = cv2.cartToPolar(
        *cv2.split(np.nan_to_num(flow).astype(np.float32)), angleInDegrees=True
    )
    saturation = (speed / (fastest or _typical_largest(speed[known]))).clip(0, 1).astype(np.float32)
    colours = cv2.cvtColor(
        cv2.merge([heading, saturation, known.astype(np.float32)]), cv2.COLOR_HSV2RGB
    )
    return (255 * colours).astype(np.uint8)


def _typical_largest(values: Array) -> float:
    return (
        max(float(np.percentile(values[:: len(values) // 20_000 + 1], 99)), 1e-6)
        if len(values)
        else 1.0
    )
