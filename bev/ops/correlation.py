"""The correlation layer of FlowNet, which is also stereo's cost volume. Matrix products only: nothing is compiled."""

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
    """FlowNet's layer, with its k = `patch` and d = `reach`; the defaults are the paper's.

    (n, channels, rows, columns) twice -> (n, displacements, rows / stride1, columns / stride1): the mean product
    over the channels and a patch of 2k + 1 pixels a side. Displacements run row by row, from (-d, -d) to (d, d).
    """
    farthest = reach // stride2 * stride2
    shifts = range(-farthest, farthest + 1, stride2)
    products = shifted_products(first / first.shape[1], second, shifts, shifts)
    return (
        functional.avg_pool2d(products, 2 * patch + 1, stride1, patch)
        if patch or stride1 > 1
        else products
    )


def shifted_products(first: Tensor, second: Tensor, down: range, right: range) -> Tensor:
    """The dot product of each pixel of `first` with the pixel of `second` at each shift; 0 beyond its edge.

    A tile of one row is multiplied with the stretch of another row that it can reach, and the band of that
    matrix is read out. Tiles keep the work in proportion to the width.
    """
    (_, channels, rows, columns), step, band = map(int, first.shape), right.step, len(right)
    tiles = max(-(-columns // step) // max(band, _NARROWEST_TILE), 1)
    width = -(-columns // (step * tiles))
    spare = tiles * width * step - columns

    def tiled(maps: Tensor, length: int) -> Tensor:
        """(n, rows * tiles * step, length, channels): a tile holds every `step`th column."""
        pixels = maps.permute(0, 2, 3, 1)
        starts = [tile * width * step + phase for tile in range(tiles) for phase in range(step)]
        pieces = [pixels[:, :, start : start + (length - 1) * step + 1 : step] for start in starts]
        return torch.cat(pieces, dim=2).reshape(
            -1, int(maps.shape[2]) * len(starts), length, channels
        )

    ours = tiled(functional.pad(first, (0, spare)) if spare else first, width)
    theirs = tiled(
        functional.pad(second, (-right[0], right[-1] + spare, -down[0], down[-1])), width + band - 1
    )
    bands, per_row = [], tiles * step
    for shift in down:
        top = (shift - down[0]) * per_row
        products = ours @ theirs[:, top : top + rows * per_row].transpose(2, 3)
        # Reading the matrix with rows one longer turns its diagonals into columns.
        skewed = functional.pad(
            products.reshape(-1, rows * per_row, width * (width + band - 1)), (0, width)
        )
        bands.append(skewed.reshape(-1, rows * per_row, width, width + band)[:, :, :, :band])
    joined, count = torch.cat(bands, dim=3), len(down) * band
    if step > 1:
        joined = joined.reshape(-1, rows * tiles, step, width, count).transpose(2, 3)
    return joined.reshape(-1, rows, columns + spare, count)[:, :, :columns].permute(0, 3, 1, 2)


def unit_length(features: Tensor, floor: float = 1e-4) -> Tensor:
    """Along the channels. Vectors whose squared length is near `floor` stay short."""
    return features * ((features * features).sum(dim=1, keepdim=True) + floor).rsqrt()
