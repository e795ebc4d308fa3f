"""Running a network of two images with PyTorch."""

from typing import Any

import torch
from torch import Tensor

from bev.arrays import Array, Size
from bev.nn.devices import pick_device
from bev.nn.images import as_planes
from bev.nn.speed_up import fold_batch_norms
from bev.twoview.engine import padded, rounded_up


class TorchPairEngine:
    """Takes a network over: its batch norms are folded, so it can no longer be trained.

    The network has `predict(first, second, *settings)`, the `multiple` that an image's sides must
    be, and the `least_settings` that it runs with.
    """

    def __init__(self, network: Any, metadata: dict[str, str], device: str | None = None) -> None:
        self._device = pick_device(device)
        blank = torch.zeros(1, 3, 32, 32)
        fold_batch_norms(network, blank, blank, *network.least_settings)
        self.network = network.to(self._device)
        self.metadata = metadata

    @torch.inference_mode()
    def __call__(self, first: Array, second: Array, *settings: int) -> Array:
        height, width = first.shape[:2]
        size = rounded_up((width, height), self.network.multiple)
        images = (self._planes(image, size) for image in (first, second))
        return self.network.predict(*images, *settings)[0, :, :height, :width].cpu().numpy()

    def _planes(self, image: Array, size: Size) -> Tensor:
        return as_planes(torch.from_numpy(padded(image, size)[None]).to(self._device))
