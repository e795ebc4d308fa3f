import json
import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace

from bev import InputError
from bev.datasets.matched_sets import flow_set, stereo_set
from bev.evaluation.dense_scores import flow_scores
from bev.flow import FlowModel, refine
from bev.flow.config import FlowConfig, FlowNetConfig
from bev.flow.network import FlowNet
from bev.flow.refine import refine_flow
from bev.flow.task import end_point_loss
from bev.flow.train import train_flow
from bev.geometry.warping import warp_back
from bev.io.configs import load_recipe, override
from bev.io.documents import convert
from bev.io.fields import read_flow
from bev.io.metadata import stamp, unstamp
from bev.io.pictures import video_writer, write_picture
from bev.io.weights import save_weights
from bev.sim.cutouts import dead_leaves
from bev.stereo.config import StereoConfig
from bev.training.run import Run
from bev.twoview.config import PairAugment
from bev.twoview.examples import example_pair
from bev.twoview.generate import generate_pairs
from bev.twoview.samples import PairSamples

NO_COLOUR = {
    "noise": 0,
    "contrast": (0, 0),
    "colour": (1, 1),
    "gamma": (1, 1),
    "brightness": 0,
    "grey": 0,
}


@pytest.fixture(scope="module")
def model():
    return FlowModel.load()


@pytest.fixture(scope="module")
def shifted():
    """A picture, and the same 5 pixels to the right and 2 up."""
    picture = dead_leaves(np.random.default_rng(3))
    return picture[20:151, 20:223].copy(), picture[22:153, 15:218].copy()


@pytest.mark.parametrize("stereo", [False, True])
@pytest.mark.parametrize("towns", [False, True])
def test_generated_and_augmented_truth_warps_one_image_onto_the_other(tmp_path, stereo, towns):
    generate_pairs(tmp_path, stereo, 3, (320, 224), seed=5, towns=towns)
    augment = replace(StereoConfig().augment if stereo else PairAugment(), **NO_COLOUR)
    samples = PairSamples([(stereo_set if stereo else flow_set)(tmp_path)], augment, 96 * stereo)
    errors = np.zeros(3)
    for seed in range(12):
        first, second, flow = samples.draw(seed % 3, np.random.default_rng(seed))
        assert not stereo or np.nanmax(np.abs(flow[..., 1])) < 1.5
        for index, slip in enumerate(((0, 0), (1, 0), (0, -1))):
            moved, inside = warp_back(
                second.mean(axis=2, dtype=np.float32),
                np.nan_to_num(flow, nan=1e4) + np.float32(slip),
            )
            difference = moved - first.mean(axis=2, dtype=np.float32)
            errors[index] += (
                np.abs(difference - cv2.blur(difference, (7, 7)))[inside].clip(0, 4).sum()
            )
    assert errors[0] < 0.9 * errors[1:].min()


@pytest.mark.parametrize(("kind", "millions"), [("S", 38.7), ("C", 39.2)])
def test_the_papers_sizes(kind, millions):
    with torch.device("meta"):
        network = FlowNet(
            load_recipe(FlowConfig(), "paper", [f"model.network={kind}"], "flow-").model
        )
    assert sum(each.numel() for each in network.parameters()) / 1e6 == pytest.approx(
        millions, abs=0.05
    )


def test_the_loss_ignores_unknown_flow():
    truth = torch.full((1, 2, 64, 64), torch.nan)
    truth[..., ::5, ::3] = torch.tensor([3.0, 4.0])[:, None, None]
    zeros = [torch.zeros(1, 2, side, side) for side in (16, 8, 4, 2, 1)]
    assert end_point_loss(zeros, truth) == pytest.approx(5 * 1.75, rel=1e-3)
    assert end_point_loss([each + truth[..., :1, :1] for each in zeros], truth) < 0.02


def test_a_shift_is_found_at_any_size_and_refinement_sharpens_it(model, shifted):
    truth = np.full((*shifted[0].shape[:2], 2), (5, -2), np.float32)
    alone, refined, upscaled = (
        flow_scores(model.predict(*shifted, *options), truth)["epe"]
        for options in ((False,), (True,), (False, 1.25))
    )
    assert refined < 0.1 and refined < alone < 1.5 and upscaled < 1.5
    assert flow_scores(refine_flow(*shifted, truth + 0.8), truth)["epe"] < 0.1
    for size in ((1, 1), (3, 40), (17, 2)):
        flow = model.predict(*(image[: size[0], : size[1]] for image in shifted))
        assert flow.shape == (*size, 2) and np.isfinite(flow).all()


def test_real_pairs_beat_dis(shared, cli):
    refined, alone = (
        json.loads(cli("flow", "eval", shared / "data/flow", "--json", *more)[1])["mean"]
        for more in ([], ["--no-refine"])
    )
    assert refined["epe"] <= 0.61 and alone["epe"] <= alone["zero_flow_epe"] / 2


def test_the_commands_take_pairs_folders_and_videos(cli, tmp_path, shifted):
    frames = [*shifted, shifted[0]]
    with video_writer(tmp_path / "clip.mp4", 5) as append:
        for name, image in zip((1, 2, 10), frames, strict=True):
            write_picture(tmp_path / "my frames" / f"{name}.png", image)
            append(image)
    pair = tmp_path / "my frames/1.png", tmp_path / "my frames/2.png"
    assert cli("flow", "predict", *pair, "--out", tmp_path / "one.flo")[0] == 0
    assert (
        cli("flow", "predict", tmp_path / "my frames", "--out", tmp_path / "many", "--kitti")[0]
        == 0
    )
    assert np.median(read_flow(tmp_path / "many/2.png"), axis=(0, 1)) == pytest.approx(
        (-5, 2), abs=0.1
    )
    assert (
        json.loads(cli("flow", "eval", tmp_path / "one.flo", tmp_path / "many/1.png", "--json")[1])[
            "mean"
        ]["epe"]
        < 0.02
    )
    assert list(json.loads(cli("flow", "eval", tmp_path / "clip.mp4", "--json")[1])["pairs"]) == [
        "0",
        "1",
    ]
    assert (tmp_path / "one.preview.jpg").exists()
    assert "is an input" in cli("flow", "predict", *pair, "--out", pair[1])[1]
    write_picture(pair[1], shifted[1][:100])
    assert "2.png is 203 x 100" in cli("flow", "predict", *pair, "--out", tmp_path / "bad.flo")[1]


@pytest.mark.parametrize(
    "options", ["model.network=S model.width=0.06", "--config finetune --weights flow"]
)
def test_training_and_fine_tuning(cli, tmp_path, shifted, options):
    assert cli("flow", "generate", tmp_path / "pairs", "--pairs", 2, "--size", "96x64")[0] == 0
    quick = "train.steps=2 train.batch_size=2 augment.crop=96,64".split()
    assert (
        cli(
            "flow",
            "train",
            "--data",
            tmp_path / "pairs",
            "--out",
            tmp_path / "run",
            *quick,
            *options.split(),
        )[0]
        == 0
    )
    trained = FlowModel.load(tmp_path / "run")
    assert (
        trained.config.network == ("C" if "flow" in options else "S")
        and np.isfinite(trained.predict(*shifted)).all()
    )


def test_fine_tuning_keeps_the_config_as_given_and_resumes_old_runs(tmp_path):
    generate_pairs(tmp_path / "pairs", False, 1, (96, 64))
    architecture = FlowNetConfig("S", width=0.05, unit=7.0)
    version_1 = stamp("flow", "", config=FlowConfig(model=architecture)) | {"format_version": "1"}
    start = tmp_path / "start.safetensors"
    save_weights(start, FlowNet(architecture), version_1)
    given = override(FlowConfig(), ["train.steps=1", "train.batch_size=2", "augment.crop=96,64"])

    def train(name, config, weights):
        with closing(Run(tmp_path / name, resume=True)) as run:
            train_flow(config, [tmp_path / "pairs"], run, weights)
        model = FlowModel.load(tmp_path / name)
        assert model.config == architecture
        return convert(unstamp(model.engine.metadata, "flow", "config")[0], FlowConfig)

    generator = torch.get_rng_state()
    assert train("new", given, start) == given
    assert train("new", given, None) == given
    train("old", replace(given, model=architecture), start)  # as format version 1 stored its config
    train("old", given, start)
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_export_agrees_and_needs_no_torch(cli, tmp_path, model, shifted):
    images = [image[:128, :192] for image in shifted]
    assert cli("export", "flow", "--size", "192x128", "--out", tmp_path / "flow.onnx")[0] == 0
    np.save(tmp_path / "images.npy", images)
    program = (
        "import sys, numpy as np; from bev.flow import FlowModel\n"
        "np.save('flow.npy', FlowModel.load('flow.onnx').predict(*np.load('images.npy')))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert np.abs(np.load(tmp_path / "flow.npy") - model.predict(*images)).mean() < 1e-3
    with pytest.raises(InputError, match="--size 203x131"):
        FlowModel.load(tmp_path / "flow.onnx").predict(*shifted)


def test_refining_in_strips_leaves_no_seam(monkeypatch):
    first, second = example_pair((161, 203), stereo=False)
    whole = refine.refine_flow(first, second, np.zeros((1, 1, 2), np.float32))
    monkeypatch.setattr(refine, "_STRIP_PIXELS", 1000)
    assert (
        0
        < np.abs(refine.refine_flow(first, second, np.zeros((1, 1, 2), np.float32)) - whole).mean()
        < 0.01
    )
