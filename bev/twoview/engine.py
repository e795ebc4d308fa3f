"""What runs a network of two images, and its onnxruntime form."""

import math
from pathlib import Path
from typing import Protocol

import cv2

from bev.arrays import Array, Size
from bev.errors import InputError
from bev.geometry.warping import scaled
from bev.io.metadata import unstamp


class PairEngine(Protocol):
    """Runs a network of two images, with PyTorch or onnxruntime."""

    metadata: dict[str, str]

    def __call__(self, first: Array, second: Array, *settings: int) -> Array:
        """Two RGB images of one size -> (2, height, width)."""


def padded(image: Array, size: Size) -> Array:
    """At the right and the bottom, so that no pixel moves."""
    below = size[1] - image.shape[0]
    right = size[0] - image.shape[1]
    return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE)


def upscaled(size: Size, factor: float) -> Size:
    if not 0.1 <= factor <= 4:
        raise InputError(f"the upscaling factor must be 0.1 to 4, not {factor}")
    return scaled(size, factor)


def rounded_up(size: Size, multiple: int) -> Size:
    width, height = (math.ceil(side / multiple) * multiple for side in size)
    return width, height


class ExportedPairEngine:
    """An export has one size, to which smaller images are padded. Its settings are built in."""

    def __init__(self, model: Path | bytes, kind: str) -> None:
        from bev.io.onnx_session import open_session

        self._session = open_session(model)
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        unstamp(self.metadata, kind)
        self._size = tuple(self._session.get_inputs()[0].shape[1::-1])

    def __call__(self, first: Array, second: Array, *settings: int) -> Array:
        height, width = first.shape[:2]
        size = self._size
        if width > size[0] or height > size[1]:
            raise InputError(
                f"this export takes up to {size[0]} x {size[1]}; "
                f"export with --size {width}x{height}"
            )
        feed = {"first": padded(first, size), "second": padded(second, size)}
        return self._session.run(None, feed)[0][:, :height, :width]
