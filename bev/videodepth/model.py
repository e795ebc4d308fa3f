"""Depth from a single image, with weights fitted to a video."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import torch

from bev.arrays import Array, Size, size_of
from bev.errors import concerning
from bev.geometry.warping import resized, scaled
from bev.io.documents import convert
from bev.io.images import ImageSource, read_image
from bev.io.metadata import stamp, unstamp
from bev.io.model_files import find_weights
from bev.io.weights import read_weights
from bev.nn.devices import pick_device
from bev.nn.weights import restore
from bev.videodepth.config import VideoConfig
from bev.videodepth.networks import DepthNet


def network_size(size: Size, pixels: int) -> Size:
    width, height = scaled(size, min(math.sqrt(pixels / math.prod(size)), 1) / 16)
    return 16 * max(width, 2), 16 * max(height, 2)


@dataclass(frozen=True)
class Footing:
    """What the weights need of an image, and what their depth means."""

    size: Size
    grey: bool  # the clip had no colour, so other images must lose theirs
    metres: float | None  # in one unit of the network's depth; None if the scale is unknown

    def metadata(self, config: VideoConfig, trained_on: str) -> dict[str, str]:
        return stamp("video", trained_on, config=config, footing=self)


class DepthModel:
    def __init__(self, network: DepthNet, footing: Footing, device: str | None = None) -> None:
        self._device = pick_device(device)
        self._network, self.footing = network.eval().to(self._device), footing

    @classmethod
    def load(cls, weights: str | Path, device: str | None = None) -> "DepthModel":
        with concerning(path := find_weights(weights)):
            tensors, metadata = read_weights(path)
            config, footing = unstamp(metadata, "video", "config", "footing")
            with torch.random.fork_rng(devices=[]):
                network = DepthNet(convert(config, VideoConfig).backbone)
            restore(
                network,
                {name[6:]: each for name, each in tensors.items() if name.startswith("depth.")},
            )
            return cls(network, convert(footing, Footing), device)

    @torch.inference_mode()
    def predict(self, image: ImageSource) -> Array:
        """(rows, columns) along the optical axis: in metres if `footing.metres` is known, else in the clip's unit."""
        full = read_image(image)
        small = resized(full, self.footing.size)
        small = read_image(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)) if self.footing.grey else small
        pixels = torch.from_numpy(small[None]).to(self._device)
        plain, mirrored = self._network(torch.cat([pixels, pixels.flip(2)]))[:, 0]
        nearness = (1 / plain + 1 / mirrored.flip(1)).cpu().numpy() / 2
        return (self.footing.metres or 1.0) / resized(nearness, size_of(full))
