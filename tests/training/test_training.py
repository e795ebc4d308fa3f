import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bev
from bev.io.model_files import find_weights
from bev.io.weights import read_weights
from bev.liftsplat.config import Config, load_config

QUICK = "model.pretrained=false train.steps=2 train.batch_size=1 data.val_split=none augment.drop_cameras=4".split()


@pytest.mark.parametrize(
    "options",
    [
        "fast model.pooling=cumsum",
        "fast train.precision=bfloat16 image.size=64,32",
        "fast grid.x=-5,30.5 grid.y=-9,9 model.bins=12 model.stride=16 image.size=192,64 model.backbone=resnet18",
        "accurate image.size=96,64 grid.x=-10,10 grid.y=-10,10 data.depth=depth train.device_batch=1",
        "fast data.cameras=CAM_FRONT,CAM_BACK augment.extrinsics=1 data.balance=1",
        "lss model.pooling=sparse grid.x=-9,15.5 grid.y=-9,9",
    ],
)
def test_each_preset_trains_and_its_weights_predict(simulated, sighting, cli, tmp_path, options):
    preset, *overrides = options.split()
    assert cli("train", preset, "--data", simulated, "--out", tmp_path, *QUICK, *overrides)[0] == 0
    model = bev.load(tmp_path / "model.safetensors")
    probabilities = model.predict_frame(sighting[0]).probs
    assert (
        probabilities.shape == (5, *load_config(preset, overrides).grid.shape)
        and np.isfinite(probabilities).all()
    )
    assert load_config(tmp_path / "config.yaml") == model.metadata.config
    assert "sim_train" in model.metadata.trained_on
    assert EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["images"] == ["sample"]


def test_a_seed_repeats_a_run_and_a_run_is_never_overwritten_unasked(simulated, cli, tmp_path):
    def weights(*options):
        assert (
            cli("train", "fast", "--data", simulated, "--out", tmp_path, *QUICK, *options)[0] == 0
        )
        return read_weights(tmp_path / "model.safetensors")[0]["decoder.head.weight"]

    first = weights("seed=1")
    assert "--overwrite" in cli("train", "fast", "--data", simulated, "--out", tmp_path, *QUICK)[1]
    assert torch.equal(first, weights("seed=1", "--overwrite")) and not torch.equal(
        first, weights("seed=2", "--overwrite")
    )


def test_real_keyframes_from_a_pretrained_backbone(shared, cli, tmp_path):
    options = "train.steps=60 train.batch_size=1 train.learning_rate=5e-3 data.depth=lidar".split()
    assert (
        cli("train", "fast", "--data", shared / "data/nuscenes", "--out", tmp_path, *options)[0]
        == 0
    )
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["split"], scores["frames"], list(scores["iou"])) == (
        "subset_val",
        52,
        ["exact", "lss", "visible"],
    )
    assert "lane" not in bev.load(tmp_path).classes and list(scores["by_condition"]) == [
        "day",
        "night",
        "rain",
    ]
    curve = [
        event.value
        for event in EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss/depth")
    ]
    assert curve[-1] < 0.9 * 0.3 * np.log(41)  # a tenth below that of an even guess


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.poolin=cumsum", "did you mean 'model.pooling'"),
        ("steps=3", "train.steps"),
        ("model.pooling=cumsun", "did you mean 'cumsum'"),
        ("train.steps=many", "not a number"),
        ("train.learning_rate=nan", "learning_rate"),
        ("image.size=100,100", "multiples of 32"),
        ("data.protocol=exakt", "did you mean 'exact'"),
        ("seed", "key=value"),
    ],
)
def test_bad_overrides(override, message):
    with pytest.raises(bev.InputError, match=message):
        load_config("fast", [override])


def test_the_fast_preset_is_the_defaults():
    assert load_config("fast") == Config()


def test_fine_tuning_to_other_classes_keeps_the_rest(simulated, cli, tmp_path):
    options = *QUICK, "train.steps=0", "classes=drivable,pedestrian", "--weights", "sim"
    assert cli("train", "fast", "--data", simulated, "--out", tmp_path, *options)[0] == 0
    ours, theirs = (
        read_weights(path)[0] for path in (tmp_path / "model.safetensors", find_weights("sim"))
    )
    assert bev.load(tmp_path).classes == ("drivable", "pedestrian")
    assert torch.equal(ours["lift.mix.0.weight"], theirs["encoder.mix.0.weight"].float())
    assert torch.equal(
        ours["decoder.head.bias"][:8], theirs["decoder.head.bias"].reshape(-1, 4)[[3, 2]].flatten()
    )


def test_two_processes_train_and_score_as_one_does(simulated, cli, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch += [f"--master-port={free.getsockname()[1]}", "-m", "bev"]
    recipe = [
        "train.steps=2",
        "train.validate_every=1",
        "train.device_batch=1",
        "train.learning_rate=1e-5",
    ]
    recipe += ["model.depth=4,58", "model.bins=55", "train.device=cpu", "--weights", "sim"]
    subprocess.run(
        [*launch, "train", "fast", "--data", simulated, "--out", tmp_path, *recipe],
        check=True,
        timeout=280,
    )
    shared, alone = (
        json.loads((tmp_path / "scores.json").read_text()),
        json.loads(cli("eval", tmp_path, "--data", simulated, "--json")[1]),
    )
    assert (
        shared["frames"] == 15 and shared["planning"]["frames"] == alone["planning"]["frames"] > 0
    )
    assert alone["iou"]["exact"]["vehicle"] > 0.1 and (tmp_path / "best.safetensors").exists()
    for protocol, scores in alone["iou"].items():
        assert shared["iou"][protocol] == pytest.approx(scores, abs=1e-3)
    assert shared["planning"]["scores"]["model"] == pytest.approx(
        alone["planning"]["scores"]["model"]
    )
