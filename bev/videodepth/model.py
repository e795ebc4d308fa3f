"""Depth from a single image, with weights fitted to a video."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import torch

from bev.arrays import Array, Size, size_of
from bev.geometry.warping import resized, scaled
from bev.io.documents import convert
from bev.io.images import ImageSource, read_image
from bev.io.metadata import stamp, unstamp
from bev.io.model_files import open_weights
from bev.io.weights import Checkpoint
from bev.nn.devices import pick_device
from bev.nn.weights import rebuild
from bev.videodepth.config import VideoConfig
from bev.videodepth.networks import DepthNet

_STRIDE = 16  # of the depth network's coarsest features
_DEPTH_PREFIX = "depth."  # of its tensors; the file also holds the motion network's


def network_size(size: Size, pixels: int) -> Size:
    """The size at which the networks see an image: of its shape, and about `pixels` at most."""
    columns, rows = scaled(size, min(math.sqrt(pixels / math.prod(size)), 1) / _STRIDE)
    return _STRIDE * max(columns, 2), _STRIDE * max(rows, 2)


@dataclass(frozen=True)
class DepthMetadata:
    """What the weights need of an image, and what their depth means."""

    size: Size
    grey: bool  # the clip had no colour, so other images must lose theirs
    metres: float | None  # in one unit of the network's depth; None if the scale is unknown

    def entries(self, config: VideoConfig, trained_on: str, **more: Any) -> dict[str, str]:
        """The text entries of the weights file."""
        return stamp("video", trained_on, config=config, footing=self, **more)


class DepthModel:
    """The depth network that `bev video fit` trained, with its preprocessing."""

    def __init__(
        self, network: DepthNet, metadata: DepthMetadata, device: str | None = None
    ) -> None:
        self.metadata = metadata
        self._device = pick_device(device)
        self._network = network.eval().to(self._device)

    @classmethod
    def load(cls, weights: str | Path, device: str | None = None) -> "DepthModel":
        """The model.safetensors of a fit, or its folder."""

        def from_checkpoint(checkpoint: Checkpoint) -> "DepthModel":
            config, metadata = unstamp(checkpoint.metadata, "video", "config", "footing")
            backbone = convert(config, VideoConfig).backbone
            tensors = {
                name.removeprefix(_DEPTH_PREFIX): tensor
                for name, tensor in checkpoint.tensors.items()
                if name.startswith(_DEPTH_PREFIX)
            }
            network = rebuild(lambda: DepthNet(backbone), tensors)
            return cls(network, convert(metadata, DepthMetadata), device)

        return open_weights(weights, from_checkpoint)

    @torch.inference_mode()
    def predict(self, image: ImageSource) -> Array:
        """(rows, columns) along the optical axis, averaged with that of the mirrored image.

        It is in metres if `metadata.metres` is known, else in the clip's own unit.
        """
        full = read_image(image)
        small = resized(full, self.metadata.size)
        if self.metadata.grey:
            small = read_image(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY))
        pixels = torch.from_numpy(small[None]).to(self._device)
        plain, mirrored = self._network(torch.cat([pixels, pixels.flip(2)]))[:, 0]
        inverse_depth = (1 / plain + 1 / mirrored.flip(1)).cpu().numpy() / 2
        return (self.metadata.metres or 1.0) / resized(inverse_depth, size_of(full))
