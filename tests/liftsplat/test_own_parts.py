"""A researcher's own lift, decoder, head and loss, through training, reopening and export."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import bev
from bev.io.weights import read_weights
from bev.liftsplat import Head
from bev.liftsplat.config import load_config

CODE = """
import numpy as np
from torch import nn
import bev
from bev.liftsplat import Head

class Decoder(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.mix = nn.Conv1d(inputs, outputs, 1)
    def forward(self, pillars):
        frames, channels, rows, columns = pillars.shape  # `view` needs contiguous input
        return self.mix(pillars.view(frames, channels, -1)).view(frames, -1, rows, columns)

class Count(Head):
    def forward(self, maps, ego):
        return {"count": maps.mean(dim=(1, 2, 3))}
    def targets(self, sample):
        return {"count": np.float32(len(sample.boxes) > 0) * 3}
    def losses(self, outputs, targets):
        return {"count": (outputs["count"] - targets["count"]).square().mean()}

def lift(model):
    return nn.Conv2d(3, model.bins + model.channels, model.stride, model.stride)

def loss(outputs, targets):
    return {"map": (outputs["map"]["logits"] - 2).square().mean()}

parts = bev.Parts(lift, Decoder, {"count": Count}, loss)
"""
SMALL = "image.size=64,32 grid.x=-12,12 grid.y=-12,12 model.depth=4,12 model.bins=5 loss.plan=0"
SMALL += " train.batch_size=1 model.pretrained=false"


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    path = tmp_path_factory.mktemp("research") / "my_parts.py"
    path.write_text(CODE)
    return f"{path}:parts"


@pytest.fixture(scope="module")
def trained(simulated, code, tmp_path_factory):
    overrides = [
        *SMALL.split(),
        "train.steps=60",
        "train.learning_rate=0.3",
        "train.clip=0",
        "train.workers=1",
    ]
    return bev.train("fast", simulated, tmp_path_factory.mktemp("run"), overrides, parts=code)


def test_the_users_head_and_loss_are_what_is_learned(trained, code, sighting):
    result = bev.load(trained.weights, parts=code).predict_frame(sighting[0])
    assert trained.scores["frames"] == 15
    assert np.median(result.probs) > 0.55  # our own loss would drive it toward 0
    assert 1 < result.outputs["count"] < 5  # from 0, toward its target of 3


def test_weights_name_no_code_and_ask_for_it(trained):
    assert "my_parts" not in json.dumps(read_weights(trained.weights)[1])
    assert "my_parts" not in trained.weights.with_name("config.yaml").read_text()
    with pytest.raises(bev.InputError, match=r"your own lift and decoder and head count.*--parts"):
        bev.load(trained.weights)


def test_the_commands_score_predict_and_export(trained, code, simulated, cli, tmp_path):
    options = trained.weights, "--parts", code
    scores = json.loads(cli("eval", *options, "--data", simulated, "--json")[1])
    assert scores["iou"] == trained.scores["iou"]
    assert cli("export", *options, "--out", tmp_path / "own.onnx")[0] == 0
    for name, model in {"torch": options, "onnx": [tmp_path / "own.onnx"]}.items():
        arguments = simulated, "--split", "sim_val", "--no-pictures", "--out", tmp_path / name
        assert cli("predict", *model, *arguments)[0] == 0
    ours, exported = (
        bev.Result.load(min(tmp_path.glob(f"{name}/*.npz"))) for name in ("torch", "onnx")
    )
    np.testing.assert_allclose(exported.probs, ours.probs, atol=1e-4)
    assert exported.outputs["count"] == pytest.approx(ours.outputs["count"], abs=1e-3)


def test_an_own_decoder_starts_from_our_lift_and_exports_to_ncnn(simulated, tmp_path):
    parts = bev.Parts(decoder=lambda inputs, outputs: nn.Conv2d(inputs, outputs, 1))
    overrides = [*SMALL.split(), "train.steps=0", "data.val_split=none"]
    run = bev.train("fast", simulated, tmp_path / "run", overrides, parts=parts, weights="sim")
    ours, theirs = (bev.load(each, parts=parts).engine.network for each in (run.weights, "sim"))
    assert torch.equal(ours.lift.features.weight, theirs.lift.features.weight)
    pytest.importorskip("ncnn")
    assert bev.export_model(run.weights, tmp_path / "own.ncnn", parts=parts).largest_error < 1e-3


def test_resuming_with_other_parts_is_refused(trained, code, simulated):
    parts = replace(bev.Parts.of(code), loss=None)
    with pytest.raises(bev.InputError, match=r"other parts.*loss.*--parts"):
        bev.train(
            "fast", simulated, trained.weights.parent, SMALL.split(), parts=parts, resume=True
        )


def test_heads_keep_their_terms_and_shared_modules_are_saved(simulated, tmp_path):
    class Constant(Head):
        def forward(self, maps, ego):
            return {}

        def losses(self, outputs, targets):
            return {"map": torch.tensor(100.0)}

    def decoder(inputs, outputs):
        shared = nn.Conv2d(inputs, inputs, 1)
        return nn.Sequential(shared, shared, nn.Conv2d(inputs, outputs, 1))

    parts = bev.Parts(decoder=decoder, heads={"a": Constant, "b": Constant})
    overrides = [*SMALL.split(), "train.steps=10", "data.val_split=none"]
    run = bev.train("fast", simulated, tmp_path, overrides, parts=parts)
    curves = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]
    assert {"loss/map", "loss/a/map", "loss/b/map"} <= set(curves)
    assert bev.load(run.weights, parts=parts).classes


def test_each_compared_run_has_its_own_parts(trained, code, simulated, cli):
    runs = "sim", trained.weights, "--data", simulated
    assert "once for each" in cli("eval", *runs, *["--parts", code] * 3)[1]
    Path(code).with_name("none.py").write_text("import bev\nparts = bev.Parts()")
    others = "--parts", code.replace("my_parts", "none"), "--parts", code
    assert len(json.loads(cli("eval", *runs, *others, "--json")[1])["runs"]) == 2


def test_a_wrong_shape_is_named(simulated, tmp_path):
    parts = bev.Parts(decoder=lambda inputs, outputs: nn.Conv2d(inputs, outputs, 3))
    with pytest.raises(bev.InputError, match=r"decoder must give.*48, 48\), and gave.*46, 46"):
        bev.train("fast", simulated, tmp_path, SMALL.split(), parts=parts)


def test_a_config_is_input_and_what_training_found_is_metadata(simulated, tmp_path):
    overrides = [*SMALL.split()[:-3], "model.pretrained=false", "train.steps=0"]
    overrides += ["classes=car,animal", "data.val_split=none"]
    metadata = bev.load(bev.train("fast", simulated, tmp_path, overrides).weights).metadata
    assert (
        metadata.config == load_config("fast", overrides) == load_config(tmp_path / "config.yaml")
    )
    assert metadata.classes == ("car",) and 0 < metadata.learned.templates < 15
    assert metadata.image.fov != metadata.config.image.fov
