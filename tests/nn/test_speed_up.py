import copy
from functools import partial

import pytest
import timm
import torch
from timm.layers import StdConv2d
from torch import nn

from bev.nn.speed_up import fold_batch_norms, rewrite_wide_layers
from bev.nn.upconv import CoarseUpConv, UpConv
from bev.nn.winograd import WinogradConv


def with_statistics(network):
    torch.manual_seed(0)
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            (
                norm.running_mean.normal_(0, 0.1),
                norm.running_var.uniform_(0.5, 2),
                norm.weight.data.uniform_(0.5, 1.5),
            )
    return network.eval()


@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenetv4_conv_small", "efficientnet_b0", "resnetv2_18", "densenet121"]
)
@torch.no_grad()
def test_folding_changes_no_backbones_output(name):
    plain, x = (
        with_statistics(timm.create_model(name, features_only=True)),
        torch.randn(1, 3, 64, 64),
    )
    fold_batch_norms(folded := copy.deepcopy(plain), x)
    for ours, theirs in zip(folded(x), plain(x), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4 * float(theirs.abs().max()), rtol=0)
    assert len(folded.state_dict()) < len(plain.state_dict())


@pytest.mark.parametrize(
    ("coarse", "fine", "skip"),
    [((25, 25), (100, 100), 3), ((4, 11), (8, 22), 2), ((1, 15), (2, 29), 0)],
)
@torch.no_grad()
def test_convolving_before_enlarging(coarse, fine, skip):
    layers = nn.ModuleList([with_statistics(UpConv(5, skip, 4))])
    inputs = torch.randn(2, 5, *coarse), fine, torch.randn(2, skip, *fine) if skip else None
    expected = layers[0](*inputs)
    fold_batch_norms(layers[0], *inputs)
    rewrite_wide_layers(layers)
    assert isinstance(layers[0], CoarseUpConv)
    torch.testing.assert_close(layers[0](*inputs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [partial(StdConv2d, bias=True), partial(nn.Conv2d, padding_mode="reflect")],
    ids=["standardised", "reflect"],
)
@torch.no_grad()
def test_rewrites_leave_other_convolutions_as_they_are(make):
    layers = with_statistics(nn.Sequential(make(128, 128, 3, padding=1), nn.BatchNorm2d(128)))
    x = torch.randn(1, 128, 4, 4)
    expected = layers(x)
    fold_batch_norms(layers, x)
    rewrite_wide_layers(layers)
    torch.testing.assert_close(layers(x), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [(8, 12), (7, 1), (25, 22)])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_winograd(size, mode):
    torch.manual_seed(0)
    plain, x = nn.Conv2d(6, 5, 3, padding=1), torch.randn(2, 6, *size)
    with mode():
        torch.testing.assert_close(WinogradConv(plain)(x), plain(x), atol=1e-4, rtol=1e-4)
