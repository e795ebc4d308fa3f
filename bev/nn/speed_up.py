"""Making a trained network faster without changing what it computes."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from bev.nn.upconv import CoarseUpConv, UpConv
from bev.nn.winograd import WinogradConv


def fold_batch_norms(network: nn.Module, *example: Any) -> None:
    """Merge, in place, each batch norm into the sibling convolution that feeds it. For inference only.

    The example input shows which that is: in some backbones, a norm is registered after a convolution
    but runs before it.
    """
    last_outputs: dict[nn.Module, Tensor] = {}
    pairs: list[tuple[nn.Module, str, str]] = []

    def note_output(layer: nn.Module, _: Any, output: Tensor) -> None:
        last_outputs.clear()
        last_outputs[layer] = output

    def note_pair(parent: nn.Module, name: str, norm_name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        if last_outputs.get(getattr(parent, name)) is inputs[0]:
            pairs.append((parent, name, norm_name))

    hooks = []
    for parent in network.modules():
        for (name, layer), (norm_name, norm) in pairwise(parent.named_children()):
            if isinstance(layer, (nn.Conv2d, nn.Conv3d)) and isinstance(norm, (nn.BatchNorm2d, nn.BatchNorm3d)):
                hooks.append(layer.register_forward_hook(note_output))
                hooks.append(norm.register_forward_pre_hook(partial(note_pair, parent, name, norm_name)))
    with torch.no_grad():
        network.eval()(*example)
    for hook in hooks:
        hook.remove()
    for parent, name, norm_name in dict.fromkeys(pairs):  # a layer may have run twice
        norm = getattr(parent, norm_name)
        setattr(parent, name, fuse_conv_bn_eval(getattr(parent, name), norm))
        setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms hold the activation


def rewrite_wide_layers(network: nn.Module, winograd: bool = True) -> None:
    """Swap, in place, folded layers for forms that do less arithmetic on a CPU."""
    for name, child in list(network.named_children()):
        if isinstance(child, UpConv):
            child = CoarseUpConv(child)
        elif winograd and isinstance(child, nn.Conv2d) and _suits_winograd(child):
            child = WinogradConv(child)
        setattr(network, name, child)
        rewrite_wide_layers(child, winograd)


def _suits_winograd(layer: nn.Conv2d) -> bool:
    is_plain = (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
    return (
        is_plain and layer.groups == 1 and layer.bias is not None and layer.in_channels * layer.out_channels >= 128**2
    )
