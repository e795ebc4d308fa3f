"""The correlation layer as a loop: the twin that tests compare with, and the baseline of its benchmark."""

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
    rows, columns = first.shape[2:]
    padded, starts = (
        functional.pad(second, (reach,) * 4),
        range(reach % stride2, 2 * reach + 1, stride2),
    )
    products = torch.stack(
        [
            (first * padded[:, :, top : top + rows, left : left + columns]).mean(dim=1)
            for top in starts
            for left in starts
        ],
        1,
    )
    padded, offsets = functional.pad(products, (patch,) * 4), range(2 * patch + 1)
    patches = [
        padded[:, :, top : top + rows : stride1, left : left + columns : stride1]
        for top in offsets
        for left in offsets
    ]
    return torch.stack(patches).mean(dim=0)
