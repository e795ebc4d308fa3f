"""Lift and splat in one step (sections 3.1, 3.2 and 4.2 of the paper).

The paper lifts a pixel's feature c to each depth d, as c_d = alpha_d * c, and sums the points of
each pillar:

    grid[cell] = sum of depth[pixel, bin] * features[pixel], over the (pixel, bin) in that cell

That is a sparse matrix times the features, so the outer product need never be built.
`reference.splat` is the plain twin, which builds it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bev.liftsplat.frustum import SplatTable

_CACHED_VALUES = 1 << 18  # as many as stay in a CPU's cache while they are used


class Table(NamedTuple):
    """A `SplatTable` as tensors."""

    cells: Tensor  # (pixels, bins)
    points: Tensor  # (kept,)
    pixels: Tensor  # (kept,)
    offsets: Tensor  # (cells + 1,)

    @classmethod
    def of(cls, table: SplatTable, device: torch.device | str = "cpu") -> "Table":
        return cls(*(torch.as_tensor(getattr(table, name), device=device) for name in cls._fields))


# (kept,) weights of the sorted points, (pixels, channels) features -> (cells, channels)
_Pool = Callable[[Tensor, Tensor, Table], Tensor]


def splat(depth: Tensor, features: Tensor, table: Table, pooling: str = "sparse") -> Tensor:
    """Sum depth times feature into the grid's cells.

    Args:
        depth: (pixels, bins), the weight of each frustum point.
        features: (pixels, channels).
        table: which points each cell owns.
        pooling: "sparse", or the paper's "cumsum". They give the same sums and gradients.

    Returns:
        (cells, channels), in float32 at least, also under autocast.
    """
    dtype = torch.promote_types(features.dtype, torch.float32)
    depth = depth.to(dtype).contiguous()
    features = features.to(dtype).contiguous()
    return _Pooling.apply(depth, features, table, _POOLS[pooling])


def _sparse_product(weights: Tensor, features: Tensor, table: Table) -> Tensor:
    """Sums each cell's points directly."""
    return _segment_sums(features, table.pixels, table.offsets, weights)


def _cumulative_sum(weights: Tensor, features: Tensor, table: Table) -> Tensor:
    """The paper's "cumsum trick": a running sum over the sorted points, differenced by cell."""
    channels = features.shape[1]
    # Channels first, because a running sum is fast only along contiguous memory.
    pixels = table.pixels.long().expand(channels, -1)
    lifted = features.T.contiguous().gather(1, pixels).mul_(weights)  # (channels, kept)
    running = lifted.cumsum_(dim=1)

    occupied = table.offsets.diff().nonzero()[:, 0]
    last_points = table.offsets[occupied + 1].long() - 1
    totals = running.gather(1, last_points.expand(channels, -1)).T.contiguous()
    sums = totals.diff(dim=0, prepend=totals.new_zeros(1, channels))  # (occupied, channels)
    grid = features.new_zeros(len(table.offsets) - 1, channels)
    return grid.index_copy_(0, occupied, sums)


_POOLS: dict[str, _Pool] = {"sparse": _sparse_product, "cumsum": _cumulative_sum}


class _Pooling(torch.autograd.Function):
    """The analytic gradient that both poolings share. With g the gradient of a point's cell:

    d features[pixel]   = sum over the bins of depth[pixel, bin] * g
    d depth[pixel, bin] = features[pixel] . g
    """

    @staticmethod
    def forward(ctx: Any, depth: Tensor, features: Tensor, table: Table, pool: _Pool) -> Tensor:
        ctx.save_for_backward(depth, features, table.cells)
        weights = depth.flatten().index_select(0, table.points)  # (kept,)
        return pool(weights, features, table)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cell_gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        depth, features, cells = ctx.saved_tensors
        cell_gradient = cell_gradient.contiguous()  # (cells, channels)
        pixels, bins = depth.shape

        # A point outside the grid reads the last cell, with a weight of zero.
        inside = (cells < len(cell_gradient)).to(depth.dtype)  # (pixels, bins)
        cells = cells.clamp(max=len(cell_gradient) - 1)
        weights = (depth * inside).flatten()
        offsets = torch.arange(0, pixels * bins + 1, bins, dtype=cells.dtype, device=cells.device)
        feature_gradient = _segment_sums(cell_gradient, cells.flatten(), offsets, weights)
        depth_gradient = _dot_products(features, cell_gradient, cells).mul_(inside)
        return depth_gradient, feature_gradient, None, None


def _segment_sums(rows: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Row s is the sum of weights[i] * rows[indices[i]], for i in offsets[s] : offsets[s + 1]."""
    # Detached, or embedding_bag prepares a backward pass of its own.
    return functional.embedding_bag(
        indices,
        rows.detach(),
        offsets,
        mode="sum",
        per_sample_weights=weights.detach(),
        include_last_offset=True,
    )


def _dot_products(features: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
    """(pixels, bins): features[pixel] . rows[indices[pixel, bin]]."""
    if not features.is_cpu:
        gathered = functional.embedding(indices, rows)  # (pixels, bins, channels)
        return gathered.mul_(features[:, None]).sum(dim=2)

    # Not `sparse.sampled_addmm`: a pixel's indices may repeat, and it then writes out of bounds.
    pixels, bins = indices.shape
    chunk = max(_CACHED_VALUES // (bins * features.shape[1]), 1)
    products = features.new_empty(pixels, 1, bins)
    parts = (each.split(chunk) for each in (features[:, None], indices, products))
    for part_features, part_indices, part_products in zip(*parts, strict=True):
        gathered = functional.embedding(part_indices, rows)  # (chunk, bins, channels)
        torch.bmm(part_features, gathered.mT, out=part_products)
    return products[:, 0]
