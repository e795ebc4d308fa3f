"""Lift (section 3.1): for each pixel of a view, a distribution over depths, and a feature."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Size
from bev.liftsplat.config import ModelConfig
from bev.nn.backbones import TimmEncoder
from bev.nn.images import Normalise
from bev.nn.unet import UNet, conv_block

# These bring each input and output of `FastLift` to a size of about 1.
_SLOPE_GAIN = 4
_HEIGHT_GAIN = 4
_INVERSE_DEPTH_GAIN = 2
_AREA_GAIN = 0.05
_USUAL_FOCAL = 32  # frustum pixels

_LOWEST_CAMERA = 0.01  # metres
_LARGEST_RESIDUAL = 4  # frustum rows; a depth that fits worse is not penalised more


class Lift(nn.Module):
    """The camera network.

    `forward(images, ray_features)` takes (views, 3, height, width) normalised images and
    (views, 3, rows, columns) ray features, with one row and column for each frustum pixel.
    It gives `depth_logits` and `features`, and may give `class_logits`. Each is
    (views, channels, rows, columns).
    """

    uses_rays = True
    learns_from_boxes = True  # depth and class labels for its pixels are made from the map's labels
    float_layers: tuple[str, ...] = ()  # cheap ones whose outputs span too wide a range for 8 bits

    def normalisation(self) -> Normalise:
        """What makes its input of pixels."""
        return Normalise()

    def point_weights(self, depth_logits: Tensor, axis: int) -> Tensor:
        """The weight of each frustum point in the splat: by default, its depth's probability."""
        return depth_logits.softmax(dim=axis)


class FastLift(Lift):
    """A U-Net whose depth head knows each pixel's ray.

    Besides free depth logits, it predicts the height z of the surface that a pixel shows, and a
    confidence k. From a camera at height h with focal length f, a surface at depth d appears
    f (z - h) / d rows above the horizon, and a ray of slope s lies f s rows above it. So

        logit(d) = free logit(d) - k * (f (h - z) / d + f s)^2

    which turns a height into a depth on any rig.
    """

    float_layers = ("embed_ray", "depth", "surface")
    inverse_depths: Tensor  # (1, bins, 1, 1)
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
        nn.init.zeros_(self.surface.weight)

        self.nearest = config.depth[0]
        bin_width = float(config.depths[1] - config.depths[0])
        inverse_depths = torch.tensor(1 / config.depths).float()[None, :, None, None]
        areas = (_AREA_GAIN / bin_width / inverse_depths).square()
        self.register_buffer("inverse_depths", inverse_depths, persistent=False)
        self.register_buffer("areas", areas, persistent=False)

    @property
    def backbone(self) -> nn.Module:
        return self.unet.get_submodule("encoder.backbone")

    def normalisation(self) -> Normalise:
        return cast(TimmEncoder, self.unet.encoder).normalisation()

    def forward(self, images: Tensor, ray_features: Tensor) -> dict[str, Tensor]:
        slope, height, focal = ray_features.split(1, dim=1)
        x = self.mix(self.unet(images) + self._embedded_rays(slope, height, focal))

        surface_height, confidence = self.surface(x).float().split(1, dim=1)
        residual_rows = ((height - surface_height) * focal) * self.inverse_depths + slope * focal
        squared_residuals = (residual_rows * residual_rows).clamp(max=_LARGEST_RESIDUAL**2)
        return {
            "depth_logits": self.depth(x).float() - _softplus(confidence) * squared_residuals,
            "features": self.features(x).float() * (_USUAL_FOCAL / focal).square(),
            "class_logits": self.classify(x).float(),
        }

    def point_weights(self, depth_logits: Tensor, axis: int) -> Tensor:
        """A point counts for the area that its pixel covers, (d / f)^2. The features hold the f.

        Unweighted, near pillars are sixty times larger than far ones, which slows learning and
        ruins 8-bit exports.
        """
        return depth_logits.softmax(dim=axis) * self.areas.movedim(1, axis)

    def _embedded_rays(self, slope: Tensor, height: Tensor, focal: Tensor) -> Tensor:
        ground_inverse_depth = -slope / height.clamp(min=_LOWEST_CAMERA) * self.nearest
        inputs = [
            slope * _SLOPE_GAIN,
            height * (_HEIGHT_GAIN / self.nearest),
            ground_inverse_depth.clamp(-1, 2) * _INVERSE_DEPTH_GAIN,
            focal.log(),
        ]
        rays = torch.cat(inputs, dim=1)
        return self.embed_ray(rays.contiguous(memory_format=torch.channels_last))


def _softplus(x: Tensor) -> Tensor:
    """In a form that does not overflow in ncnn."""
    return x.relu() + functional.softplus(-x.abs())
