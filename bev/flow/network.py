"""FlowNetS and FlowNetC (Dosovitskiy et al., 2015).

FlowNetS stacks the two images. FlowNetC describes each alone, and correlates the features:

    c(x1, x2) = sum over o in [-k, k]^2 of <f1(x1 + o), f2(x2 + o)>,    |x2 - x1| <= d

Both then contract to 1/64 of the size, and expand to 1/4, predicting flow at every scale.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.flow.config import FlowNetConfig
from bev.ops.correlation import correlation, unit_length

_SLOPE = 0.1  # of the leaky ReLUs
_CONTRACTING_WIDTHS = (128, 256, 512, 512, 1024)  # the paper's, from 1/4 of the size to 1/64
_EXPANDING_WIDTHS = (512, 256, 128, 64)
_COSINE_GAIN = 4  # the correlation of two equal features of unit length


class FlowNet(nn.Module):
    """Predicts `outputs` channels at a quarter of the size, and at four coarser scales."""

    multiple = 4  # of an image's sides
    least_settings = ()
    mean: Tensor

    def __init__(self, config: FlowNetConfig, outputs: int = 2) -> None:
        super().__init__()
        self.config = config

        def wide(channels: int) -> int:
            return max(round(channels * config.width), 4)

        def layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
            convolution = nn.Conv2d(
                inputs, outputs, kernel, stride, kernel // 2, bias=not config.batch_norm
            )
            norm = nn.BatchNorm2d(outputs) if config.batch_norm else nn.Identity()
            return nn.Sequential(convolution, norm, nn.LeakyReLU(_SLOPE, inplace=True))

        correlates = config.network == "C"
        widths = [wide(each) for each in _CONTRACTING_WIDTHS]
        self.quarter = nn.Sequential(
            layer(3 if correlates else 6, wide(64), 7, 2), layer(wide(64), widths[0], 5, 2)
        )
        self.eighth = layer(widths[0], widths[1], 5, 2)
        self.redirect = layer(widths[1], wide(32), 1) if correlates else None
        displacements = (2 * (config.reach // config.stride) + 1) ** 2
        matched = wide(32) + displacements if correlates else widths[1]
        self.contract = nn.ModuleList([layer(matched, widths[1])])
        for fine, coarse in pairwise(widths[1:]):
            self.contract.append(
                nn.Sequential(layer(fine, coarse, stride=2), layer(coarse, coarse))
            )

        self.expand = nn.ModuleList()
        channels = widths[-1]
        for skip, width in zip(widths[-2::-1], map(wide, _EXPANDING_WIDTHS), strict=True):
            self.expand.append(_Expansion(channels, width, outputs))
            channels = skip + width + outputs
        self.head = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        self.bottleneck_channels = widths[-1]
        mean = torch.tensor(config.mean).reshape(1, 3, 1, 1)
        self.register_buffer("mean", mean, persistent=False)

    def forward(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """(n, 3, height, width) RGB from 0 to 255 -> five flows in its pixels, finest first."""
        return self.decode(self.encode(first, second))

    def predict(self, first: Tensor, second: Tensor) -> Tensor:
        """(n, 2, height, width): the finest flow, enlarged bilinearly."""
        return functional.interpolate(self(first, second)[0], scale_factor=4.0, mode="bilinear")

    def encode(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """The contracting part: feature maps from 1/4 of the size to 1/64."""
        first = first / 255 - self.mean
        second = second / 255 - self.mean
        if self.redirect is None:
            quarter = self.quarter(torch.cat([first, second], dim=1))
            x = self.eighth(quarter)
        else:
            quarter, of_first, of_second = self._describe(first, second)
            redirected = self.redirect(of_first)
            matches = functional.leaky_relu(self._correlate(of_first, of_second), _SLOPE)
            x = torch.cat([redirected, matches], dim=1)
        maps = [quarter]
        for stage in self.contract:
            x = stage(x)
            maps.append(x)
        return maps

    def decode(self, maps: list[Tensor]) -> list[Tensor]:
        """The expanding part: flows in the images' pixels, finest first."""
        x = maps[-1]
        flows = []
        for skip, expansion in zip(maps[-2::-1], self.expand, strict=True):
            x, flow = expansion(x, skip)
            flows.append(flow)
        flows.append(self.head(x))
        return [flow.float() * self.config.unit for flow in reversed(flows)]

    def _describe(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first image's features at 1/4 of the size, and each image's at 1/8."""
        if self.training:  # one batch, so that batch norm treats both images alike
            both = self.quarter(torch.cat([first, second]))
            of_first, of_second = self.eighth(both).chunk(2)
            return both[: len(first)], of_first, of_second
        quarter = self.quarter(first)
        return quarter, self.eighth(quarter), self.eighth(self.quarter(second))

    def _correlate(self, first: Tensor, second: Tensor) -> Tensor:
        config = self.config
        if config.cosine:
            channels = int(first.shape[1])  # which the correlation divides by
            first = unit_length(first) * (_COSINE_GAIN * channels)
            second = unit_length(second)
        return correlation(first, second, config.reach, config.patch, 1, config.stride)


class _Expansion(nn.Module):
    """Predicts at one scale, and joins the skip with the up-convolved features and prediction."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.predict = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.features = nn.ConvTranspose2d(inputs, width, 4, 2, 1, bias=False)
        self.carry = nn.ConvTranspose2d(outputs, outputs, 4, 2, 1, bias=False)
        taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
        with torch.no_grad():  # bilinear to start with
            self.carry.weight.copy_(torch.eye(outputs)[:, :, None, None] * taps[:, None] * taps)

    def forward(self, x: Tensor, skip: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = map(int, skip.shape[2:])
        flow = self.predict(x)
        features = functional.leaky_relu(self.features(x), _SLOPE)[:, :, :rows, :columns]
        enlarged_flow = self.carry(flow)[:, :, :rows, :columns]
        return torch.cat([skip, features, enlarged_flow], dim=1), flow
