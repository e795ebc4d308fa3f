"""Dense disparity with its uncertainty, from PyTorch weights or an export."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.errors import InputError
from bev.geometry.warping import resized
from bev.io.images import ImageSource, read_image, read_pair
from bev.io.model_files import open_weights
from bev.stereo.pair import StereoPair
from bev.twoview.engine import ExportedPairEngine, PairEngine, upscaled

if TYPE_CHECKING:
    from bev.io.weights import Checkpoint

LEVEL_PIXELS = 4  # of disparity, from one level of the cost volume to the next
_RANGE_MULTIPLE = 16  # pixels; the 3D network takes levels in fours
_LEAST_DEFAULT_RANGE = 60
MAX_VOLUME = 3840 * 2160 * 1024  # pixels times disparities; that takes about 3 GB
_AMPLE_PIXELS = 720 * 480  # in a smaller image, the quarter-size cost volume misses too much


@dataclass(frozen=True)
class Disparity:
    """A dense disparity map. Each array is (rows, columns), like `image`.

    With a calibration, they are NaN where the raw left image has no pixel.
    """

    image: Array  # the left one, rectified
    pixels: Array
    sigma: Array  # the expected error, in pixels
    pair: StereoPair | None = None

    @cached_property
    def depth(self) -> Array:
        """Metres along the axis of `pair.aligned[0]`."""
        if self.pair is None:
            raise InputError("depth needs the pair's calibration")
        return self.pair.depth(self.pixels)


class StereoModel:
    """The disparity network, with rectification before it."""

    def __init__(self, engine: PairEngine) -> None:
        self.engine = engine

    @classmethod
    def load(cls, weights: str | Path = "stereo", device: str | None = None) -> "StereoModel":
        """The shipped weights, a .safetensors or an exported .onnx."""

        def from_checkpoint(checkpoint: "Checkpoint") -> "StereoModel":
            from bev.stereo.checkpoints import disparity_net_of
            from bev.twoview.torch_engine import TorchPairEngine

            return cls(TorchPairEngine(*disparity_net_of(checkpoint), device))

        def from_export(path: Path) -> "StereoModel":
            return cls(ExportedPairEngine(path, "stereo"))

        return open_weights(weights, from_checkpoint, from_export)

    def predict(
        self,
        left: ImageSource,
        right: ImageSource,
        pair: StereoPair | None = None,
        max_disparity: int | None = None,
        upscale: float | None = None,
    ) -> Disparity:
        """The left image's disparity and its expected error.

        Args:
            left, right: Files or RGB arrays: raw with `pair`, rectified without.
            pair: The calibration, which also gives depth.
            max_disparity: In pixels. By default, a fifth of the width is searched.
            upscale: Enlarges the images for the network. By default small ones are enlarged,
                unless an export fixes the size.
        """
        if pair is None:
            left, right = read_pair(left, right)
        else:
            raw_left = read_image(left, pair.cameras[0].size)
            raw_right = read_image(right, pair.cameras[1].size)
            left, right = pair.align(raw_left, raw_right)

        size = size_of(left)
        built_in = int(self.engine.metadata.get("max_disparity", 0))  # an export's search range
        if upscale is None:
            upscale = 1 if built_in else min(max(math.sqrt(_AMPLE_PIXELS / math.prod(size)), 1), 2)
        input_size = upscaled(size, upscale)
        stretch = input_size[0] / size[0]
        wanted = math.ceil(max_disparity * stretch) if max_disparity else built_in or None
        searched = search_range(input_size, wanted)
        if built_in and searched > search_range(input_size, built_in):
            raise InputError(
                f"this export searches {built_in} pixels; "
                f"export with --max-disparity {searched - LEVEL_PIXELS}"
            )

        maps = self.engine(resized(left, input_size), resized(right, input_size), searched)
        # The nearest value: across an edge, a blend of two disparities would be neither.
        pixels, sigma = (
            cv2.resize(each, size, interpolation=cv2.INTER_NEAREST_EXACT) / stretch for each in maps
        )
        if pair is not None:
            pixels, sigma = np.where(pair.seen, (pixels, sigma), np.float32(np.nan))
        return Disparity(left, pixels, sigma, pair)


def search_range(size: tuple[int, int], max_disparity: int | None) -> int:
    """The network's setting that covers `max_disparity`. Its last level is one level short."""
    if max_disparity is not None and max_disparity < 1:
        raise InputError(f"the largest disparity must be 1 pixel or more, not {max_disparity}")
    width, height = size
    largest = min(max_disparity or max(width / 5, _LEAST_DEFAULT_RANGE), width)
    searched = _RANGE_MULTIPLE * math.ceil((largest + LEVEL_PIXELS) / _RANGE_MULTIPLE)
    if width * height * searched > MAX_VOLUME:
        raise InputError(
            f"{width} x {height} with {searched} disparities is over the limit; shrink the images"
        )
    return searched
