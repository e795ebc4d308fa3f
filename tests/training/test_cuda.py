"""Every trainer and engine on CUDA: a real GPU where there is one, and otherwise the fake one."""

import signal
from contextlib import nullcontext
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch

import bev
from bev.datasets.opening import open_dataset
from bev.datasets.simulate import Simulation, simulate
from bev.flow import FlowModel
from bev.flow.config import FlowConfig
from bev.flow.train import train_flow
from bev.geometry.camera import intrinsic_matrix
from bev.io.configs import override
from bev.liftsplat.config import load_config
from bev.liftsplat.train import train
from bev.nn.devices import pick_device
from bev.stereo import StereoModel
from bev.stereo.config import StereoConfig
from bev.stereo.train import train_stereo
from bev.training.budget import Budget
from bev.training.loop import fit
from bev.training.run import Run
from bev.training.task import Task
from bev.twoview.examples import example_pair
from bev.twoview.generate import generate_pairs
from bev.videodepth.config import video_config
from bev.videodepth.model import DepthMetadata, DepthModel
from bev.videodepth.samples import FramePairs, PosedImage
from bev.videodepth.task import VideoTask
from tests.training.fake_cuda import fake_cuda

TWO_STEPS = "train.steps=2 train.batch_size=1 train.validate_every=1 train.workers=0 train.device=cuda".split()
SMALL_MAP = (
    "model.pretrained=false image.size=96,64 grid.x=-8,8 grid.y=-8,8 data.cameras=CAM_FRONT".split()
)

pytestmark = pytest.mark.filterwarnings("ignore:.pin_memory. argument")


@pytest.fixture
def cuda():
    with nullcontext() if torch.cuda.is_available() else fake_cuda():
        yield


@pytest.fixture
def train_with_a_break(cuda, monkeypatch, tmp_path):
    """Runs `trainer(run)` for a step, presses Ctrl-C, and resumes for a second step. Returns the run's folder."""
    count_step = Budget.count_step
    devices = []

    def count_and_interrupt(budget):
        count_step(budget)
        if budget.step == 1:
            signal.raise_signal(signal.SIGINT)

    def noted_losses(task, batch):
        devices.append(next(task.parameters()).device.type)
        return task.losses(batch)

    def run_twice(trainer):
        monkeypatch.setattr(Budget, "count_step", count_and_interrupt)
        monkeypatch.setattr(Task, "forward", noted_losses)
        with pytest.raises(KeyboardInterrupt):
            trainer(Run(tmp_path / "run"))
        trainer(Run(tmp_path / "run", resume=True))
        assert devices == ["cuda", "cuda"]
        state = torch.load(tmp_path / "run/resume.pt", map_location="cpu")
        assert max(float(moments["step"]) for moments in state["optimiser"]["state"].values()) == 2
        return tmp_path / "run"

    return run_twice


@pytest.fixture(scope="module")
def two_frames(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "two frames"
    simulate(root, Simulation(scenes=2, frames=1, seed=5))
    return root


def assert_alike(on_gpu, on_cpu):
    """Loosely, as a GPU convolves with 10 bits of mantissa."""
    assert np.abs(on_gpu - on_cpu).mean() <= 0.02 * np.abs(on_cpu).mean()


def test_the_device_refuses_what_cuda_refuses(cuda):
    weight = torch.nn.Parameter(torch.ones(2, device="cuda"))
    with pytest.raises(RuntimeError, match="same device"):
        weight + torch.ones(2)
    with pytest.raises((RuntimeError, TypeError)):
        weight.detach().numpy()
    (weight * weight + weight.sum()).sum().backward()
    assert weight.grad.tolist() == [4, 4]
    optimiser = torch.optim.AdamW([weight], fused=True)
    optimiser.step()
    optimiser.state[weight]["step"] = optimiser.state[weight]["step"].cpu()
    with pytest.raises(RuntimeError, match="device"):
        optimiser.step()


@pytest.mark.parametrize("preset", ["fast", "lss"])
def test_lift_splat(train_with_a_break, two_frames, preset):
    config = load_config(preset, [*TWO_STEPS, *SMALL_MAP])
    run = train_with_a_break(partial(train, config, open_dataset(two_frames)))
    assert (run / "best.safetensors").exists()
    frame = open_dataset(two_frames).frame(0).seen_by(["CAM_FRONT"])
    assert_alike(*(bev.load(run, device).predict_frame(frame).probs for device in ("cuda", "cpu")))


def test_lift_splat_that_plans(train_with_a_break, simulated, sighting):
    options = "model.start=sim data.val_split=none data.depth=depth train.precision=float32 train.optimiser=adamw"
    config = load_config("fast", [*TWO_STEPS, *SMALL_MAP, *options.split()])
    run = train_with_a_break(partial(train, config, open_dataset(simulated)))
    frame = sighting[0].seen_by(["CAM_FRONT"])
    on_gpu, on_cpu = (
        bev.load(run, device).predict_frame(frame, (5, 0, 0)) for device in ("cuda", "cpu")
    )
    assert_alike(on_gpu.template_scores, on_cpu.template_scores)


def test_stereo(train_with_a_break, tmp_path):
    generate_pairs(tmp_path / "pairs", True, 1, (96, 64))
    config = override(StereoConfig(), [*TWO_STEPS, "augment.crop=96,64"])
    run = train_with_a_break(
        partial(train_stereo, config, [tmp_path / "pairs"], start_from="stereo")
    )
    images = example_pair((96, 64), stereo=True)
    assert_alike(*(StereoModel.load(run, device).engine(*images, 32) for device in ("cuda", "cpu")))


def test_flow(train_with_a_break, tmp_path):
    generate_pairs(tmp_path / "pairs", False, 1, (96, 64))
    config = override(FlowConfig(), [*TWO_STEPS, "augment.crop=96,64", "model.width=0.03"])
    run = train_with_a_break(partial(train_flow, config, [tmp_path / "pairs"]))
    images = example_pair((96, 64), stereo=False)
    assert_alike(*(FlowModel.load(run, device).engine(*images) for device in ("cuda", "cpu")))


def test_video_depth(train_with_a_break):
    size = (96, 64)
    images = example_pair(size, stereo=False)
    camera = bev.Camera(size, intrinsic_matrix(80, 80, 47.5, 31.5))
    stills = [
        PosedImage(image, camera, image[..., 0] > 128, np.array([[0.0, 0.0, 9.0]]))
        for image in images
    ]
    config = video_config([*TWO_STEPS, "pretrained=false", "backbone=test_resnet"])
    footing = DepthMetadata(size, False, None)

    def train_and_validate(run):
        task = VideoTask(config, 1.0, has_masks=True, learns_optics=True)

        def score():
            return -float(
                DepthModel(deepcopy(task.depth_net), footing, "cuda").predict(images[0]).std()
            )

        fit(task, FramePairs(stills, [(0, 1)]), config, run, footing.entries(config, ""), score)

    run = train_with_a_break(train_and_validate)
    assert (run / "best.safetensors").exists()
    assert_alike(*(DepthModel.load(run, device).predict(images[0]) for device in ("cuda", "cpu")))


def test_a_gpu_that_is_not_there_is_refused(cuda):
    with pytest.raises(bev.InputError, match="finds only"):
        pick_device(f"cuda:{torch.cuda.device_count()}")
    with pytest.raises(bev.InputError, match="not a device"):
        pick_device("gpu")
