import json

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bev
from bev.nn.task import Task
from bev.nn.weights import read_weights
from bev.runtime.config import Config, TrainConfig, load_config
from bev.training.budget import Budget
from bev.training.loop import fit
from bev.training.optimiser import orthogonalised
from bev.training.stream import batches

QUICK = "model.pretrained=false train.steps=2 train.batch_size=1 data.val_split=none augment.drop_cameras=4".split()


@pytest.mark.parametrize(
    "options",
    [
        "fast model.pooling=cumsum",
        "fast train.precision=bfloat16 image.size=64,32",
        "fast grid.x=-5,30.5 grid.y=-9,9 model.bins=12 model.stride=16 image.size=192,64 model.backbone=resnet18",
        "lss model.pooling=sparse grid.x=-9,15.5 grid.y=-9,9",
    ],
)
def test_each_preset_trains_and_its_weights_predict(simulated, sighting, cli, tmp_path, options):
    preset, *overrides = options.split()
    assert cli("train", preset, "--data", simulated, "--out", tmp_path, *QUICK, *overrides)[0] == 0
    model = bev.load(tmp_path / "model.safetensors")
    probabilities = model.predict_frame(sighting[0]).probs
    assert probabilities.shape == (5, *load_config(preset, overrides).grid.shape) and np.isfinite(probabilities).all()
    assert load_config(tmp_path / "config.yaml") == model.card.config
    assert "sim_train" in model.card.trained_on
    assert EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["images"] == ["sample"]


def test_a_seed_repeats_a_run_and_a_run_is_never_overwritten_unasked(simulated, cli, tmp_path):
    def weights(*options):
        assert cli("train", "fast", "--data", simulated, "--out", tmp_path, *QUICK, *options)[0] == 0
        return read_weights(tmp_path / "model.safetensors")[0]["decoder.head.weight"]

    first = weights("seed=1")
    assert "--overwrite" in cli("train", "fast", "--data", simulated, "--out", tmp_path, *QUICK)[1]
    assert torch.equal(first, weights("seed=1", "--overwrite")) and not torch.equal(
        first, weights("seed=2", "--overwrite")
    )


def test_real_keyframes_from_a_pretrained_backbone(shared, cli, tmp_path):
    assert (
        cli(
            "train",
            "fast",
            "--data",
            shared / "data/nuscenes",
            "--out",
            tmp_path,
            "train.steps=40",
            "train.batch_size=2",
        )[0]
        == 0
    )
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["split"], scores["frames"], list(scores["iou"])) == ("subset_val", 52, ["exact", "lss", "visible"])
    assert "lane" not in bev.load(tmp_path).classes and scores["iou"]["exact"]["drivable"] > 0.15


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


class Line(Task):
    """Fits y = 3 x."""

    def __init__(self, fails_with=None):
        super().__init__(torch.nn.Linear(1, 1))
        self.fails_with, self.steps = fails_with, 0

    def losses(self, x):
        self.steps += 1
        if self.steps == 3 and self.fails_with is KeyboardInterrupt:
            raise KeyboardInterrupt
        return {
            "error": (self.network(x) - 3 * x).square().mean() * (np.nan if self.steps == 3 and self.fails_with else 1)
        }


class Numbers:
    def __len__(self):
        return 5

    def draw(self, position, rng):
        return position - 2 + rng.random()

    def collate(self, samples):
        return torch.tensor(samples)[:, None]


def test_the_loop_learns_within_a_budget_of_minutes(tmp_path):
    task, saves = Line(), []
    effort = fit(
        task, Numbers(), TrainConfig(steps=1, minutes=0.02, learning_rate=0.3), 0, tmp_path, lambda: saves.append(1)
    )
    assert effort.steps > 1 and effort.seconds >= 1.2 and saves == [1]
    assert abs(task.network.weight.item() - 3) < 1


def test_ctrl_c_saves_and_a_loss_of_nan_does_not(tmp_path):
    saves = []
    with pytest.raises(bev.InputError, match="not finite"):
        fit(Line(ValueError), Numbers(), TrainConfig(steps=9), 0, tmp_path, lambda: saves.append("nan"))
    with pytest.raises(SystemExit):
        fit(Line(KeyboardInterrupt), Numbers(), TrainConfig(steps=9), 0, tmp_path, lambda: saves.append("ctrl-c"))
    assert saves == ["ctrl-c"]


def test_the_schedule_fits_the_budget():
    rates = [Budget(TrainConfig(steps=100, learning_rate=1)).learning_rate(step) for step in range(101)]
    assert rates[0] < 0.1 and np.argmax(rates) < 8 and max(rates) > 0.98 and rates[100] == 0


@pytest.mark.filterwarnings("ignore:This DataLoader")
def test_batches_do_not_depend_on_the_number_of_workers():
    alone, shared = (
        torch.cat([batch for batch, _ in zip(batches(Numbers(), 2, 0, workers, False), range(5), strict=False)])
        for workers in (0, 2)
    )
    assert torch.equal(alone, shared) and sorted(alone.floor().flatten().tolist()) == sorted([-2, -1, 0, 1, 2] * 2)


def test_orthogonalising_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalised(torch.randn(80, 20) * torch.linspace(0.1, 3, 20)))
    assert values.min() > 0.6 and values.max() < 1.3
