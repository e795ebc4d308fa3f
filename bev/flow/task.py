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


class FlowTask(Task):
    network: FlowNet

    def losses(self, batch: PairBatch) -> dict[str, Tensor]:
        flows = self.network(as_planes(batch.first), as_planes(batch.second))
        return {"end_point": end_point_loss(flows, batch.flow.movedim(3, 1))}

    def backbones(self) -> list[nn.Module]:
        """The first three convolutions, which in FlowNetC describe each image before the two are matched."""
        return [self.network.quarter, self.network.eighth]

    def picture(self, batch: PairBatch) -> Array:
        flows = self.network(as_planes(batch.first[:1]), as_planes(batch.second[:1]))
        predicted = functional.interpolate(flows[0], batch.flow.shape[1:3], mode="bilinear")[
            0
        ].movedim(0, 2)
        both = side_by_side([batch.first[0].cpu().numpy(), draw_flow(predicted.cpu().numpy())])
        return side_by_side([both, draw_flow(batch.flow[0].cpu().numpy())])


def end_point_loss(flows: list[Tensor], truth: Tensor) -> Tensor:
    """The mean end-point error at each scale, against the mean of the known flow in each cell."""
    known, sums, total = truth[:, :1].isfinite().float(), truth.nan_to_num(), truth.new_zeros(())
    for flow, weight, factor in zip(flows, _SCALE_WEIGHTS, (4, 2, 2, 2, 2), strict=True):
        known, sums = (
            functional.avg_pool2d(each, factor, ceil_mode=True) for each in (known, sums)
        )
        errors = (
            (flow - sums / known.clamp(min=1e-6)).square().sum(dim=1, keepdim=True) + 1e-4
        ).sqrt()
        total = total + weight * masked_mean(errors, known > 0)
    return total
