import pytest
import timm
import torch

from bev import InputError
from bev.geometry.stock_rigs import ring_rig
from bev.io.model_files import find_weights
from bev.io.weights import save_weights
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.task import LiftSplatTask
from bev.liftsplat.warm_start import starting_network, with_padding_of
from bev.training.config import TrainConfig
from bev.training.optimiser import Optimiser
from tests.networks import described, network_for

PRETRAINED = 0.0123


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """Every pretrained parameter is PRETRAINED. Lists the backbones that were asked for."""
    create_model = timm.create_model
    names = []

    def create(name, pretrained, **options):
        model = create_model(name, **options)
        if pretrained:
            names.append(name)
            for parameter in model.parameters():
                parameter.data.fill_(PRETRAINED)
        return model

    monkeypatch.setattr(timm, "create_model", create)
    return names


@pytest.mark.parametrize(
    "change",
    [
        "model.backbone=test_resnet",
        "model.backbone=mobilenetv4_conv_small.e1200_r224_in1k",
        "model.start_backbone=false",
    ],
)
def test_another_backbone_starts_from_its_own_pretrained_weights(change):
    config = load_config("fast", [change])
    network = starting_network(described(config), "sim", resumes=False)
    earlier = open_network(find_weights("sim"))[0]
    assert all((parameter == PRETRAINED).all() for parameter in network.lift.backbone.parameters())
    assert torch.equal(network.normalise.gain, network_for(config).normalise.gain)
    assert torch.equal(network.decoder.head.weight, earlier.decoder.head.weight)


def test_the_same_backbone_comes_from_the_weights_and_nothing_is_downloaded(downloads):
    network = starting_network(
        described(load_config("fast", ["model.backbone=mobilenetv4_conv_small"])),
        "sim",
        resumes=False,
    )
    earlier = open_network(find_weights("sim"))[0]
    torch.testing.assert_close(
        network.lift.backbone.state_dict(), earlier.lift.backbone.state_dict()
    )
    assert downloads == []


def test_another_network_is_refused():
    with pytest.raises(InputError, match="`fast` network does not fit"):
        starting_network(described(load_config("lss")), "sim", resumes=False)


def test_lss_weights_keep_their_padding(tmp_path):
    earlier = load_config("lss", ["model.padding=same", "image.interpolation=linear"])
    save_weights(
        tmp_path / "model.safetensors",
        torch.nn.Linear(1, 1),
        ModelMetadata(earlier, ring_rig(), "").entries(),
    )
    assert with_padding_of(tmp_path, load_config("lss")) == earlier
    assert with_padding_of("", load_config("lss")).model.padding == "symmetric"


@pytest.mark.parametrize(
    ("preset", "prefix"), [("fast", "lift.unet.encoder."), ("lss", "lift.trunk.")]
)
def test_the_pace_applies_to_the_backbone_alone(preset, prefix):
    config = load_config(preset)
    optimiser = Optimiser(
        LiftSplatTask(network_for(config), described(config)), TrainConfig(backbone_pace=0.1)
    )
    paces = {
        name: group["lr_multiplier"]
        for group in optimiser.param_groups
        for name in group["param_names"]
    }
    assert set(paces.values()) == {0.1, 1.0}
    assert all(
        (pace == 0.1) == name.startswith(f"network.{prefix}") for name, pace in paces.items()
    )
