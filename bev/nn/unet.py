"""The U-Net that every system shares: any encoder, and one decoder."""

import logging
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from bev.errors import InputError


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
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
            nn.Sequential(conv_block(before, width, stride=2), *(Residual(width) for _ in range(min(level, 2))))
            for level, (before, width) in enumerate(zip((inputs, *widths), widths, strict=False))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            maps.append(x := stage(x))
        return maps


class TimmEncoder(Encoder):
    """Any timm backbone's feature maps, from `stride` on."""

    def __init__(self, name: str, stride: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone = create_backbone(name, pretrained, features_only=True)
        reductions = self.backbone.feature_info.reduction()
        if stride not in reductions:
            raise InputError(f"model.backbone: {name} has feature maps at strides {reductions}, not at {stride}")
        self.first = reductions.index(stride)
        self.channels = self.backbone.feature_info.channels()[self.first :]
        self._frozen: list[nn.Module] = []

    def freeze(self, stride: int) -> None:
        """Stop training the layers down to `stride`: they hold few weights, and cost much of a step."""
        info = self.backbone.feature_info
        stages = [
            name for name, reduction in zip(info.module_name(), info.reduction(), strict=True) if reduction <= stride
        ]
        if stages:
            modules, last = (list(self.backbone.modules()), list(self.backbone.get_submodule(stages[-1]).modules())[-1])
            self._frozen = modules[: max(index for index, module in enumerate(modules) if module is last) + 1]
        for module in self._frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> "TimmEncoder":
        super().train(mode)
        for module in self._frozen:
            module.training = False
        return self

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.backbone(x)[self.first :]


def create_backbone(name: str, pretrained: bool, **options: Any) -> Any:
    import timm  # takes seconds, and only some networks need it

    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier goes unused
    if not timm.is_model(name):
        raise InputError(f"model.backbone: timm has no model '{name}'")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError) as error:
        mend = "check the name and the connection, or set model.pretrained=false"
        raise InputError(f"model.backbone: cannot load {name} ({str(error)[:120]}); {mend}") from None


class UNet(nn.Module):
    """Decodes to the size of the encoder's finest map. `widths` has an entry for each map but the coarsest."""

    def __init__(self, encoder: Encoder, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder = encoder
        skips, below = encoder.channels[:-1], (*widths[1:], encoder.channels[-1])
        # Skips are added, which halves the work of joining them side by side.
        self.fit = nn.ModuleList(conv_block(*pair, kernel=1) for pair in zip(below, skips, strict=False))
        self.merge = nn.ModuleList(conv_block(*pair) for pair in zip(skips, widths, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for skip, fit, merge in reversed(list(zip(skips, self.fit, self.merge, strict=True))):
            x = functional.interpolate(fit(x), scale_factor=2.0)
            if x.shape[2:] != skip.shape[2:]:
                x = x[:, :, : skip.shape[2], : skip.shape[3]]
            x = merge(skip + x)
        return x
