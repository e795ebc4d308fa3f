"""timm's image backbones as encoders of the U-Net."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from bev.arrays import Size
from bev.errors import InputError
from bev.nn.images import Normalise
from bev.nn.unet import Encoder
from bev.quiet import quiet

_TRIAL_SIZE = (96, 64)  # for a backbone that must take images of any size
_GIST_LENGTH = 120  # characters of another library's message
_ALTERNATIVES = "choose another, such as resnet18, convnext_tiny or mobilenetv4_conv_small"


class TimmEncoder(Encoder):
    """A timm backbone's feature maps from `stride` on, each (n, channels, rows, columns).

    `size` is the width and height of every image to come, if that is known; Swin and its like are
    built for one size. A backbone that cannot give such maps is refused here, not in the first
    step.
    """

    def __init__(self, name: str, stride: int, pretrained: bool, size: Size | None = None) -> None:
        super().__init__()
        options: dict[str, Any] = {"features_only": True}
        if size and _has_fixed_size(name):
            options["img_size"] = size[::-1]
        self.backbone = create_backbone(name, pretrained, **options)
        strides = self.backbone.feature_info.reduction()
        self.first = strides.index(stride) if stride in strides else len(strides)
        steps = {coarse / fine for fine, coarse in pairwise(strides[self.first :])}
        if steps != {2}:
            raise InputError(
                f"backbone {name} has feature maps at strides {strides}, but the U-Net needs two "
                f"or more that start at {stride} and double; {_ALTERNATIVES}"
            )
        self.channels = self.backbone.feature_info.channels()[self.first :]
        self._is_channels_last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
        self._frozen: list[nn.Module] = []
        self._require_fitting_maps(name, stride, size or _TRIAL_SIZE)

    def normalisation(self) -> Normalise:
        """What makes this backbone's input of pixels: its own mean and deviation."""
        settings = self.backbone.pretrained_cfg
        return Normalise(settings["mean"], settings["std"])

    def freeze(self, stride: int) -> None:
        """Stop training the layers down to `stride`: they are few weights, and much of a step."""
        info = self.backbone.feature_info
        modules = dict(self.backbone.named_modules())
        order = list(modules.values())
        for name, reduction in zip(info.module_name(), info.reduction(), strict=True):
            # timm's feature wrappers keep a stage's name, flatten it, or hold the whole model.
            spellings = (name, name.replace(".", "_"), f"model.{name}", f"body.{name}")
            stage = next((modules[each] for each in spellings if each in modules), None)
            if name and stage is not None and reduction <= stride:
                *_, last = stage.modules()
                self._frozen = order[: order.index(last) + 1]
        for module in self._frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> "TimmEncoder":
        super().train(mode)
        for module in self._frozen:
            module.training = False
        return self

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.backbone(x)[self.first :]
        return [each.permute(0, 3, 1, 2) for each in maps] if self._is_channels_last else maps

    @torch.no_grad()
    def _require_fitting_maps(self, name: str, stride: int, size: Size) -> None:
        width, height = size
        try:
            maps = self.eval()(torch.zeros(1, height, width, 3).permute(0, 3, 1, 2))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"backbone {name} cannot take images of {width} x {height} ({_gist(error)}); "
                f"{_ALTERNATIVES}"
            ) from None
        self.train()
        for level, (features, channels) in enumerate(zip(maps, self.channels, strict=True)):
            cell = stride * 2**level
            expected = (channels, math.ceil(height / cell), math.ceil(width / cell))
            if features.shape[1:] != expected:
                raise InputError(
                    f"backbone {name} gives a map of {tuple(features.shape[1:])} at stride {cell}, "
                    f"where images of {width} x {height} need {expected}; {_ALTERNATIVES}"
                )


def create_backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """`timm.create_model`, whose refusals become input errors."""
    import timm  # takes seconds, and only some networks need it

    _published_settings(name)
    try:
        with quiet("timm"):  # it warns that the classifier goes unused
            return timm.create_model(name, pretrained=pretrained, **options)
    except (AssertionError, AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
        download = "check the connection, set pretrained to false, or " if pretrained else ""
        raise InputError(
            f"backbone {name} cannot be loaded ({_gist(error)}); {download}{_ALTERNATIVES}"
        ) from None


def full_name(name: str) -> str:
    """With the tag of the weights that timm takes by default: `resnet18` is `resnet18.a1_in1k`."""
    tag = getattr(_published_settings(name), "tag", None)
    return f"{name.partition('.')[0]}.{tag}" if tag else name


def _has_fixed_size(name: str) -> bool:
    return getattr(_published_settings(name), "fixed_input_size", False)


def _published_settings(name: str) -> Any:
    """timm's record of the model's pretrained weights, or None if it has none."""
    import timm

    if not timm.is_model(name):
        raise InputError(
            f"backbone: timm has no model '{name}'; `timm.list_models()` gives the names"
        )
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(
            f"backbone {name}: {_gist(error)} Leave out the part from the dot on"
        ) from None


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:_GIST_LENGTH] or type(error).__name__
