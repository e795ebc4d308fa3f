"""From pixels to a network's input."""

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """(n, height, width, 3) RGB uint8 -> (n, 3, height, width), channels last, by ImageNet's mean and deviation."""

    gain: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
        self.register_buffer("gain", 1 / (255 * deviation), persistent=False)
        self.register_buffer("offset", -mean / deviation, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # A whole row at a time: broadcasting over three channels does not vectorise.
        width = images.shape[2]
        rows = images.flatten(2).float() * self.gain.repeat(width) + self.offset.repeat(width)
        return rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)


def as_planes(images: Tensor) -> Tensor:
    """(n, height, width, 3) uint8 -> (n, 3, height, width) float, channels last."""
    return images.permute(0, 3, 1, 2).float()
