"""The U-Net that every system shares: any encoder, and one decoder."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

_MOST_RESIDUALS = 2  # in a stage of the plain encoder


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Convolution, batch norm and ReLU. At stride 1 the size stays."""
    padding = dilation * (kernel // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Encoder(nn.Module):
    """Gives feature maps from fine to coarse, each half the size of the one before."""

    channels: Sequence[int]


class Residual(nn.Module):
    """x + conv_block(x)."""

    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.block = conv_block(channels, channels, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x)


class UpProjection(nn.Module):
    """Unpooling and a residual unit (Laina et al., 2016), with a skip added at the doubled size.

    Convolving an unpooled map is four small convolutions, interleaved; a transposed convolution
    does just that.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.unpool = nn.ConvTranspose2d(inputs, outputs, kernel_size=4, stride=2, padding=1)
        self.residual = Residual(outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.residual(functional.relu(self.unpool(x) + skip))


class PlainEncoder(Encoder):
    """Halves the size at every stage, the first included. Coarser stages are cheap, so deeper."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.channels = widths
        self.stages = nn.ModuleList()
        for level, (before, width) in enumerate(pairwise((inputs, *widths))):
            stage = nn.Sequential(conv_block(before, width, stride=2))
            for _ in range(min(level, _MOST_RESIDUALS)):
                stage.append(Residual(width))
            self.stages.append(stage)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps


class UNet(nn.Module):
    """Decodes to the size of the encoder's finest map.

    `widths` has an entry for each map but the coarsest, from fine to coarse. At each level,

        x = merge(skip + enlarged(fit(x)))

    Skips are added, which halves the work of joining them side by side.
    """

    def __init__(self, encoder: Encoder, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder = encoder
        skip_widths = encoder.channels[:-1]
        coarser_widths = (*widths[1:], encoder.channels[-1])
        self.fit = nn.ModuleList(
            conv_block(coarser, skip, kernel=1)
            for coarser, skip in zip(coarser_widths, skip_widths, strict=False)
        )
        self.merge = nn.ModuleList(
            conv_block(skip, width) for skip, width in zip(skip_widths, widths, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for skip, fit, merge in reversed(list(zip(skips, self.fit, self.merge, strict=True))):
            x = functional.interpolate(fit(x), scale_factor=2.0)
            if x.shape[2:] != skip.shape[2:]:  # an odd side was rounded up on the way down
                x = x[:, :, : skip.shape[2], : skip.shape[3]]
            x = merge(skip + x)
        return x
