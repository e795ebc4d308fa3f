"""The splat in operators that every runtime has; `bev.liftsplat.columns` explains its tables."""

import torch
from torch import Tensor
from torch.nn import functional


def column_splat(
    depth: Tensor, features: Tensor, slot_points: Tensor, shared_slots: Tensor, cell_sources: Tensor
) -> Tensor:
    """depth (views, rows, columns, bins), features (views, rows, columns, channels) -> (cells, channels)."""
    points = torch.cat([depth.new_zeros(1), depth.flatten()])
    weights = points.gather(0, slot_points.flatten()).reshape(slot_points.shape)
    slots = _after_zero((weights @ features.transpose(1, 2).flatten(0, 1)).flatten(0, 1))
    shared = functional.embedding(shared_slots, slots).sum(dim=0)
    return functional.embedding(cell_sources, torch.cat([slots, shared]))


def _after_zero(rows: Tensor) -> Tensor:
    return torch.cat([rows.new_zeros(1, rows.shape[1]), rows])
