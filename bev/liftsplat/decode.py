"""Decode (section 4.1): from (frames, inputs, rows, columns) pillars to maps of the same size."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from bev.nn.unet import PlainEncoder, UNet, conv_block
from bev.nn.upconv import UpConv

CELLS_A_PIXEL = 4  # of `FastDecoder`'s last layer
_STARTING_LOGIT = -3.0  # most cells hold nothing


class FastDecoder(nn.Module):
    """A U-Net that does no work at the grid's full size: each output pixel holds 2 x 2 cells."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(PlainEncoder(inputs, widths), widths[:-1])
        self.head = nn.Conv2d(widths[0], CELLS_A_PIXEL * outputs, 3, padding=1)
        nn.init.constant_(self.head.bias, _STARTING_LOGIT)  # type: ignore[arg-type]

    def forward(self, pillars: Tensor) -> Tensor:
        rows, columns = pillars.shape[2:]
        maps = functional.pixel_shuffle(self.head(self.unet(pillars)), 2)
        return maps[:, :, :rows, :columns]


class PaperDecoder(nn.Module):
    """Three stages of ResNet-18. The third is enlarged and joined to the first."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        from torchvision.models import resnet18  # takes seconds, and only this network needs it

        resnet = resnet18(zero_init_residual=True)
        self.stem = conv_block(inputs, 64, kernel=7, stride=2)
        self.layer1 = resnet.layer1
        self.layer2 = resnet.layer2
        self.layer3 = resnet.layer3
        self.join = UpConv(256, 64, 256)
        self.refine = conv_block(256, 256)
        self.enlarge = UpConv(256, 0, 128)
        self.head = nn.Conv2d(128, outputs, 1)

    def forward(self, pillars: Tensor) -> Tensor:
        half = self.layer1(self.stem(pillars))
        eighth = self.layer3(self.layer2(half))
        half = self.refine(self.join(eighth, half.shape[2:], half))
        return self.head(self.enlarge(half, pillars.shape[2:]))
