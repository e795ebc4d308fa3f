"""Heads: each reads its channels of the decoder's maps, and knows its targets, loss and result."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.liftsplat.config import LossConfig
from bev.liftsplat.losses import positive_weights, segmentation_loss
from bev.liftsplat.shoot import Shoot
from bev.liftsplat.targets import LabelledFrame
from bev.planning.driven import TIMES
from bev.structures.classes import ClassTable

Tensors = dict[str, Tensor]
MAP = "map"
PLAN = "plan"


class Ego(NamedTuple):
    """The vehicle's own motion."""

    states: Tensor  # (frames, 3): speed, acceleration and yaw rate, NaN where unknown
    grid_from_ego: Tensor | None = None  # (frames, 2, 2), where augmentation has turned the grid


class Head(nn.Module):
    """One task on the grid. Every tensor here has the frames along its first axis."""

    channels: int = 1  # how many of the decoder's it reads

    def forward(self, maps: Tensor, ego: Ego | None) -> Tensors:
        """Named outputs, from (frames, channels, rows, columns)."""
        raise NotImplementedError

    def targets(self, sample: LabelledFrame) -> dict[str, Array]:
        """One frame's targets, each of one shape for all frames. This runs in the loader."""
        return {}

    def losses(self, outputs: Tensors, targets: Tensors) -> Tensors:
        """Weighted scalar terms by name, from this head's own outputs and targets."""
        return {}

    def decode(self, outputs: Tensors) -> Tensors:
        """What a result and an export hold, by name."""
        return outputs


class MapHead(Head):
    """For each class, the probability that it covers a cell."""

    positive_weights: Tensor

    def __init__(self, table: ClassTable, loss: LossConfig) -> None:
        super().__init__()
        self.channels = len(table)
        self._dice_weight = loss.dice
        weights = positive_weights(table, loss.positive_weight)
        self.register_buffer("positive_weights", weights, persistent=False)

    def forward(self, maps: Tensor, ego: Ego | None) -> Tensors:
        return {"logits": maps}

    def targets(self, sample: LabelledFrame) -> dict[str, Array]:
        return {"labels": sample.labels}

    def losses(self, outputs: Tensors, targets: Tensors) -> Tensors:
        logits = outputs["logits"]
        labels = targets["labels"]
        return {MAP: segmentation_loss(logits, labels, self.positive_weights, self._dice_weight)}

    def decode(self, outputs: Tensors) -> Tensors:
        return {"probs": outputs["logits"].contiguous().sigmoid()}


class PlanHead(Head):
    """A cost map from 0 to 1, learned by shooting templates over it and imitating the driver."""

    def __init__(self, templates: int, grid: Grid, loss: LossConfig) -> None:
        super().__init__()
        self.shoot = Shoot(templates, grid)
        self._weight = loss.plan

    def forward(self, maps: Tensor, ego: Ego | None) -> Tensors:
        cost = maps.sigmoid()
        outputs = {"cost": cost[:, 0]}
        if ego is not None:
            outputs["template_scores"] = self.shoot(cost, ego.states, ego.grid_from_ego)
        return outputs

    def targets(self, sample: LabelledFrame) -> dict[str, Array]:
        unknown = np.full((len(TIMES), 2), np.nan)
        path = unknown if sample.driven_path is None else sample.driven_path
        return {"driven_path": path.astype(np.float32)}

    def losses(self, outputs: Tensors, targets: Tensors) -> Tensors:
        loss = self.shoot.loss(outputs["template_scores"], targets["driven_path"])
        return {PLAN: self._weight * loss}
