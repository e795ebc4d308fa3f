"""Dense disparity with its uncertainty, from PyTorch weights or an export."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.images import ImageSource, read_image, read_pair
from bev.errors import InputError, concerning
from bev.runtime.model import find_weights
from bev.runtime.pair_engine import ExportedPairEngine, PairEngine
from bev.stereo.pair import StereoPair

MAX_VOLUME = 3840 * 2160 * 1024  # pixels times disparities; that takes about 3 GB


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
            from bev.nn.pair_engine import TorchPairEngine
            from bev.stereo.checkpoints import open_disparity_net

            return cls(TorchPairEngine(*open_disparity_net(path), device))

    def predict(
        self, left: ImageSource, right: ImageSource, pair: StereoPair | None = None, max_disparity: int | None = None
    ) -> Disparity:
        """Raw images with `pair`, rectified ones without. By default, a fifth of the width is searched."""
        if pair is None:
            images = read_pair(left, right)
        else:
            images = pair.align(read_image(left, pair.cameras[0].size), read_image(right, pair.cameras[1].size))
        height, width = images[0].shape[:2]
        built_in = int(self.engine.metadata.get("max_disparity", 0))
        searched = search_range((width, height), max_disparity or built_in or None)
        if built_in and searched > search_range((width, height), built_in):
            raise InputError(f"this export searches {built_in} pixels; export with --max-disparity {max_disparity}")
        pixels, sigma = self.engine(*images, searched)
        if pair is not None:
            pixels, sigma = np.where(pair.seen, (pixels, sigma), np.float32(np.nan))
        return Disparity(images[0], pixels, sigma, pair)


def search_range(size: tuple[int, int], max_disparity: int | None) -> int:
    """The network's setting that reaches `max_disparity`: a multiple of 16, whose last level is 4 pixels short."""
    if max_disparity is not None and max_disparity < 1:
        raise InputError(f"the largest disparity must be 1 pixel or more, not {max_disparity}")
    searched = 16 * math.ceil((min(max_disparity or max(size[0] / 5, 60), size[0]) + 4) / 16)
    if size[0] * size[1] * searched > MAX_VOLUME:
        raise InputError(f"{size[0]} x {size[1]} with {searched} disparities is over the limit; shrink the images")
    return searched
