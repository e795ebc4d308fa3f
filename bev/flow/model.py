"""Optical flow between two images, from PyTorch weights or an export."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.errors import InputError
from bev.flow.metadata import architecture_of
from bev.flow.refine import refine_flow
from bev.geometry.warping import resized, resized_flow, scaled, warp_back
from bev.io.images import ImageSource, read_pair
from bev.io.model_files import open_weights
from bev.twoview.engine import ExportedPairEngine, PairEngine, upscaled

if TYPE_CHECKING:
    from bev.io.weights import Checkpoint

MAX_PIXELS = 8192 * 4320
# Of the pyramid. The maximum displacement is then a twelfth of the longer side, or more.
_COARSEST_SIDE = 384


class FlowModel:
    """FlowNet on an image pyramid, and then variational refinement."""

    def __init__(self, engine: PairEngine) -> None:
        self.engine = engine
        self.config = architecture_of(engine.metadata)

    @classmethod
    def load(cls, weights: str | Path = "flow", device: str | None = None) -> "FlowModel":
        """The shipped weights, a .safetensors, an .onnx, or a checkpoint of FlowNetPytorch."""

        def from_checkpoint(checkpoint: "Checkpoint") -> "FlowModel":
            from bev.flow.checkpoints import flownet_of
            from bev.twoview.torch_engine import TorchPairEngine

            return cls(TorchPairEngine(*flownet_of(checkpoint), device))

        def from_export(path: Path) -> "FlowModel":
            return cls(ExportedPairEngine(path, "flow"))

        return open_weights(weights, from_checkpoint, from_export)

    def predict(
        self, first: ImageSource, second: ImageSource, refine: bool = True, upscale: float = 1.0
    ) -> Array:
        """How far each pixel of the first image moves, to the right and down.

        Args:
            first, second: Files or RGB arrays, of one size.
            refine: Minimise the variational energy, starting from the network's flow.
            upscale: Enlarges the images for the network alone.

        Returns:
            (rows, columns, 2) float32, in pixels.
        """
        images = read_pair(first, second)
        size = size_of(images[0])
        if math.prod(max(size, upscaled(size, upscale))) > MAX_PIXELS:
            raise InputError(
                f"{size[0]} x {size[1]} is over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels for flow"
            )

        def at_level(level: int) -> list[Array]:
            return [resized(image, scaled(size, upscale / 2**level)) for image in images]

        coarsest = 0
        if self.config.pyramid:
            coarsest = max(math.ceil(math.log2(max(size) * upscale / _COARSEST_SIDE)), 0)
        flow = self._network_flow(*at_level(coarsest))
        for level in reversed(range(coarsest)):
            flow = self._finer_flow(flow, *at_level(level))
        return refine_flow(images[0], images[1], flow) if refine else resized_flow(flow, size)

    def _network_flow(self, first: Array, second: Array) -> Array:
        return cv2.merge(list(self.engine(first, second)))

    def _finer_flow(self, coarse: Array, first: Array, second: Array) -> Array:
        """Warp by the flow f so far, and compose it with the residual r: r(p) + f(p + r(p))."""
        flow = resized_flow(coarse, size_of(first))
        warped, inside = warp_back(second, flow)
        # What has left the picture keeps its coarser flow.
        residual = self._network_flow(first, np.where(inside[..., None], warped, first))
        return residual + warp_back(flow, residual)[0]
