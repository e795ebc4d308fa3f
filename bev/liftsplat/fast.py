"""The `fast` network's two halves."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Size
from bev.liftsplat.config import ModelConfig
from bev.nn.backbones import TimmEncoder
from bev.nn.images import Normalise
from bev.nn.unet import PlainEncoder, UNet, conv_block


class FastLift(nn.Module):
    """A U-Net whose depth head knows each pixel's ray."""

    nearness: Tensor
    areas: Tensor

    def __init__(self, config: ModelConfig, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        width = config.image_width
        encoder = TimmEncoder(config.backbone, config.stride, pretrained, size)
        encoder.freeze(config.frozen_stride if config.pretrained else 0)
        self.unet = UNet(encoder, [width] * (len(encoder.channels) - 1))
        self.embed_ray = nn.Sequential(conv_block(4, 16, 1), nn.Conv2d(16, width, 1))
        self.mix = conv_block(width, 2 * width, 1)
        self.depth = nn.Conv2d(2 * width, config.bins, 1)
        self.surface = nn.Conv2d(2 * width, 2, 1)
        self.features = nn.Conv2d(2 * width, config.channels, 1)
        self.classify = nn.Conv2d(2 * width, classes, 1)
        self.nearest, spacing = config.depth[0], float(config.depths[1] - config.depths[0])
        self.register_buffer(
            "nearness",
            torch.tensor(1 / config.depths).float()[None, :, None, None],
            persistent=False,
        )
        self.register_buffer("areas", (0.05 / spacing / self.nearness).square(), persistent=False)
        nn.init.zeros_(self.surface.weight)

    @property
    def backbone(self) -> nn.Module:
        return self.unet.get_submodule("encoder.backbone")

    def normalisation(self) -> Normalise:
        return cast(TimmEncoder, self.unet.encoder).normalisation()

    def forward(self, images: Tensor, ray_features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> depth logits, features and class logits. All are (views, channels, rows, columns)."""
        slope, height, focal = ray_features.split(1, dim=1)
        ground_nearness = (-slope / height.clamp(min=0.01) * self.nearest).clamp(-1, 2)
        ray = torch.cat(
            [slope * 4, height * (4 / self.nearest), ground_nearness * 2, focal.log()], dim=1
        )
        x = self.mix(
            self.unet(images) + self.embed_ray(ray.contiguous(memory_format=torch.channels_last))
        )
        # Say how high the surface is and how sure that is, and geometry gives its depth on any rig.
        surface_height, sureness = self.surface(x).float().split(1, dim=1)
        rows_off = ((height - surface_height) * focal) * self.nearness + slope * focal
        sureness = sureness.relu() + functional.softplus(
            -sureness.abs()
        )  # ncnn's plain softplus overflows
        depth = self.depth(x).float() - sureness * (rows_off * rows_off).clamp(max=16)
        return depth, self.features(x).float() * (32 / focal).square(), self.classify(x).float()

    def point_weights(self, depth_logits: Tensor, axis: int) -> Tensor:
        """A point counts for the area that its pixel covers: depth squared here, focal length in the features.

        Unweighted, near pillars are sixty times larger than far ones, which slows learning and ruins 8-bit exports.
        """
        return depth_logits.softmax(dim=axis) * self.areas.movedim(1, axis)


class FastDecoder(nn.Module):
    """A U-Net that does no work at the grid's full size: each output pixel holds four cells."""

    def __init__(self, config: ModelConfig, outputs: int) -> None:
        super().__init__()
        widths = config.bev_widths
        self.unet = UNet(PlainEncoder(config.channels, widths), widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)
        nn.init.constant_(self.head.bias, -3.0)  # type: ignore[arg-type]

    def forward(self, pillars: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.head(self.unet(pillars)), 2)[
            :, :, : pillars.shape[2], : pillars.shape[3]
        ]
