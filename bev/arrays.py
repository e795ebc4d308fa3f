"""The array type, and arrays that are safe to share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
MAX_IMAGE_SIDE = 16384  # pixels
Size = tuple[int, int]  # width, height


def size_of(image: Array) -> Size:
    """The width and height of a (height, width, ...) array."""
    return image.shape[1], image.shape[0]


def frozen(values: ArrayLike) -> Array:
    """A read-only float64 copy: whatever is cached from it cannot go stale."""
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array
