"""Lift and splat in one step (sections 3.1, 3.2 and 4.2 of the paper).

The paper lifts a pixel's feature c to each depth d, as c_d = alpha_d * c, and sums the points of
each pillar:

    grid[cell] = sum of depth[pixel, bin] * features[pixel], over the (pixel, bin) in that cell

That is a sparse matrix times the features, so the outer product need never be built.
`reference.splat` is the plain twin, which builds it.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bev.liftsplat.frustum import SplatTable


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
        ctx.save_for_backward(depth, features, *table)
        weights = depth.flatten().index_select(0, table.points)  # (kept,)
        return pool(weights, features, table)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cell_gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        depth, features, *indices = ctx.saved_tensors
        table = Table(*indices)
        cell_gradient = cell_gradient.contiguous()  # (cells, channels)
        pixels, bins = depth.shape

        # A point outside the grid reads the last cell, with a weight of zero.
        inside = (table.cells < len(cell_gradient)).to(depth.dtype)  # (pixels, bins)
        cells = table.cells.clamp(max=len(cell_gradient) - 1)
        weights = (depth * inside).flatten()
        offsets = torch.arange(0, pixels * bins + 1, bins, dtype=cells.dtype, device=cells.device)
        feature_gradient = _segment_sums(cell_gradient, cells.flatten(), offsets, weights)

        # The compiler fuses the plain form, and cannot trace the sampled one.
        if depth.is_cpu and not torch.compiler.is_compiling():
            depth_gradient = _sampled_products(cell_gradient, features, table)
        else:
            point_gradients = functional.embedding(cells, cell_gradient)  # (pixels, bins, channels)
            depth_gradient = point_gradients.mul_(features[:, None]).sum(dim=2).mul_(inside)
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


def _sampled_products(cell_rows: Tensor, features: Tensor, table: Table) -> Tensor:
    """(pixels, bins): features[pixel] . cell_rows[each point's cell], and 0 outside the grid.

    These are entries of cell_rows @ features.T. Computing just them spares a CPU a gathered copy.
    """
    # A sparse matrix must not repeat an entry, but two bins of one pixel may share a cell.
    pixels = table.pixels.numpy()
    offsets = table.offsets.numpy()
    is_new = np.ones(len(pixels) + 1, bool)
    np.not_equal(pixels[1:], pixels[:-1], out=is_new[1:-1])
    is_new[offsets] = True
    point_entries: Any = slice(None)
    if not is_new.all():
        entries = np.cumsum(is_new, dtype=pixels.dtype) - 1
        point_entries = entries[:-1].astype(np.intp)
        pixels = pixels[is_new[:-1]]
        offsets = entries.take(offsets)

    _skip_sparse_beta_warning()
    matrix = torch.sparse_csr_tensor(
        torch.from_numpy(offsets),
        torch.from_numpy(pixels),
        features.new_zeros(len(pixels)),
        size=(len(cell_rows), len(features)),
        check_invariants=torch.sparse.check_sparse_tensor_invariants.is_enabled(),
    )
    torch.sparse.sampled_addmm(matrix, cell_rows, features.T, out=matrix)
    products = features.new_zeros(table.cells.numel())
    products.scatter_(0, table.points.long(), matrix.values()[point_entries])
    return products.view(table.cells.shape)


@cache
def _skip_sparse_beta_warning() -> None:
    """PyTorch warns at a process's first CSR tensor, which is nothing that a user can act on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        torch.zeros(1, 1).to_sparse_csr()
