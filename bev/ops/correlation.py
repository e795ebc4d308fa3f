"""The correlation layer of FlowNet, which is also stereo's cost volume.

It is matrix products only: nothing is compiled.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_NARROWEST_TILE = 32


def correlation(
    first: Tensor,
    second: Tensor,
    reach: int = 20,
    patch: int = 0,
    stride1: int = 1,
    stride2: int = 2,
) -> Tensor:
    """FlowNet's correlation layer. The defaults are the paper's.

        c(x, shift) = mean over the channels and the patch of first(x + o) * second(x + shift + o)

    Args:
        first, second: (n, channels, rows, columns).
        reach: the maximum displacement d, in pixels.
        patch: k; a patch is 2k + 1 pixels a side.
        stride1: between the positions x.
        stride2: between the displacements.

    Returns:
        (n, displacements, rows / stride1, columns / stride1). Displacements run row by row, from
        (-d, -d) to (d, d).
    """
    max_displacement = reach // stride2 * stride2
    shifts = range(-max_displacement, max_displacement + 1, stride2)
    products = shifted_products(first / first.shape[1], second, shifts, shifts)
    if patch or stride1 > 1:
        return functional.avg_pool2d(products, 2 * patch + 1, stride1, patch)
    return products


def shifted_products(first: Tensor, second: Tensor, down: range, right: range) -> Tensor:
    """The dot product of each pixel of `first` with the pixel of `second` at each shift.

    (n, channels, rows, columns) twice -> (n, len(down) * len(right), rows, columns), with 0 beyond
    the edge. A tile of one row is multiplied with the stretch of another row that its shifts cover,
    and the band of that matrix is read out. Tiles keep the work in proportion to the width.
    """
    _, channels, rows, columns = map(int, first.shape)
    step = right.step
    band = len(right)
    tiles = max(math.ceil(columns / step) // max(band, _NARROWEST_TILE), 1)
    width = math.ceil(columns / (step * tiles))  # pixels in a tile of `first`
    span = width + band - 1  # pixels in a tile of `second`
    spare = tiles * width * step - columns

    # A tile holds every `step`th column, so `step` of them interleave.
    starts = [tile * width * step + phase for tile in range(tiles) for phase in range(step)]
    per_row = len(starts)

    def tiled(maps: Tensor, length: int) -> Tensor:
        """(n, channels, rows, columns) -> (n, rows * per_row, length, channels)."""
        pixels = maps.permute(0, 2, 3, 1)
        pieces = [pixels[:, :, start : start + (length - 1) * step + 1 : step] for start in starts]
        return torch.cat(pieces, dim=2).reshape(-1, int(maps.shape[2]) * per_row, length, channels)

    if spare:
        first = functional.pad(first, (0, spare))
    second = functional.pad(second, (-right[0], right[-1] + spare, -down[0], down[-1]))
    first_tiles = tiled(first, width)
    second_tiles = tiled(second, span)

    bands = []
    for shift in down:
        top = (shift - down[0]) * per_row
        shifted = second_tiles[:, top : top + rows * per_row]
        products = first_tiles @ shifted.transpose(2, 3)  # (n, rows * per_row, width, span)
        # Reading the matrix with rows one longer turns its diagonals into columns.
        skewed = functional.pad(products.reshape(-1, rows * per_row, width * span), (0, width))
        bands.append(skewed.reshape(-1, rows * per_row, width, span + 1)[:, :, :, :band])

    shift_count = len(down) * band
    joined = torch.cat(bands, dim=3)  # (n, rows * per_row, width, shifts)
    if step > 1:
        joined = joined.reshape(-1, rows * tiles, step, width, shift_count).transpose(2, 3)
    joined = joined.reshape(-1, rows, columns + spare, shift_count)
    return joined[:, :, :columns].permute(0, 3, 1, 2)


def unit_length(features: Tensor, floor: float = 1e-4) -> Tensor:
    """Along the channels. Vectors whose squared length is near `floor` stay short."""
    return features * ((features * features).sum(dim=1, keepdim=True) + floor).rsqrt()
