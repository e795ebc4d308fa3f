"""Whether a quantised model still finds what the float one does. A mean error cannot tell: objects are few cells."""

from collections.abc import Iterable, Sequence

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.evaluation.iou import IoU

LEAST_OVERLAP = 0.6
_THRESHOLD = 0.5
_ROUNDING = 0.05  # a probability that crosses the threshold by less has not changed its mind


def class_overlaps(
    classes: Sequence[str], frames: Iterable[tuple[Array, Array]]
) -> dict[str, float]:
    """IoU by class, from each frame's float and quantised probabilities. A class that neither finds has none."""
    overlap = IoU(classes)
    for exact, rounded in frames:
        found = exact > _THRESHOLD
        overlap.add(
            np.where(np.abs(rounded - exact) < _ROUNDING, found, rounded > _THRESHOLD), found
        )
    return overlap.scores()


def require_overlap(overlaps: dict[str, float]) -> None:
    if lost := [f"{name} {value:.2f}" for name, value in overlaps.items() if value < LEAST_OVERLAP]:
        raise InputError(
            f"not written: in 8 bits, the IoU with the float model is {', '.join(lost)}, and {LEAST_OVERLAP:g} "
            "is needed; calibrate on --data like that which the model will see, or export without --int8"
        )
