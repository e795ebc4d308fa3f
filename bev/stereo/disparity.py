"""Dense disparity with its uncertainty, from PyTorch weights or an export."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.errors import InputError, concerning
from bev.geometry.warping import resized
from bev.io.images import ImageSource, read_image, read_pair
from bev.io.model_files import find_weights
from bev.stereo.pair import StereoPair
from bev.twoview.engine import ExportedPairEngine, PairEngine, upscaled

MAX_VOLUME = 3840 * 2160 * 1024  # pixels times disparities; that takes about 3 GB
_AMPLE_PIXELS = 720 * 480  # in a smaller image, the quarter-size cost volume misses too much


@dataclass(frozen=True)
class Disparity:
    """Each array has the pixels of `image`. With a calibration, they are NaN where the raw left image has none."""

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
    def __init__(self, engine: PairEngine) -> None:
        self.engine = engine

    @classmethod
    def load(cls, weights: str | Path = "stereo", device: str | None = None) -> "StereoModel":
        """The shipped weights, a .safetensors or an exported .onnx."""
        with concerning(path := find_weights(weights)):
            if path.suffix.lower() == ".onnx":
                return cls(ExportedPairEngine(path, "stereo"))
            from bev.stereo.checkpoints import open_disparity_net
            from bev.twoview.torch_engine import TorchPairEngine

            return cls(TorchPairEngine(*open_disparity_net(path), device))

    def predict(
        self,
        left: ImageSource,
        right: ImageSource,
        pair: StereoPair | None = None,
        max_disparity: int | None = None,
        upscale: float | None = None,
    ) -> Disparity:
        """Raw images with `pair`, rectified ones without. By default, a fifth of the width is searched.

        `upscale` enlarges the images for the network. By default small ones are, unless an export fixes the size.
        """
        if pair is None:
            images = read_pair(left, right)
        else:
            images = pair.align(
                read_image(left, pair.cameras[0].size), read_image(right, pair.cameras[1].size)
            )
        size, built_in = size_of(images[0]), int(self.engine.metadata.get("max_disparity", 0))
        if upscale is None:
            upscale = 1 if built_in else min(max(math.sqrt(_AMPLE_PIXELS / math.prod(size)), 1), 2)
        seen = upscaled(size, upscale)
        stretch = seen[0] / size[0]
        searched = search_range(
            seen, math.ceil(max_disparity * stretch) if max_disparity else built_in or None
        )
        if built_in and searched > search_range(seen, built_in):
            raise InputError(
                f"this export searches {built_in} pixels; export with --max-disparity {searched - 4}"
            )
        maps = self.engine(resized(images[0], seen), resized(images[1], seen), searched)
        # The nearest value: across an edge, a blend of two disparities would be neither.
        pixels, sigma = (
            cv2.resize(each, size, interpolation=cv2.INTER_NEAREST_EXACT) / stretch for each in maps
        )
        if pair is not None:
            pixels, sigma = np.where(pair.seen, (pixels, sigma), np.float32(np.nan))
        return Disparity(images[0], pixels, sigma, pair)


def search_range(size: tuple[int, int], max_disparity: int | None) -> int:
    """The network's setting that reaches `max_disparity`: a multiple of 16, whose last level is 4 pixels short."""
    if max_disparity is not None and max_disparity < 1:
        raise InputError(f"the largest disparity must be 1 pixel or more, not {max_disparity}")
    searched = 16 * math.ceil((min(max_disparity or max(size[0] / 5, 60), size[0]) + 4) / 16)
    if size[0] * size[1] * searched > MAX_VOLUME:
        raise InputError(
            f"{size[0]} x {size[1]} with {searched} disparities is over the limit; shrink the images"
        )
    return searched
