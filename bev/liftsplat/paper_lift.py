"""The paper's own lift (section 4.1): EfficientNet, and one layer for depths and features."""

from typing import Any

from efficientnet_pytorch import VALID_MODELS, EfficientNet
from torch import Tensor, nn

from bev.errors import unknown
from bev.liftsplat.config import ModelConfig, Padding
from bev.liftsplat.lift import Lift
from bev.nn.backbones import create_backbone
from bev.nn.unet import conv_block
from bev.nn.upconv import UpConv

_WIDTH = 512
# At the package's 0.99, the batch norms' statistics lag a hundred steps behind the weights,
# and a short run scores nothing.
_STATISTICS_DECAY = 0.9


class PaperLift(Lift):
    """The map at stride 32 is doubled and joined to that at stride 16. The rays play no part."""

    uses_rays = False
    learns_from_boxes = False
    float_layers = ("head", "trunk")

    def __init__(self, config: ModelConfig, pretrained: bool) -> None:
        super().__init__()
        self.trunk = _efficientnet(config.backbone, config.padding, pretrained)
        blocks = self.trunk._blocks
        halving = [i for i, block in enumerate(blocks) if block._depthwise_conv.stride[0] == 2]
        self.first_coarse = halving[-1]  # the first block at stride 32
        fine_channels = blocks[self.first_coarse - 1]._block_args.output_filters
        coarse_channels = blocks[-1]._block_args.output_filters
        self.join = UpConv(coarse_channels, fine_channels, _WIDTH)
        self.refine = conv_block(_WIDTH, _WIDTH)
        self.head = nn.Conv2d(_WIDTH, config.bins + config.channels, 1)
        self.bins = config.bins

    @property
    def backbone(self) -> nn.Module:
        return self.trunk

    def forward(self, images: Tensor, ray_features: Tensor | None) -> dict[str, Tensor]:
        trunk = self.trunk
        last_drop_rate = trunk._global_params.drop_connect_rate
        x = trunk._swish(trunk._bn0(trunk._conv_stem(images)))
        for index, block in enumerate(trunk._blocks):
            if index == self.first_coarse:
                fine = x
            x = block(x, last_drop_rate * index / len(trunk._blocks))
        x = self.refine(self.join(x, fine.shape[2:], fine))
        x = self.head(x).float()
        return {"depth_logits": x[:, : self.bins], "features": x[:, self.bins :]}


def _efficientnet(name: str, padding: Padding, pretrained: bool) -> Any:
    """Without its classifier."""
    if name not in VALID_MODELS:
        raise unknown("model.backbone", name, VALID_MODELS)
    trunk = EfficientNet.from_name(name, batch_norm_momentum=_STATISTICS_DECAY)
    if pretrained:
        _load_imagenet(trunk, name)
    del trunk._conv_head, trunk._bn1, trunk._fc
    trunk._swish = nn.SiLU(inplace=True)
    _set_padding(trunk._conv_stem, padding)
    for block in trunk._blocks:
        block._swish = nn.SiLU(inplace=True)
        _set_padding(block._depthwise_conv, padding)
    return trunk


def _set_padding(convolution: Any, padding: Padding) -> None:
    """`symmetric` is half the kernel on every side. At stride 2, `same` may put less before."""
    is_even = len(set(getattr(convolution.static_padding, "padding", (0,)))) == 1
    if is_even or padding == "symmetric":  # the convolution can then pad by itself, without a copy
        convolution.padding = tuple(side // 2 for side in convolution.kernel_size)
        convolution.static_padding = nn.Identity()


def _load_imagenet(trunk: nn.Module, name: str) -> None:
    """timm's EfficientNets have the same tensors in the same order, on the hub that `fast` uses."""
    is_b0 = name == "efficientnet-b0"
    timm_name = "efficientnet_b0.ra_in1k" if is_b0 else f"tf_{name.replace('-', '_')}"
    tensors = create_backbone(timm_name, pretrained=True).state_dict().values()
    trunk.load_state_dict(dict(zip(trunk.state_dict(), tensors, strict=True)))
