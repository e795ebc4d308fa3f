"""The U-Net that every system shares: any encoder, and one decoder."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(
        inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Encoder(nn.Module):
    """Gives feature maps from fine to coarse, each half the size of the one before."""

    channels: Sequence[int]


class Residual(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.block = conv_block(channels, channels, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x)


class UpProjection(nn.Module):
    """Unpooling and a residual unit (Laina et al., 2016), with a skip added at the doubled size.

    Convolving an unpooled map is four small convolutions, interleaved; a transposed convolution does just that.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.unpool = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)
        self.residual = Residual(outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.residual(functional.relu(self.unpool(x) + skip))


class PlainEncoder(Encoder):
    """Halves the size at every stage, the first included. Coarser stages are cheap, so they are deeper."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.channels = widths
        self.stages = nn.ModuleList(
            nn.Sequential(
                conv_block(before, width, stride=2),
                *(Residual(width) for _ in range(min(level, 2))),
            )
            for level, (before, width) in enumerate(zip((inputs, *widths), widths, strict=False))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            maps.append(x := stage(x))
        return maps


class UNet(nn.Module):
    """Decodes to the size of the encoder's finest map. `widths` has an entry for each map but the coarsest."""

    def __init__(self, encoder: Encoder, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder = encoder
        skips, below = encoder.channels[:-1], (*widths[1:], encoder.channels[-1])
        # Skips are added, which halves the work of joining them side by side.
        self.fit = nn.ModuleList(
            conv_block(*pair, kernel=1) for pair in zip(below, skips, strict=False)
        )
        self.merge = nn.ModuleList(conv_block(*pair) for pair in zip(skips, widths, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for skip, fit, merge in reversed(list(zip(skips, self.fit, self.merge, strict=True))):
            x = functional.interpolate(fit(x), scale_factor=2.0)
            if x.shape[2:] != skip.shape[2:]:
                x = x[:, :, : skip.shape[2], : skip.shape[3]]
            x = merge(skip + x)
        return x
