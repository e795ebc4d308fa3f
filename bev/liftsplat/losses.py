"""The loss of a segmentation, on the grid or in the image."""

import torch
from torch import Tensor
from torch.nn import functional

from bev.structures.classes import ClassTable
from bev.structures.frame import IGNORED

_USUAL_SHARE = 0.01  # of the cells: a class this common has a Dice weight of 1
_LARGEST_DICE_WEIGHT = 3


def positive_weights(table: ClassTable, weight: float) -> Tensor:
    """(classes,). A surface covers much of the map, and needs no more weight."""
    return torch.tensor([1.0 if entry.role == "surface" else weight for entry in table])


def segmentation_loss(
    logits: Tensor, labels: Tensor, positive_weights: Tensor, dice: float
) -> Tensor:
    """Cross-entropy plus `dice` times the Dice loss, averaged over the classes.

    `logits` and `labels` are (n, classes, rows, columns). A label of IGNORED does not count.
    """
    logits = logits.contiguous()
    labels = labels.contiguous()
    counted = (labels != IGNORED).float()
    target = (labels == 1).float()
    weights = torch.addcmul(counted, target, positive_weights[:, None, None] - 1)
    loss = functional.binary_cross_entropy_with_logits(logits, target, weights)
    return loss + dice * _dice_loss(logits.sigmoid() * counted, target) if dice else loss


def _dice_loss(probabilities: Tensor, target: Tensor) -> Tensor:
    """1 - (2 sum(p t) + 1) / (sum(p) + sum(t) + 1), for each class over the whole batch."""
    all_but_classes = (0, 2, 3)
    overlap = (probabilities * target).sum(all_but_classes)
    total = probabilities.sum(all_but_classes) + target.sum(all_but_classes)
    # The gradient grows as a class gets rarer. Unweighted, a few pedestrians would drown the rest.
    commonness = total.detach() / (_USUAL_SHARE * target[:, 0].numel())
    weights = commonness.sqrt().clamp(max=_LARGEST_DICE_WEIGHT)
    return (weights * (1 - (2 * overlap + 1) / (total + 1))).mean()
