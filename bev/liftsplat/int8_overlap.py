"""Whether a quantised model still finds what the float one does.

A mean error cannot tell, since objects are few cells.
"""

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
    """IoU by class, from each frame's float and quantised probabilities.

    A class that neither finds has none.
    """
    overlap = IoU(classes)
    for exact, quantised in frames:
        found = exact > _THRESHOLD
        is_rounding = np.abs(quantised - exact) < _ROUNDING
        found_quantised = np.where(is_rounding, found, quantised > _THRESHOLD)
        overlap.add(found_quantised, found)
    return overlap.scores()


def require_overlap(overlaps: dict[str, float]) -> None:
    """Refuse an export in which any class's IoU is under `LEAST_OVERLAP`."""
    lost = [f"{name} {value:.2f}" for name, value in overlaps.items() if value < LEAST_OVERLAP]
    if lost:
        raise InputError(
            f"not written: in 8 bits, the IoU with the float model is {', '.join(lost)}, "
            f"and {LEAST_OVERLAP:g} is needed; calibrate on --data like that which the model "
            "will see, or export without --int8"
        )
