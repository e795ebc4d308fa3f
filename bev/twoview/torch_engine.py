"""Running a network of two images with PyTorch."""

from typing import Any

import torch

from bev.arrays import Array
from bev.nn.devices import pick_device
from bev.nn.images import as_planes
from bev.nn.memory import keep_freed_memory
from bev.nn.speed_up import fold_batch_norms
from bev.twoview.engine import padded, rounded_up


class TorchPairEngine:
    """Takes over a network with `multiple`, `least_settings` and `predict`: it can no longer be trained."""

    def __init__(self, network: Any, metadata: dict[str, str], device: str | None = None) -> None:
        self._device = pick_device(device)
        fold_batch_norms(
            network, torch.zeros(1, 3, 32, 32), torch.zeros(1, 3, 32, 32), *network.least_settings
        )
        keep_freed_memory()
        self.network, self.metadata = network.to(self._device), metadata

    @torch.inference_mode()
    def __call__(self, first: Array, second: Array, *settings: int) -> Array:
        height, width = first.shape[:2]
        size = rounded_up((width, height), self.network.multiple)
        images = (
            as_planes(torch.from_numpy(padded(each, size)[None]).to(self._device))
            for each in (first, second)
        )
        return self.network.predict(*images, *settings)[0, :, :height, :width].cpu().numpy()
