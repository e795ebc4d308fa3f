"""Bilinear enlargement followed by a 3 x 3 convolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.nn.unet import conv_block


class UpConv(nn.Module):
    """Enlarges `coarse` with corners aligned, puts it after `skip`'s channels, and convolves."""

    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.skip_channels = skip
        self.block = conv_block(skip + coarse, outputs)

    def forward(self, coarse: Tensor, size: Sequence[int], skip: Tensor | None = None) -> Tensor:
        x = functional.interpolate(coarse, list(size), mode="bilinear", align_corners=True)
        return self.block(x if skip is None else torch.cat([skip, x], dim=1))
