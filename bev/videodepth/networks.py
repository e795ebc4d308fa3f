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


class DepthNet(nn.Module):
    def __init__(self, backbone: str, pretrained: bool = False) -> None:
        super().__init__()
        encoder = TimmEncoder(backbone, 4, pretrained)
        encoder.freeze(4 if pretrained else 0)
        self.normalise = encoder.normalisation()
        self.unet = UNet(encoder, [32] + [64] * (len(encoder.channels) - 2))
        self.head = nn.Conv2d(32, 4, 3, padding=1)
        # A convolution cannot tell how low in the picture it is, which says most about the ground's depth.
        self.by_row = nn.Parameter(torch.zeros(1, 1, 12, 1))
        nn.init.zeros_(self.head.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """(n, height, width, 3) RGB uint8 -> (n, 1, height, width), along the optical axis."""
        halved = functional.pixel_shuffle(self.head(self.unet(self.normalise(images))).float(), 2)
        logs = 2 * halved + 20 * functional.interpolate(
            self.by_row, (halved.shape[2], 1), mode="bilinear"
        )
        return (
            TYPICAL_DEPTH
            * functional.interpolate(logs.clamp(-4, 3.2), images.shape[1:3], mode="bilinear").exp()
        )


class Motion(NamedTuple):
    """Moves points from the first camera's frame to the second's."""

    rotation: Tensor  # (n, 3, 3)
    translation: (
        Tensor  # (n, 3, height, width): the camera's own, plus the residual where things may move
    )
    residual: Tensor


class MotionNet(nn.Module):
    """FlowNetS. Its bottleneck corrects a first guess of the camera's motion, and its decoder gives the residual."""

    def __init__(self, learns_optics: bool = False) -> None:
        super().__init__()
        self.flownet = FlowNet(FlowNetConfig("S", width=0.125, unit=1.0), outputs=3)
        self.ego = nn.Linear(self.flownet.bottleneck_channels, 6, bias=False)
        self.optics_change = (
            nn.Parameter(torch.zeros(6)) if learns_optics else None
        )  # one video's, not each pair's
        for head in (self.ego, self.flownet.head):
            nn.init.zeros_(head.weight)

    def optics(self, guess: Tensor) -> Tensor:
        """(n, 6), as in `bev.ops.warp`."""
        if self.optics_change is None:
            return guess
        focal, centre, radial = (10 * self.optics_change).split(2)
        return torch.cat(
            [
                guess[:, :2] * focal.exp(),
                guess[:, 2:4] + 0.3 * guess[:, :2] * centre,
                guess[:, 4:] + 0.3 * radial,
            ],
            1,
        )

    def forward(
        self, first: Tensor, second: Tensor, guess: Tensor, mobile: Tensor | None, freedom: float
    ) -> Motion:
        """Images as FlowNet takes them, `guess` (n, 4, 4), and the first's mask (n, 1, height, width)."""
        maps = self.flownet.encode(first, second)
        change = freedom * self.ego(maps[-1].mean(dim=(2, 3))).float()
        residual = first.new_zeros(len(first), 3, *first.shape[2:])
        if mobile is not None:
            residual = mobile * functional.interpolate(
                self.flownet.decode(maps)[0], first.shape[2:], mode="bilinear"
            )
        with torch.autocast(first.device.type, enabled=False):
            rotation = rotation_of(0.02 * change[:, :3]) @ guess[:, :3, :3]
        return Motion(
            rotation, (guess[:, :3, 3] + 0.3 * change[:, 3:])[:, :, None, None] + residual, residual
        )
