"""Lift and splat in one step: each cell sums `depth[pixel, bin] * features[pixel]` over its points."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bev.liftsplat.frustum import SplatTable


class Table(NamedTuple):
    """A `SplatTable` as tensors."""

    cells: Tensor
    points: Tensor
    pixels: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, table: SplatTable, device: torch.device | str = "cpu") -> "Table":
        return cls(*(torch.as_tensor(getattr(table, name), device=device) for name in cls._fields))


_Pool = Callable[
    [Tensor, Tensor, Table], Tensor
]  # from the sorted points' weights, and the features


def splat(depth: Tensor, features: Tensor, table: Table, pooling: str = "sparse") -> Tensor:
    """depth (pixels, bins), features (pixels, channels) -> (cells, channels), in float32 at least."""
    dtype = torch.promote_types(features.dtype, torch.float32)
    with torch.autocast(features.device.type, enabled=False):
        return _Pooling.apply(
            depth.to(dtype).contiguous(), features.to(dtype).contiguous(), table, _POOLS[pooling]
        )


def _segment_sums(rows: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    # Detached, or embedding_bag prepares a backward pass of its own.
    return functional.embedding_bag(
        indices,
        rows.detach(),
        offsets,
        mode="sum",
        per_sample_weights=weights.detach(),
        include_last_offset=True,
    )


class _Pooling(torch.autograd.Function):
    """The analytic gradient that both poolings share: each point receives its cell's gradient."""

    @staticmethod
    def forward(ctx: Any, depth: Tensor, features: Tensor, table: Table, pool: _Pool) -> Tensor:
        ctx.save_for_backward(depth, features, table.cells)
        return pool(depth.flatten().index_select(0, table.points), features, table)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cell_gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        depth, features, cells = ctx.saved_tensors
        cell_gradient = cell_gradient.contiguous()
        pixels, bins = depth.shape
        inside = cells < len(cell_gradient)
        cells = cells * inside
        offsets = torch.arange(0, pixels * bins + 1, bins, dtype=cells.dtype, device=cells.device)
        feature_gradient = _segment_sums(
            cell_gradient, cells.flatten(), offsets, (depth * inside).flatten()
        )
        depth_gradient = torch.empty_like(depth)
        # On a CPU, gather only as many pixels' rows as stay in its cache.
        chunk = max((1 << 18) // (bins * features.shape[1]), 1) if depth.is_cpu else max(pixels, 1)
        for first in range(0, pixels, chunk):
            part = slice(first, first + chunk)
            rows = functional.embedding(cells[part], cell_gradient)
            torch.sum(rows.mul_(features[part, None]), dim=2, out=depth_gradient[part])
        return depth_gradient.mul_(inside), feature_gradient, None, None


def _sparse_product(weights: Tensor, features: Tensor, table: Table) -> Tensor:
    """Sums each cell's segment directly; the depth-by-feature tensor is never built."""
    return _segment_sums(features, table.pixels, table.offsets, weights)


def _cumulative_sum(weights: Tensor, features: Tensor, table: Table) -> Tensor:
    """The paper's frustum pooling: one running sum over the sorted points, differenced at cell boundaries."""
    channels = features.shape[1]
    # Channels first, because a running sum is fast only along contiguous memory.
    running = (
        features.T.contiguous()
        .gather(1, table.pixels.long().expand(channels, -1))
        .mul_(weights)
        .cumsum_(dim=1)
    )
    occupied = table.offsets.diff().nonzero()[:, 0]
    last_points = table.offsets[occupied + 1].long() - 1
    totals = running.gather(1, last_points.expand(channels, -1)).T.contiguous()
    sums = totals.diff(dim=0, prepend=totals.new_zeros(1, channels))
    return features.new_zeros(len(table.offsets) - 1, channels).index_copy_(0, occupied, sums)


_POOLS: dict[str, _Pool] = {"sparse": _sparse_product, "cumsum": _cumulative_sum}
