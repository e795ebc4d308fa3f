"""The splat in operators that every runtime has; `bev.liftsplat.columns` explains its tables."""

import torch
from torch import Tensor
from torch.nn import functional


def column_splat(
    depth: Tensor, features: Tensor, slot_points: Tensor, shared_slots: Tensor, cell_sources: Tensor
) -> Tensor:
    """Sum depth times feature into the cells of one frame, given its `ColumnTables`.

    depth (views, rows, columns, bins), features (views, rows, columns, C) -> (cells, C).
    """
    points = torch.cat([depth.new_zeros(1), depth.flatten()])  # (1 + points,)
    weights = points.gather(0, slot_points.flatten())
    weights = weights.reshape(slot_points.shape)  # (image columns, slots, rows)
    column_features = features.transpose(1, 2).flatten(0, 1)  # (image columns, rows, C)

    slots = (weights @ column_features).flatten(0, 1)  # (all slots, C)
    slots = torch.cat([slots.new_zeros(1, slots.shape[1]), slots])  # (1 + all slots, C)
    shared = functional.embedding(shared_slots, slots).sum(dim=0)  # (shared cells, C)
    return functional.embedding(cell_sources, torch.cat([slots, shared]))
