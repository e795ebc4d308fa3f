from copy import deepcopy

import pytest
import torch

from bev import InputError
from bev.geometry.stock_rigs import ring_rig
from bev.io.weights import read_weights, save_weights
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.nn.backbones import TimmEncoder
from bev.nn.speed_up import fold_batch_norms, rewrite_wide_layers
from bev.nn.weights import restore
from bev.videodepth.networks import DepthNet
from tests.networks import network_for


# Flattened stage names; standardised kernels; padding by the input's size; channels last and one fixed size.
@pytest.mark.parametrize(
    "name",
    ["test_convnext", "test_nfnet", "tf_mobilenetv3_small_075", "swin_tiny_patch4_window7_224"],
)
def test_a_backbone_trains_past_its_stem_and_survives_the_rewrites(name):
    encoder = TimmEncoder(name, 8, False, (96, 64))
    encoder.freeze(4)
    images = torch.randn(1, 3, 64, 96)
    maps = encoder.eval()(images)
    assert [each.shape[1:] for each in maps] == [
        (channels, 64 // stride, 96 // stride)
        for channels, stride in zip(encoder.channels, (8, 16, 32), strict=True)
    ]
    assert maps[0].requires_grad
    assert not encoder.backbone(images)[encoder.first - 1].requires_grad
    rewritten = deepcopy(encoder)
    fold_batch_norms(rewritten, images)
    rewrite_wide_layers(rewritten)
    torch.testing.assert_close(rewritten(images), maps, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("test_vit", r"strides \[16, 16, 16\]"),
        ("resnet18.no_such_tag", "Leave out the part from the dot"),
        ("resnet81", "no model 'resnet81'"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        TimmEncoder(name, 16, False, (96, 64))


def test_video_depth_refuses_a_backbone_of_one_size():
    with pytest.raises(InputError, match="cannot take images"):
        DepthNet("maxvit_pico_rw_256")


def test_weights_keep_their_backbones_colours_and_older_ones_keep_imagenets(tmp_path):
    config = load_config("fast", ["model.backbone=test_resnet"])  # trained on -1 to 1
    white = torch.full((1, 1, 1, 3), 255, dtype=torch.uint8)
    save_weights(
        path := tmp_path / "new.safetensors",
        network_for(config),
        ModelMetadata(config, ring_rig(), "").entries(),
    )
    network = open_network(path)[0]
    assert network.normalise(white).flatten().tolist() == pytest.approx([1, 1, 1])
    restore(
        network,
        {name: each for name, each in read_weights(path)[0].items() if "normalise" not in name},
    )
    assert network.normalise(white).flatten().tolist() == pytest.approx(
        [2.2489, 2.4286, 2.64], abs=1e-4
    )
