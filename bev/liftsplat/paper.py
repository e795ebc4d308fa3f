"""The two halves of the paper's network (Philion and Fidler, 2020)."""

from typing import Any

from efficientnet_pytorch import VALID_MODELS, EfficientNet
from torch import Tensor, nn

from bev.errors import unknown
from bev.liftsplat.config import ModelConfig, Padding
from bev.nn.backbones import create_backbone
from bev.nn.images import Normalise
from bev.nn.unet import conv_block
from bev.nn.upconv import UpConv

# At the package's 0.99, the batch norms' statistics lag a hundred steps behind, and a short run scores nothing.
_STATISTICS_DECAY = 0.9


class PaperLift(nn.Module):
    def __init__(self, config: ModelConfig, pretrained: bool) -> None:
        super().__init__()
        if config.backbone not in VALID_MODELS:
            raise unknown("model.backbone", config.backbone, VALID_MODELS)
        self.trunk = trunk = EfficientNet.from_name(
            config.backbone, batch_norm_momentum=_STATISTICS_DECAY
        )
        if pretrained:
            _load_imagenet(trunk, config.backbone)
        del trunk._conv_head, trunk._bn1, trunk._fc
        for block in (trunk, *trunk._blocks):
            block._swish = nn.SiLU(inplace=True)
        for convolution in (trunk._conv_stem, *(block._depthwise_conv for block in trunk._blocks)):
            _set_padding(convolution, config.padding)
        self.first_coarse = max(
            i for i, block in enumerate(trunk._blocks) if block._depthwise_conv.stride[0] == 2
        )
        fine, coarse = (
            trunk._blocks[i]._block_args.output_filters for i in (self.first_coarse - 1, -1)
        )
        self.join = UpConv(coarse, fine, 512)
        self.refine = conv_block(512, 512)
        self.head = nn.Conv2d(512, config.bins + config.channels, 1)
        self.bins = config.bins

    @property
    def backbone(self) -> nn.Module:
        return self.trunk

    def normalisation(self) -> Normalise:
        return Normalise()

    def forward(self, images: Tensor, ray_features: Tensor) -> tuple[Tensor, Tensor, None]:
        """-> depth logits and features, each (views, channels, rows, columns). This network ignores the rays."""
        trunk = self.trunk
        x = trunk._swish(trunk._bn0(trunk._conv_stem(images)))
        for index, block in enumerate(trunk._blocks):
            if index == self.first_coarse:
                skip = x
            x = block(x, trunk._global_params.drop_connect_rate * index / len(trunk._blocks))
        x = self.head(self.refine(self.join(x, skip.shape[2:], skip))).float()
        return x[:, : self.bins], x[:, self.bins :], None

    def point_weights(self, depth_logits: Tensor, axis: int) -> Tensor:
        return depth_logits.softmax(dim=axis)


class PaperDecoder(nn.Module):
    def __init__(self, config: ModelConfig, outputs: int) -> None:
        super().__init__()
        from torchvision.models import resnet18  # takes seconds, and only this network needs it

        resnet = resnet18(zero_init_residual=True)
        self.stem = conv_block(config.channels, 64, kernel=7, stride=2)
        self.layer1, self.layer2, self.layer3 = resnet.layer1, resnet.layer2, resnet.layer3
        self.join = UpConv(256, 64, 256)
        self.refine = conv_block(256, 256)
        self.enlarge = UpConv(256, 0, 128)
        self.head = nn.Conv2d(128, outputs, 1)

    def forward(self, pillars: Tensor) -> Tensor:
        skip = self.layer1(self.stem(pillars))
        x = self.refine(self.join(self.layer3(self.layer2(skip)), skip.shape[2:], skip))
        return self.head(self.enlarge(x, pillars.shape[2:]))


def _set_padding(convolution: Any, padding: Padding) -> None:
    """`symmetric` is half the kernel on every side. At stride 2, `same` may put a pixel less before than after."""
    is_even = len(set(getattr(convolution.static_padding, "padding", (0,)))) == 1
    if is_even or padding == "symmetric":  # the convolution can then pad by itself, without a copy
        convolution.padding = tuple(side // 2 for side in convolution.kernel_size)
        convolution.static_padding = nn.Identity()


def _load_imagenet(trunk: nn.Module, name: str) -> None:
    """timm's EfficientNets have the same tensors in the same order, and come from the hub that `fast` uses."""
    timm_name = (
        "efficientnet_b0.ra_in1k" if name == "efficientnet-b0" else f"tf_{name.replace('-', '_')}"
    )
    tensors = create_backbone(timm_name, pretrained=True).state_dict().values()
    trunk.load_state_dict(dict(zip(trunk.state_dict(), tensors, strict=True)))
