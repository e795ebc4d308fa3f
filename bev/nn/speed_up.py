"""Making a trained network faster without changing what it computes."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from bev.nn.upconv import CoarseUpConv, UpConv
from bev.nn.winograd import WinogradConv

_LEAST_WINOGRAD_CHANNELS = 128  # the geometric mean of those in and out

# Exact classes, by name so that timm need not be imported. Those listed only pad, or pick a faster
# routine. Any other subclass may compute anything: NFNet's convolutions standardise their kernels.
_PLAIN_CONVOLUTIONS = {
    "torch.nn.modules.conv.Conv2d",
    "torch.nn.modules.conv.Conv3d",
    "timm.layers.conv2d_same.Conv2dSame",
    "efficientnet_pytorch.utils.Conv2dStaticSamePadding",
    "bev.stereo.network._Conv3d",
}
_PLAIN_NORMS = {
    "torch.nn.modules.batchnorm.BatchNorm2d",
    "torch.nn.modules.batchnorm.BatchNorm3d",
    "timm.layers.norm_act.BatchNormAct2d",
}


def fold_batch_norms(network: nn.Module, *example: Any) -> None:
    """Merge, in place, each batch norm into the convolution that feeds it. For inference only.

    The example input, on any device, shows which that is: in some backbones, a norm is registered
    after a convolution but runs before it.
    """
    for parent, name, norm_name in _foldable_pairs(network, example):
        norm = getattr(parent, norm_name)
        activation = getattr(norm, "act", nn.Identity())  # timm's norms hold one
        setattr(parent, name, fuse_conv_bn_eval(getattr(parent, name), norm))
        setattr(parent, norm_name, activation)


def _foldable_pairs(
    network: nn.Module, example: tuple[Any, ...]
) -> list[tuple[nn.Module, str, str]]:
    """Each parent, with the names of its convolution and of the norm that takes its output."""
    last_outputs: dict[nn.Module, Tensor] = {}
    pairs: list[tuple[nn.Module, str, str]] = []

    def note_output(layer: nn.Module, _: Any, output: Tensor) -> None:
        last_outputs.clear()
        last_outputs[layer] = output

    def note_pair(
        parent: nn.Module, name: str, norm_name: str, _: nn.Module, inputs: tuple[Tensor]
    ) -> None:
        if last_outputs.get(getattr(parent, name)) is inputs[0]:
            pairs.append((parent, name, norm_name))

    hooks = []
    for parent in network.modules():
        for (name, layer), (norm_name, norm) in pairwise(parent.named_children()):
            if _class_name(layer) in _PLAIN_CONVOLUTIONS and _class_name(norm) in _PLAIN_NORMS:
                note_input = partial(note_pair, parent, name, norm_name)
                hooks.append(layer.register_forward_hook(note_output))
                hooks.append(norm.register_forward_pre_hook(note_input))
    device = next(network.parameters()).device
    arguments = [each.to(device) if isinstance(each, Tensor) else each for each in example]
    with torch.no_grad():
        network.eval()(*arguments)
    for hook in hooks:
        hook.remove()
    return list(dict.fromkeys(pairs))  # a layer may have run twice


def _class_name(layer: nn.Module) -> str:
    return f"{type(layer).__module__}.{type(layer).__name__}"


def rewrite_wide_layers(network: nn.Module, winograd: bool = True) -> None:
    """Swap, in place, folded layers for forms that do less arithmetic on a CPU."""
    for name, child in list(network.named_children()):
        if isinstance(child, UpConv):
            child = CoarseUpConv(child)
        elif winograd and type(child) is nn.Conv2d and _suits_winograd(child):
            child = WinogradConv(child)
        setattr(network, name, child)
        rewrite_wide_layers(child, winograd)


def _suits_winograd(layer: nn.Conv2d) -> bool:
    is_dense_3x3 = layer.kernel_size == (3, 3) and layer.dilation == (1, 1) and layer.groups == 1
    keeps_size = layer.stride == (1, 1) and layer.padding == (1, 1)
    is_wide = layer.in_channels * layer.out_channels >= _LEAST_WINOGRAD_CHANNELS**2
    is_plain = layer.padding_mode == "zeros" and layer.bias is not None
    return is_dense_3x3 and keeps_size and is_wide and is_plain
