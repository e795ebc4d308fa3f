"""What the bird's-eye-view network is trained to do."""

import torch
from torch import Tensor
from torch.nn import functional

from bev.arrays import Array
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.samples import Batch
from bev.nn.losses import bin_loss
from bev.structures.frame import IGNORED
from bev.training.task import Task
from bev.viz.maps import draw_map
from bev.viz.panels import side_by_side


class LiftSplatTask(Task):
    network: LiftSplat
    positive_weights: Tensor

    def __init__(self, network: LiftSplat) -> None:
        super().__init__(network)
        config = network.config
        weights = [
            config.loss.positive_weight if entry.role != "surface" else 1.0
            for entry in config.table
        ]
        self.register_buffer("positive_weights", torch.tensor(weights))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config, weights = self.network.config, self.network.config.loss
        maps, lifted = self.network(batch.views)
        losses = {
            "map": segmentation_loss(maps.logits, batch.labels, self.positive_weights, weights.dice)
        }
        if weights.depth:
            depths = batch.pixel_depths[..., None].clamp(min=config.model.depth[0])
            losses["depth"] = weights.depth * bin_loss(
                lifted.depth_logits, depths, config.model.depth
            )
        if batch.pixel_classes is not None:
            logits, labels = lifted.class_logits.movedim(3, 1), batch.pixel_classes.movedim(3, 1)
            losses["pixels"] = weights.pixels * segmentation_loss(
                logits, labels, self.positive_weights, 0.0
            )
        if self.network.shoot is not None and batch.futures is not None:
            shoot = self.network.shoot
            scores = shoot(maps.cost, batch.ego_states, batch.grid_from_ego)
            losses["plan"] = weights.plan * shoot.loss(scores, batch.futures)
        return losses

    def picture(self, batch: Batch) -> Array:
        """The first view, the predicted map and the true one."""
        config = self.network.config
        layers = self.network(batch.views)[0].logits[0].sigmoid(), (batch.labels[0] == 1).float()
        maps = [
            draw_map(dict(zip(config.classes, each.cpu().numpy(), strict=True)), config.grid, 400)
            for each in layers
        ]
        return side_by_side([batch.views.images[0].cpu().numpy(), *maps])


def segmentation_loss(
    logits: Tensor, labels: Tensor, positive_weights: Tensor, dice: float
) -> Tensor:
    """Cross-entropy plus `dice` times the Dice loss, averaged over the classes. Both are (n, classes, ...)."""
    logits, labels = logits.contiguous(), labels.contiguous()
    counted, target = (labels != IGNORED).float(), (labels == 1).float()
    weights = torch.addcmul(counted, target, positive_weights[:, None, None] - 1)
    loss = functional.binary_cross_entropy_with_logits(logits, target, weights)
    if dice:
        probabilities, axes = logits.sigmoid() * counted, (0, 2, 3)
        overlap, total = (
            (probabilities * target).sum(axes),
            probabilities.sum(axes) + target.sum(axes),
        )
        # Dice's gradient grows as a class gets rarer; unweighted, a few pedestrians would drown the rest.
        balance = (total.detach() / (0.01 * target[:, 0].numel())).sqrt().clamp(max=3)
        loss = loss + dice * (balance * (1 - (2 * overlap + 1) / (total + 1))).mean()
    return loss
