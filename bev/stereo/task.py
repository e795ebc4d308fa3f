"""What the disparity network is trained to do."""

from torch import Tensor, nn

from bev.arrays import Array
from bev.nn.images import as_planes
from bev.nn.losses import bin_loss, masked_mean
from bev.stereo.network import LEAST_LOG_SIGMA, STRIDE, Disparities, DisparityNet
from bev.training.task import Task
from bev.twoview.samples import PairBatch
from bev.viz.fields import draw_scalars
from bev.viz.panels import side_by_side


class DisparityTask(Task):
    """Supervised disparity. With the residual r = |disparity - truth|, the terms are:

    noise       r / sigma + log(sigma), the negative log-likelihood of a Laplace distribution
    residual    log(1 + r)
    volume      the cross-entropy of the cost volume's levels
    """

    network: DisparityNet

    def __init__(self, network: DisparityNet, max_disparity: int) -> None:
        super().__init__(network)
        self._max_disparity = max_disparity

    def losses(self, batch: PairBatch) -> dict[str, Tensor]:
        predicted = self._predict(batch)
        truth = -batch.flow[..., 0]  # (n, height, width)
        largest = self._max_disparity - STRIDE
        known = (truth > -1) & (truth <= largest)
        residual = (predicted.disparity[:, 0] - truth.nan_to_num()).abs()
        log_sigma = predicted.log_sigma[:, 0].clamp(min=LEAST_LOG_SIGMA)
        # Four of a cell's pixels, so that a cell on an edge learns both of its sides.
        blocks = truth[:, 1::2, 1::2].unflatten(1, (-1, 2)).unflatten(3, (-1, 2))
        samples = blocks.transpose(2, 3).flatten(3)  # (n, height / 4, width / 4, 4)
        return {
            "noise": 0.3 * masked_mean(residual * (-log_sigma).exp() + log_sigma, known),
            # The noise excuses hard pixels, which are the ones that count as bad.
            "residual": 0.5 * masked_mean((1 + residual).log(), known),
            "volume": bin_loss(predicted.logits.movedim(1, 3), samples, (largest, 0)),
        }

    def backbones(self) -> list[nn.Module]:
        """The layers that describe each image before the two are matched."""
        return [self.network.texture, self.network.features]

    def picture(self, batch: PairBatch) -> Array:
        maps = self._predict(batch).disparity[0, 0], -batch.flow[0, ..., 0]
        drawn = [draw_scalars(each.cpu().numpy(), self._max_disparity) for each in maps]
        predicted, true = drawn
        image = batch.first[0].cpu().numpy()
        return side_by_side({"Left image": image, "Predicted": predicted, "True": true})

    def _predict(self, batch: PairBatch) -> Disparities:
        return self.network(as_planes(batch.first), as_planes(batch.second), self._max_disparity)
