"""The correlation layer as a loop: the twin for its tests, and the baseline of its benchmark."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional


def plain_correlation(
    first: Tensor,
    second: Tensor,
    reach: int = 20,
    patch: int = 0,
    stride1: int = 1,
    stride2: int = 2,
) -> Tensor:
    """As `bev.ops.correlation.correlation`. `reach` is the maximum displacement."""
    rows, columns = first.shape[2:]
    padded = functional.pad(second, (reach,) * 4)
    starts = range(reach % stride2, 2 * reach + 1, stride2)
    products = [
        (first * padded[:, :, top : top + rows, left : left + columns]).mean(dim=1)
        for top, left in product(starts, starts)
    ]
    padded = functional.pad(torch.stack(products, dim=1), (patch,) * 4)
    offsets = range(2 * patch + 1)
    patches = [
        padded[:, :, top : top + rows : stride1, left : left + columns : stride1]
        for top, left in product(offsets, offsets)
    ]
    return torch.stack(patches).mean(dim=0)
