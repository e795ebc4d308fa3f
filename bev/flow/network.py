"""FlowNetS and FlowNetC (Dosovitskiy et al., 2015)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.flow.config import FlowNetConfig
from bev.ops.correlation import correlation, unit_length

_SLOPE = 0.1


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

        correlates, widths = (
            config.network == "C",
            [wide(each) for each in (128, 256, 512, 512, 1024)],
        )
        self.quarter = nn.Sequential(
            layer(3 if correlates else 6, wide(64), 7, 2), layer(wide(64), widths[0], 5, 2)
        )
        self.eighth = layer(widths[0], widths[1], 5, 2)
        self.redirect = layer(widths[1], wide(32), 1) if correlates else None
        displacements = (2 * (config.reach // config.stride) + 1) ** 2
        self.contract = nn.ModuleList(
            [layer(wide(32) + displacements if correlates else widths[1], widths[1])]
        )
        self.contract.extend(
            nn.Sequential(
                layer(widths[i], widths[i + 1], stride=2), layer(widths[i + 1], widths[i + 1])
            )
            for i in (1, 2, 3)
        )
        self.expand, channels = nn.ModuleList(), widths[-1]
        for skip, width in zip(widths[-2::-1], map(wide, (512, 256, 128, 64)), strict=True):
            self.expand.append(_Expansion(channels, width, outputs))
            channels = skip + width + outputs
        self.head = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        self.bottleneck_channels = widths[-1]
        self.register_buffer(
            "mean", torch.tensor(config.mean).reshape(1, 3, 1, 1), persistent=False
        )

    def forward(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """The images are (n, 3, height, width), RGB from 0 to 255. Gives flows in their pixels, finest first."""
        return self.decode(self.encode(first, second))

    def predict(self, first: Tensor, second: Tensor) -> Tensor:
        return functional.interpolate(self(first, second)[0], scale_factor=4.0, mode="bilinear")

    def encode(self, first: Tensor, second: Tensor) -> list[Tensor]:
        first, second = first / 255 - self.mean, second / 255 - self.mean
        if self.redirect is None:
            maps = [self.quarter(torch.cat([first, second], dim=1))]
            x = self.eighth(maps[0])
        else:
            if self.training:  # one batch, so that batch norm treats both images alike
                both = self.quarter(torch.cat([first, second]))
                maps, (ours, theirs) = [both[: len(first)]], self.eighth(both).chunk(2)
            else:
                maps = [self.quarter(first)]
                ours, theirs = self.eighth(maps[0]), self.eighth(self.quarter(second))
            x = torch.cat(
                [self.redirect(ours), functional.leaky_relu(self._compare(ours, theirs), _SLOPE)],
                dim=1,
            )
        for stage in self.contract:
            maps.append(x := stage(x))
        return maps

    def decode(self, maps: list[Tensor]) -> list[Tensor]:
        x, flows = maps[-1], []
        for skip, expansion in zip(maps[-2::-1], self.expand, strict=True):
            x, flow = expansion(x, skip)
            flows.append(flow)
        return [flow.float() * self.config.unit for flow in (self.head(x), *flows[::-1])]

    def _compare(self, ours: Tensor, theirs: Tensor) -> Tensor:
        config = self.config
        if config.cosine:
            ours, theirs = unit_length(ours) * (4 * int(ours.shape[1])), unit_length(theirs)
        return correlation(ours, theirs, config.reach, config.patch, 1, config.stride)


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
        flow, (rows, columns) = self.predict(x), map(int, skip.shape[2:])
        enlarged = functional.leaky_relu(self.features(x), _SLOPE), self.carry(flow)
        return torch.cat([skip, *(each[:, :, :rows, :columns] for each in enlarged)], dim=1), flow
