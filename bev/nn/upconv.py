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

_KERNEL = 3  # taps along each axis
_CHANNELS_AT_ONCE = 32
_BLOCK_LENGTHS = range(25, 7, -1)  # fine pixels that one small matrix product gives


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

    Enlarging and convolving are both linear, so each of the kernel's nine taps is applied at the
    coarse size, and only the results are enlarged, shifted and summed:

        conv(enlarge(x)) = sum over taps t of shift_t(enlarge(kernel_t x))
    """

    def __init__(self, plain: UpConv) -> None:
        super().__init__()
        convolution: Any = plain.block[0]
        kernel = convolution.weight.detach()  # (outputs, skip + coarse, 3, 3)
        self.bias = convolution.bias
        self.skip: nn.Module | None = None
        if plain.skip_channels:
            skip = nn.Conv2d(plain.skip_channels, len(kernel), _KERNEL, padding=1)
            skip.weight = nn.Parameter(kernel[:, : plain.skip_channels].clone())
            skip.bias = self.bias
            self.skip = skip
        # A few output channels at a time: the tensors in between then stay in the cache.
        groups = kernel[:, plain.skip_channels :].split(_CHANNELS_AT_ONCE)
        self.taps = nn.ParameterList(_as_pointwise(group) for group in groups)

    def forward(self, coarse: Tensor, size: Sequence[int], skip: Tensor | None = None) -> Tensor:
        groups = [_sum_of_taps(functional.conv2d(coarse, taps), size) for taps in self.taps]
        x = torch.cat(groups, dim=3).permute(0, 3, 1, 2)
        rest = self.bias[:, None, None] if self.skip is None else self.skip(skip)
        return x.add_(rest).relu_()


def _as_pointwise(kernel: Tensor) -> Tensor:
    """(outputs, inputs, 3, 3) -> (9 * outputs, inputs, 1, 1), tap by tap."""
    return kernel.permute(2, 3, 0, 1).flatten(0, 2)[..., None, None].clone()


def _sum_of_taps(taps: Tensor, size: Sequence[int]) -> Tensor:
    """(n, 9 * channels, rows, columns) -> (n, *size, channels)."""
    count, planes, rows, columns = map(int, taps.shape)
    channels = planes // _KERNEL**2

    # Down the rows. Axis 1 runs over (row, column, vertical tap).
    x = taps.permute(0, 2, 3, 1).reshape(count, rows * columns * _KERNEL, _KERNEL * channels)
    sources, weights = _enlargement(rows, int(size[0]))
    row, tap = np.divmod(sources[..., None], _KERNEL)
    picks = (row * columns + np.arange(columns)) * _KERNEL + tap
    x = x.index_select(1, torch.as_tensor(picks.ravel())).reshape(count, *sources.shape, -1)
    x = x.new_tensor(weights) @ x
    x = x.reshape(count, -1, columns * _KERNEL, channels)[:, : size[0]]

    # Along the rows. Axis 2 runs over (column, horizontal tap).
    sources, weights = _enlargement(columns, int(size[1]))
    x = x.index_select(2, torch.as_tensor(sources.ravel())).unflatten(2, sources.shape)
    x = x.new_tensor(weights) @ x
    return x.flatten(2, 3)[:, :, : size[1]]


@cache
def _enlargement(coarse: int, fine: int) -> tuple[Array, Array]:
    """Enlarging, shifting and summing the taps along one axis: a banded matrix, in blocks of rows.

    Returns:
        Which `3 * pixel + tap` each block reads, (blocks, sources); and with what weights,
        (blocks, block length, sources).
    """
    positions = np.arange(fine) * (coarse - 1) / max(fine - 1, 1)
    linear = np.maximum(1 - np.abs(positions[:, None] - np.arange(coarse)), 0)  # (fine, coarse)
    padded = np.pad(linear, ((1, 1), (0, 0)))
    shifted = [padded[tap : tap + fine] for tap in range(_KERNEL)]
    matrix = np.stack(shifted, axis=2).reshape(fine, _KERNEL * coarse)

    length = min(_BLOCK_LENGTHS, key=lambda length: -fine % length)  # that needs the least padding
    blocks = np.pad(matrix, ((0, -fine % length), (0, 0))).reshape(-1, length, _KERNEL * coarse)
    used = blocks.any(axis=1)
    used_first = np.argsort(~used, axis=1, kind="stable")
    sources = used_first[:, : used.sum(axis=1).max()]
    weights = np.take_along_axis(blocks, sources[:, None], axis=2)
    return sources, weights.astype(np.float32)
