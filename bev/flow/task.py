"""What FlowNet is trained to do."""

from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Array
from bev.flow.network import FlowNet
from bev.nn.images import as_planes
from bev.nn.losses import masked_mean
from bev.training.task import Task
from bev.twoview.samples import PairBatch
from bev.viz.fields import draw_flow
from bev.viz.panels import side_by_side

_SCALE_WEIGHTS = (1.0, 0.4, 0.2, 0.1, 0.05)  # finest first
_POOLING = (4, 2, 2, 2, 2)  # from the image to the finest scale, and from each to the next


class FlowTask(Task):
    """Supervised flow, by the end-point error at five scales."""

    network: FlowNet

    def losses(self, batch: PairBatch) -> dict[str, Tensor]:
        flows = self.network(as_planes(batch.first), as_planes(batch.second))
        return {"end_point": end_point_loss(flows, batch.flow.movedim(3, 1))}

    def backbones(self) -> list[nn.Module]:
        """The first three convolutions, which in FlowNetC describe each image alone."""
        return [self.network.quarter, self.network.eighth]

    def picture(self, batch: PairBatch) -> Array:
        flows = self.network(as_planes(batch.first[:1]), as_planes(batch.second[:1]))
        enlarged = functional.interpolate(flows[0], batch.flow.shape[1:3], mode="bilinear")
        predicted = draw_flow(enlarged[0].movedim(0, 2).cpu().numpy())
        truth = draw_flow(batch.flow[0].cpu().numpy())
        image = batch.first[0].cpu().numpy()
        return side_by_side({"First image": image, "Predicted flow": predicted, "True flow": truth})


def end_point_loss(flows: list[Tensor], truth: Tensor) -> Tensor:
    """The weighted sum over scales of the mean end-point error, |flow - true flow|.

    `truth` is (n, 2, height, width), NaN where unknown. A cell's is the mean of what it knows.
    """
    known = truth[:, :1].isfinite().float()
    sums = truth.nan_to_num()
    total = truth.new_zeros(())
    for flow, weight, factor in zip(flows, _SCALE_WEIGHTS, _POOLING, strict=True):
        known = functional.avg_pool2d(known, factor, ceil_mode=True)
        sums = functional.avg_pool2d(sums, factor, ceil_mode=True)
        difference = flow - sums / known.clamp(min=1e-6)
        errors = (difference.square().sum(dim=1, keepdim=True) + 1e-4).sqrt()
        total = total + weight * masked_mean(errors, known > 0)
    return total
