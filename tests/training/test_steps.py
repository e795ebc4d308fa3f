"""What reaches the optimiser in each step."""

import numpy as np
import pytest
import torch

from bev.liftsplat.config import Config
from bev.training.budget import Budget
from bev.training.config import TrainConfig
from bev.training.loop import fit
from bev.training.run import Run
from bev.training.task import Task

STEPS = 12


class Slope(Task):
    """One weight, whose gradient is always 100. AdamW then moves it by just the learning rate."""

    def __init__(self):
        super().__init__(torch.nn.Linear(1, 1, bias=False))
        self.weights = []

    def losses(self, batch):
        self.weights.append(self.network.weight.item())
        return {"slope": 100 * self.network.weight.sum()}


class Zeros:
    def __len__(self):
        return 1

    def draw(self, position, rng):
        return 0.0

    def collate(self, samples):
        return torch.tensor(samples)


def trained(folder, **settings):
    config = TrainConfig(STEPS, learning_rate=0.1, weight_decay=0, workers=0, **settings)
    task = Slope()
    fit(task, Zeros(), Config(train=config), Run(folder), {})
    return task, config


@pytest.mark.parametrize("schedule", ["cosine", "halving", "constant"])
def test_each_step_takes_the_schedules_learning_rate(tmp_path, schedule):
    task, config = trained(tmp_path, schedule=schedule)
    rates = [Budget(config, step).learning_rate for step in range(STEPS - 1)]
    np.testing.assert_allclose(-np.diff(task.weights), rates, atol=1e-5)


@pytest.mark.parametrize(("clip", "expected"), [(5, 5), (0, 100)])
def test_the_gradient_is_clipped(tmp_path, clip, expected):
    task, _ = trained(tmp_path, clip=clip)
    assert task.network.weight.grad.item() == pytest.approx(expected)
