"""Bilinear enlargement followed by a 3 x 3 convolution."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Array
from bev.nn.unet import conv_block

_CHANNELS_AT_ONCE = 32


class UpConv(nn.Module):
    """Enlarges `coarse` with corners aligned, puts it after `skip`'s channels, and convolves."""

    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.skip_channels = skip
        self.block = conv_block(skip + coarse, outputs)

    def forward(self, coarse: Tensor, size: Sequence[int], skip: Tensor | None = None) -> Tensor:
        x = functional.interpolate(coarse, list(size), mode="bilinear", align_corners=True)
        return self.block(x if skip is None else torch.cat([skip, x], dim=1))


class CoarseUpConv(nn.Module):
    """What an `UpConv` with its batch norm folded computes, for a fraction of the work.

    Enlarging and convolving are both linear, so each of the kernel's nine taps is applied at the coarse size,
    and only the results are enlarged, shifted and summed.
    """

    def __init__(self, plain: UpConv) -> None:
        super().__init__()
        convolution: Any = plain.block[0]
        kernel, self.bias = convolution.weight.detach(), convolution.bias
        self.skip: nn.Module | None = None
        if plain.skip_channels:
            self.skip = skip = nn.Conv2d(plain.skip_channels, len(kernel), 3, padding=1)
            skip.weight, skip.bias = (
                nn.Parameter(kernel[:, : plain.skip_channels].clone()),
                self.bias,
            )
        # A few output channels at a time: the tensors in between then stay in the cache.
        groups = kernel[:, plain.skip_channels :].split(_CHANNELS_AT_ONCE)
        self.taps = nn.ParameterList(
            group.permute(2, 3, 0, 1).flatten(0, 2)[..., None, None].clone() for group in groups
        )

    def forward(self, coarse: Tensor, size: Sequence[int], skip: Tensor | None = None) -> Tensor:
        x = torch.cat(
            [_sum_of_taps(functional.conv2d(coarse, taps), size) for taps in self.taps], dim=3
        ).permute(0, 3, 1, 2)
        rest = self.bias[:, None, None] if self.skip is None else self.skip(skip)
        return x.add_(rest).relu_()


def _sum_of_taps(taps: Tensor, size: Sequence[int]) -> Tensor:
    """(n, 9 * channels, rows, columns) -> (n, *size, channels): first down the rows, then along them."""
    count, planes, rows, columns = map(int, taps.shape)
    x = taps.permute(0, 2, 3, 1).reshape(count, rows * columns * 3, planes // 3)
    sources, weights = _enlargement(rows, int(size[0]))
    picks = (sources[..., None] // 3 * columns + np.arange(columns)) * 3 + sources[..., None] % 3
    x = x.index_select(1, torch.as_tensor(picks.ravel())).reshape(count, *sources.shape, -1)
    x = (x.new_tensor(weights) @ x).reshape(count, -1, columns * 3, planes // 9)[:, : size[0]]
    sources, weights = _enlargement(columns, int(size[1]))
    x = x.index_select(2, torch.as_tensor(sources.ravel())).unflatten(2, sources.shape)
    return (x.new_tensor(weights) @ x).flatten(2, 3)[:, :, : size[1]]


@cache
def _enlargement(coarse: int, fine: int) -> tuple[Array, Array]:
    """Along one axis, a banded matrix in blocks: which `3 * pixel + tap` each block reads, and with what weights."""
    positions = np.arange(fine) * (coarse - 1) / max(fine - 1, 1)
    linear = np.pad(
        np.maximum(1 - np.abs(positions[:, None] - np.arange(coarse)), 0), ((1, 1), (0, 0))
    )
    matrix = np.stack([linear[tap : tap + fine] for tap in range(3)], axis=2).reshape(fine, -1)
    block = min(range(25, 7, -1), key=lambda length: -fine % length)
    blocks = np.pad(matrix, ((0, -fine % block), (0, 0))).reshape(-1, block, 3 * coarse)
    used = blocks.any(axis=1)
    sources = np.argsort(~used, axis=1, kind="stable")[:, : used.sum(axis=1).max()]
    return sources, np.take_along_axis(blocks, sources[:, None], axis=2).astype(np.float32)
