import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

import bev
from bev.datasets.opening import open_dataset
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.stock_rigs import fisheye_rig, ring_rig
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import Views
from bev.liftsplat.splat import Table
from bev.liftsplat.virtual_cameras import virtual_cameras
from tests.networks import network_for


@pytest.fixture(scope="module")
def original(original_checkpoint):
    return bev.load(original_checkpoint)


def logit(probabilities):
    return np.log(probabilities / (1 - probabilities))


@pytest.mark.parametrize(("padding", "logits"), [(None, "logits_070"), ("same", "logits")])
def test_logits_match_the_original_codes(
    shared, original, original_checkpoint, tmp_path, padding, logits
):
    if padding:
        tensors = torch.load(original_checkpoint)
        torch.save(
            {"state_dict": tensors, "padding": padding},
            original_checkpoint := tmp_path / "padded.pt",
        )
        original = bev.load(original_checkpoint)
    reference, dataset = (
        np.load(shared / "reference/forward.npz"),
        open_dataset(shared / "data/nuscenes_fullres"),
    )
    frames = {frame.name: frame for frame in map(dataset.frame, range(len(dataset)))}
    unoptimised, _ = open_network(original_checkpoint)
    cameras = reference["camera"].tolist()
    for token, crops, expected in zip(
        reference["token"], reference["images"], reference[logits], strict=True
    ):
        frame = frames[token]
        frustums = original.place(bev.Rig({name: frame.rig[name] for name in cameras}), cameras)
        with torch.no_grad():
            plain = unoptimised(
                Views(
                    torch.from_numpy(crops),
                    torch.from_numpy(frustums.ray_features),
                    Table.of(frustums.table),
                )
            )["map"]
        assert np.abs(plain["logits"].numpy() - expected).mean() < 0.001
        assert (
            np.abs(logit(original.engine(crops, frustums, None)["probs"]) - expected).mean() < 0.001
        )
        assert np.abs(logit(original.predict_frame(frame)["vehicle"]) - expected).mean() < 0.01


def test_the_preset_pads_as_the_network_that_its_imagenet_tensors_come_from():
    theirs = timm.create_model("efficientnet_b0", bn_eps=1e-3)
    trunk = network_for(load_config("lss")).lift.trunk
    trunk.load_state_dict(dict(zip(trunk.state_dict(), theirs.state_dict().values(), strict=False)))
    images = torch.randn(2, 3, 64, 96)
    with torch.no_grad():
        ours = torch.nn.Sequential(trunk._conv_stem, trunk._bn0, trunk._swish, *trunk._blocks)(
            images
        )
        torch.testing.assert_close(
            ours, theirs.blocks(theirs.bn1(theirs.conv_stem(images))), atol=1e-2, rtol=0
        )


def test_files_from_before_the_padding_was_recorded_keep_theirs(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "model: {network: lss, backbone: efficientnet-b0, stride: 16}"
    )
    config = load_config(tmp_path / "config.yaml")
    metadata = ModelMetadata(config, ring_rig(), "").entries()
    document = json.loads(metadata["config"])
    del document["model"]["padding"]
    assert (
        ModelMetadata.from_entries(
            {**metadata, "format_version": "1", "config": json.dumps(document)}
        ).config
        == config
    )
    stem = network_for(config).lift.trunk._conv_stem
    assert (stem.padding, stem.static_padding.padding) == ((0, 0), (0, 1, 0, 1))


def test_every_real_camera_keeps_the_originals_crop(shared, original):
    for folder in ("nuscenes", "nuscenes_mini_tables"):
        dataset = open_dataset(shared / "data" / folder)
        rigs = {dataset.frame(index).rig for index in range(len(dataset))}
        assert all(
            virtual.view.assumed is not virtual.view.camera
            for rig in rigs
            for virtual in virtual_cameras(rig, original.metadata)
        )


def test_other_lenses_are_resampled_to_the_training_cameras(original):
    front = original.rig["CAM_FRONT"]
    others = {
        f"zoom {zoom}": replace(
            front, intrinsics=front.intrinsics @ intrinsic_matrix(zoom, zoom, 0, 0)
        )
        for zoom in (0.5, 0.8, 1.3)
    }
    for virtual in virtual_cameras(bev.Rig({**others, **fisheye_rig()}), original.metadata):
        assert round(virtual.view.camera.focal) in (178, 279)


def test_it_loads_wherever_weights_are_taken(shared, original_checkpoint, cli, tmp_path):
    data = shared / "data/nuscenes_fullres"
    assert list(
        json.loads(cli("eval", original_checkpoint, "--data", data, "--json")[1])["iou"]["lss"]
    ) == ["vehicle"]
    options = [
        "train.steps=1",
        "train.batch_size=1",
        "data.val_split=none",
        "train.learning_rate=1e-9",
    ]
    options += ["image.size=96,64", "grid.x=-8,8", "grid.y=-8,8"]
    assert (
        cli(
            "train",
            "lss",
            "--data",
            data,
            "--out",
            tmp_path,
            "--weights",
            original_checkpoint,
            *options,
        )[0]
        == 0
    )
    tuned, start = (
        open_network(path)[0].decoder.stem[0].weight
        for path in (tmp_path / "model.safetensors", original_checkpoint)
    )
    torch.testing.assert_close(tuned, start)


def test_lss_starts_from_imagenet_weights(shared):
    """With the real data, because it downloads them."""
    network = network_for(load_config("lss"), pretrained=True)
    assert (network.lift.trunk._bn0.running_var != 1).all()
