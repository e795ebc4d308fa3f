"""From pixels to a network's input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Normalise(nn.Module):
    """(n, height, width, 3) RGB uint8 -> (n, 3, height, width), channels last.

    The mean and the deviation are for a white of 1. They are stored with the weights.
    """

    gain: Tensor
    offset: Tensor

    def __init__(
        self, mean: Sequence[float] = IMAGENET_MEAN, deviation: Sequence[float] = IMAGENET_DEVIATION
    ) -> None:
        super().__init__()
        deviations = torch.tensor(deviation, dtype=torch.float32)
        self.register_buffer("gain", 1 / (255 * deviations))
        self.register_buffer("offset", -torch.tensor(mean, dtype=torch.float32) / deviations)

    def forward(self, images: Tensor) -> Tensor:
        # A whole row at a time: broadcasting over three channels does not vectorise.
        width = images.shape[2]
        rows = images.flatten(2).float() * self.gain.repeat(width) + self.offset.repeat(width)
        return rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)


def as_planes(images: Tensor) -> Tensor:
    """(n, height, width, 3) uint8 -> (n, 3, height, width) float, channels last."""
    return images.permute(0, 3, 1, 2).float()
