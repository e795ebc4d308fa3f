"""The depth network and the motion network of Gordon et al. (2019)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.flow.config import FlowNetConfig
from bev.flow.network import FlowNet
from bev.nn.backbones import TimmEncoder
from bev.nn.unet import UNet
from bev.ops.warp import rotation_of

TYPICAL_DEPTH = 10.0  # the networks work in a scale where the scene is about this far
_LOG_DEPTH_RANGE = (-4, 3.2)  # about the typical depth
# Gains on outputs that start at zero, which set how fast each is learned.
_HEAD_GAIN = 2
_ROW_GAIN = 20
_ROTATION_GAIN = 0.02
_TRANSLATION_GAIN = 0.3
_OPTICS_GAIN = 10
_CENTRE_GAIN = 0.3  # beside the focal length's; the centre moves in focal lengths
_RADIAL_GAIN = 0.3


class DepthNet(nn.Module):
    """A U-Net on a timm backbone, which predicts the logarithm of depth at half the size."""

    def __init__(self, backbone: str, pretrained: bool = False) -> None:
        super().__init__()
        encoder = TimmEncoder(backbone, 4, pretrained)
        encoder.freeze(4 if pretrained else 0)
        self.normalise = encoder.normalisation()
        self.unet = UNet(encoder, [32] + [64] * (len(encoder.channels) - 2))
        self.head = nn.Conv2d(32, 4, 3, padding=1)
        # A convolution cannot tell its row, which says most about the ground's depth.
        self.by_row = nn.Parameter(torch.zeros(1, 1, 12, 1))
        nn.init.zeros_(self.head.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """(n, height, width, 3) RGB uint8 -> (n, 1, height, width), along the optical axis."""
        features = self.unet(self.normalise(images))
        by_pixel = functional.pixel_shuffle(self.head(features).float(), 2)
        by_row = functional.interpolate(self.by_row, (by_pixel.shape[2], 1), mode="bilinear")
        log_depth = (_HEAD_GAIN * by_pixel + _ROW_GAIN * by_row).clamp(*_LOG_DEPTH_RANGE)
        log_depth = functional.interpolate(log_depth, images.shape[1:3], mode="bilinear")
        return TYPICAL_DEPTH * log_depth.exp()


class Motion(NamedTuple):
    """Moves points from the first camera's frame to the second's."""

    rotation: Tensor  # (n, 3, 3)
    translation: Tensor  # (n, 3, height, width): the camera's own, plus the residual
    residual: Tensor  # the same shape; 0 but where things may move


class MotionNet(nn.Module):
    """FlowNetS, which gives the translation field t(p) = t0 + mask(p) residual(p).

    Its bottleneck corrects a first guess of the camera's motion; its decoder gives the residual.
    """

    def __init__(self, learns_optics: bool = False) -> None:
        super().__init__()
        self.flownet = FlowNet(FlowNetConfig("S", width=0.125, unit=1.0), outputs=3)
        self.ego = nn.Linear(self.flownet.bottleneck_channels, 6, bias=False)
        # One video's, not each pair's.
        self.optics_change = nn.Parameter(torch.zeros(6)) if learns_optics else None
        for head in (self.ego, self.flownet.head):
            nn.init.zeros_(head.weight)

    def optics(self, guess: Tensor) -> Tensor:
        """(n, 6): fx, fy, cx, cy, k1, k2, with what was learned about them."""
        if self.optics_change is None:
            return guess
        focal, centre, radial = guess.split(2, dim=1)
        log_zoom, shift, bend = (_OPTICS_GAIN * self.optics_change).split(2)
        centre = centre + _CENTRE_GAIN * focal * shift
        return torch.cat([focal * log_zoom.exp(), centre, radial + _RADIAL_GAIN * bend], dim=1)

    def forward(
        self, first: Tensor, second: Tensor, guess: Tensor, mobile: Tensor | None, freedom: float
    ) -> Motion:
        """The motion between two images, given as FlowNet takes them.

        Args:
            guess: (n, 4, 4), the second camera from the first.
            mobile: (n, 1, height, width), 1 where things in the first image may move.
            freedom: Scales the correction of the guess.
        """
        maps = self.flownet.encode(first, second)
        change = freedom * self.ego(maps[-1].mean(dim=(2, 3))).float()  # (n, 6)
        residual = first.new_zeros(len(first), 3, *first.shape[2:])
        if mobile is not None:
            field = self.flownet.decode(maps)[0]
            residual = mobile * functional.interpolate(field, first.shape[2:], mode="bilinear")
        with torch.autocast(first.device.type, enabled=False):
            rotation = rotation_of(_ROTATION_GAIN * change[:, :3]) @ guess[:, :3, :3]
        translation = guess[:, :3, 3] + _TRANSLATION_GAIN * change[:, 3:]
        return Motion(rotation, translation[:, :, None, None] + residual, residual)
