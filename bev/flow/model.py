"""Optical flow between two images, from PyTorch weights or an export."""

import math
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.errors import InputError, concerning
from bev.flow.config import FlowConfig
from bev.flow.refine import refine_flow
from bev.geometry.warping import resized, resized_flow, scaled, warp_back
from bev.io.documents import convert
from bev.io.images import ImageSource, read_pair
from bev.io.metadata import unstamp
from bev.io.model_files import find_weights
from bev.twoview.engine import ExportedPairEngine, PairEngine, upscaled

MAX_PIXELS = 8192 * 4320
_COARSEST_SIDE = (
    384  # of the pyramid; the network's reach is then a twelfth of the longer side, or more
)


class FlowModel:
    def __init__(self, engine: PairEngine) -> None:
        self.engine = engine
        self.config = convert(unstamp(engine.metadata, "flow", "config")[0], FlowConfig).model

    @classmethod
    def load(cls, weights: str | Path = "flow", device: str | None = None) -> "FlowModel":
        """The shipped weights, a .safetensors, an exported .onnx, or a checkpoint of FlowNetPytorch."""
        with concerning(path := find_weights(weights)):
            if path.suffix.lower() == ".onnx":
                return cls(ExportedPairEngine(path, "flow"))
            from bev.flow.checkpoints import open_flownet
            from bev.twoview.torch_engine import TorchPairEngine

            return cls(TorchPairEngine(*open_flownet(path), device))

    def predict(
        self, first: ImageSource, second: ImageSource, refine: bool = True, upscale: float = 1.0
    ) -> Array:
        """(rows, columns, 2) float32: how far each pixel of the first image moves, to the right and down.

        `upscale` enlarges the images for the network alone.
        """
        ours, theirs = read_pair(first, second)
        size, flow = size_of(ours), None
        if math.prod(max(size, upscaled(size, upscale))) > MAX_PIXELS:
            raise InputError(
                f"{size[0]} x {size[1]} is over the limit of {MAX_PIXELS // 10**6} megapixels for flow"
            )
        halvings = (
            max(math.ceil(math.log2(max(size) * upscale / _COARSEST_SIDE)), 0)
            if self.config.pyramid
            else 0
        )
        for level in range(halvings, -1, -1):
            images = [resized(image, scaled(size, upscale / 2**level)) for image in (ours, theirs)]
            flow = (
                self._residual(*images)
                if flow is None
                else self._improved(images[0], images[1], flow)
            )
        assert flow is not None
        return refine_flow(ours, theirs, flow) if refine else resized_flow(flow, size)

    def _residual(self, *images: Array) -> Array:
        return cv2.merge(list(self.engine(images[0], images[1])))

    def _improved(self, first: Array, second: Array, coarse: Array) -> Array:
        flow = resized_flow(coarse, size_of(first))
        moved, inside = warp_back(second, flow)
        # What has left the picture keeps its coarser flow.
        residual = self._residual(first, np.where(inside[..., None], moved, first))
        return residual + warp_back(flow, residual)[0]
