import logging
import signal
import sys

import numpy as np
import pytest
import torch

import bev
from bev.io.weights import read_weights
from bev.liftsplat.config import Config
from bev.training import run as runs
from bev.training.budget import Budget
from bev.training.config import TrainConfig
from bev.training.loop import fit
from bev.training.optimiser import Optimiser, orthogonalised
from bev.training.run import Run
from bev.training.stream import Share, batches
from bev.training.task import Task


class Line(Task):
    """Fits y = 3 x, through a convolution that Muon steps."""

    def __init__(self, fault=None, at=3):
        torch.manual_seed(0)
        super().__init__(torch.nn.Sequential(torch.nn.Conv2d(1, 16, 1), torch.nn.Conv2d(16, 16, 1)))
        self.fault, self.at, self.calls = fault, at, 0

    def losses(self, x):
        self.calls += 1
        faulty = self.fault is not None and self.calls == self.at
        if faulty and self.fault is not np.nan:
            raise self.fault
        return {
            "error": (self.network(x[..., None, None]).mean(dim=(1, 2, 3)) - 3 * x[:, 0])
            .square()
            .mean()
            * (np.nan if faulty else 1)
        }


class Numbers:
    def __len__(self):
        return 5

    def draw(self, position, rng):
        return position - 2 + rng.random()

    def collate(self, samples):
        return torch.tensor(samples)[:, None]


class Killed(BaseException):
    """Nothing handles it, as nothing handles SIGKILL."""


def trained(folder, task=None, resume=False, score=None, **settings):
    recipe = Config(
        train=TrainConfig(**{"steps": 9, "learning_rate": 0.03, "precision": "float32", **settings})
    )
    effort = fit(task or Line(), Numbers(), recipe, Run(folder, resume=resume), {}, score)
    return effort, read_weights(folder / "model.safetensors")[0]["1.weight"]


def test_the_loop_learns(tmp_path):
    trained(tmp_path, task := Line(), steps=100)
    assert task.losses(torch.ones(1, 1))["error"] < 1


def test_a_budget_in_minutes_replaces_the_one_in_steps(tmp_path):
    effort, _ = trained(tmp_path, steps=1, minutes=0.03)
    assert effort.steps > 1 and effort.seconds >= 1.8 and 0 < effort.waiting < 1


def test_a_backbone_learns_at_its_own_pace(tmp_path):
    task = Line()
    task.network.add_module("backbone", torch.nn.Conv2d(16, 16, 1))
    before = [layer.weight.clone() for layer in task.network]
    trained(tmp_path, task, backbone_pace=0.0)
    assert [
        torch.equal(layer.weight, old) for layer, old in zip(task.network, before, strict=True)
    ] == [0, 0, 1]


def test_accumulating_gives_the_step_of_the_whole_batch(tmp_path):
    (whole, expected), (split, actual) = (
        trained(tmp_path / str(size), device_batch=size) for size in (4, 1)
    )
    assert whole.steps == split.steps == 9 and torch.allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, Killed])
def test_a_stopped_run_resumes_to_the_very_same_weights(tmp_path, fault):
    settings = {"save_minutes": 0 if fault is Killed else 5}
    with pytest.raises(fault):
        trained(tmp_path / "stopped", Line(fault, at=5), **settings)
    effort, resumed = trained(tmp_path / "stopped", task := Line(), resume=True, **settings)
    assert (effort.steps, task.calls) == (9, 5) and torch.equal(
        resumed, trained(tmp_path / "whole", **settings)[1]
    )


@pytest.mark.parametrize("victim", ["resume.pt", "config.yaml"])
def test_a_run_that_is_killed_while_saving_resumes_with_its_best_weights(
    tmp_path, monkeypatch, victim
):
    scores, write, writes = iter([0.2, 0.9, 0.5, 0.4, 0.3]), runs.write_bytes, []
    settings = {"save_minutes": 0, "validate_every": 2, "score": lambda: next(scores)}

    def dying(path, content):
        writes.append(path.name)
        if writes.count(victim) == 5:
            raise Killed
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(runs, "write_bytes", dying)
        trained(tmp_path, **settings)
    best = (tmp_path / "best.safetensors").read_bytes()
    assert trained(tmp_path, resume=True, **settings)[0].steps == 9
    assert (tmp_path / "best.safetensors").read_bytes() == best and read_weights(
        tmp_path / "best.safetensors"
    )[1]["score"] == "0.9"
    with pytest.raises(bev.InputError, match="another config"):
        trained(tmp_path, resume=True, steps=20)


class Dropping(Line):
    """Has dropout and batch norm, and gets a signal in the middle of a step."""

    def __init__(self, number=None):
        super().__init__()
        self.network.extend([torch.nn.BatchNorm2d(16), torch.nn.Dropout()])
        self.number = number

    def losses(self, x):
        if self.number and self.calls == 4:
            signal.raise_signal(self.number)
        return super().losses(x)


@pytest.mark.parametrize(
    ("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_lets_the_step_end_and_the_resumed_run_is_the_same(tmp_path, number, stop):
    with pytest.raises(stop):
        trained(tmp_path, Dropping(number))
    trained(tmp_path, resumed := Dropping(), resume=True)
    trained(tmp_path / "whole", whole := Dropping())
    assert resumed.calls == 4
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_an_optimiser_state_without_names_goes_to_the_right_parameters():
    """Format version 1 grouped by the word `backbone` in a name; this backbone has none."""
    config = TrainConfig(optimiser="adamw", backbone_pace=0.5)
    task = Line()
    task.backbones = lambda: [task.network[0]]
    groups = [
        {"params": [layer.weight for layer in task.network]},
        {"params": [layer.bias for layer in task.network]},
    ]
    earlier = torch.optim.AdamW(groups)
    task.losses(torch.ones(1, 1))["error"].backward()
    earlier.step()
    optimiser = Optimiser(task, config)
    optimiser.load_state_dict(earlier.state_dict())
    assert [group["lr_multiplier"] for group in optimiser.param_groups] == [0.5, 0.5, 1, 1]
    for parameter in task.parameters():
        assert torch.equal(
            optimiser.state[parameter]["exp_avg"], earlier.state[parameter]["exp_avg"]
        )


def test_one_process_trains_inside_a_slurm_job_of_many_tasks(tmp_path, monkeypatch):
    job = {
        "NTASKS": "8",
        "JOB_NAME": "train",
        "JOB_ID": "1",
        "PROCID": "0",
        "LOCALID": "0",
        "NODEID": "0",
    }
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert trained(tmp_path)[0].steps == 9


def test_training_leaves_the_hosts_generator_loggers_and_signal_handlers(tmp_path):
    def settings():
        levels = [logging.getLogger(name).level for name in ("", "lightning", "lightning.fabric")]
        return (
            torch.get_rng_state().tolist(),
            levels,
            signal.getsignal(signal.SIGINT),
            signal.getsignal(signal.SIGTERM),
        )

    task = Dropping()
    before = settings()
    trained(tmp_path, task)
    assert settings() == before


@pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux")
def test_batches_from_loader_processes_take_no_shared_memory():
    batch = next(iter(batches(Numbers(), Share(2, 1), 0, 0, 1, False)))
    assert batch.shape == (2, 1) and not batch.is_shared()


def test_a_loss_of_nan_keeps_the_last_good_weights(tmp_path):
    with pytest.raises(bev.InputError, match=r"not finite at step 2.*last good"):
        trained(tmp_path, Line(np.nan), save_minutes=0)
    assert read_weights(tmp_path / "model.safetensors")[0]["1.weight"].isfinite().all()


def test_the_schedules_fit_the_budget():
    def rates(schedule, steps):
        return [
            Budget(TrainConfig(600, learning_rate=1, schedule=schedule), step).learning_rate
            for step in steps
        ]

    cosine = rates("cosine", range(601))
    assert cosine[0] < 0.1 and np.argmax(cosine) < 30 and max(cosine) > 0.98 and cosine[600] == 0
    assert rates("halving", [0, 10, 299, 301, 401, 599]) == pytest.approx(
        [0.01, 1, 1, 0.5, 0.25, 0.125]
    )


@pytest.mark.filterwarnings("ignore:This DataLoader")
def test_batches_do_not_depend_on_the_number_of_workers_or_processes(monkeypatch):
    def first(count, size, workers):
        return torch.stack(
            [
                batch
                for batch, _ in zip(
                    batches(Numbers(), Share(size, 1), 0, 0, workers, False),
                    range(count),
                    strict=False,
                )
            ]
        )

    alone = first(5, 2, 0)
    assert torch.equal(alone, first(5, 2, 2)) and sorted(
        alone.floor().flatten().tolist()
    ) == sorted([-2, -1, 0, 1, 2] * 2)
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert torch.equal(first(5, 1, 0), alone[:, 1:])


def test_orthogonalising_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalised(torch.randn(80, 20) * torch.linspace(0.1, 3, 20)))
    assert values.min() > 0.6 and values.max() < 1.3
