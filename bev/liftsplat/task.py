"""What the bird's-eye-view network is trained to do."""

from collections.abc import Mapping

from torch import Tensor

from bev.arrays import Array
from bev.errors import InputError
from bev.liftsplat.checkpoints import migrated
from bev.liftsplat.heads import MAP, PLAN, Tensors
from bev.liftsplat.losses import positive_weights, segmentation_loss
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LIFT, LiftSplat
from bev.liftsplat.parts import Loss
from bev.liftsplat.samples import Batch
from bev.nn.losses import bin_loss
from bev.structures.result import Result
from bev.training.task import Task
from bev.viz.maps import draw_map
from bev.viz.panels import side_by_side

_MAP_HEIGHT = 400  # pixels


class LiftSplatTask(Task):
    """Each head's losses, the lift's own on its pixels, and then the user's."""

    network: LiftSplat
    positive_weights: Tensor

    def __init__(
        self, network: LiftSplat, metadata: ModelMetadata, own_loss: Loss | None = None
    ) -> None:
        super().__init__(network)
        self._metadata = metadata
        self._own_loss = own_loss
        weights = positive_weights(metadata.table, metadata.config.loss.positive_weight)
        self.register_buffer("positive_weights", weights)

    def losses(self, batch: Batch) -> Tensors:
        outputs = self.network(batch.views)
        losses: Tensors = {}
        for name, head in self.network.named_heads().items():
            terms = head.losses(outputs[name], batch.targets[name])
            # Under its name, so that the terms of the user's heads cannot replace one another.
            prefix = "" if name in (MAP, PLAN) else f"{name}/"
            losses |= {prefix + term: loss for term, loss in terms.items()}
        losses |= self._lift_losses(outputs[LIFT], batch.targets[LIFT])
        if self._own_loss:
            own = self._own_loss(outputs, batch.targets)
            losses |= own if isinstance(own, dict) else {"own": own}
        for name, loss in losses.items():
            if not isinstance(loss, Tensor) or loss.ndim:
                raise InputError(f"the loss '{name}' must be a tensor of one number; take its mean")
        return losses

    def _lift_losses(self, outputs: Tensors, targets: Tensors) -> Tensors:
        weights = self._metadata.config.loss
        nearest, farthest = self._metadata.config.model.depth
        losses = {}
        if weights.depth:
            logits = outputs["depth_logits"].movedim(1, 3)
            depths = targets["depths"][..., None].clamp(min=nearest)
            losses["depth"] = weights.depth * bin_loss(logits, depths, (nearest, farthest))
        if "class_logits" in outputs and "classes" in targets:
            labels = targets["classes"].movedim(3, 1)
            loss = segmentation_loss(outputs["class_logits"], labels, self.positive_weights, dice=0)
            losses["pixels"] = weights.pixels * loss
        return losses

    def migrated(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return migrated(tensors)

    def picture(self, batch: Batch) -> Array:
        """The first view, the predicted map and the true one."""
        predicted = self.network.predict(batch.views)["probs"]
        true = batch.targets[MAP]["labels"][0] == 1
        view = batch.views.images[0].cpu().numpy()
        return side_by_side(
            {"First view": view, "Predicted": self._drawn(predicted), "True": self._drawn(true)}
        )

    def _drawn(self, layers: Tensor) -> Array:
        metadata = self._metadata
        probs = layers.float().cpu().numpy()
        result = Result(metadata.classes, probs, metadata.config.grid, table=metadata.table)
        return draw_map(result, height=_MAP_HEIGHT)
