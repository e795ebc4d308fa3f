"""Each loss is least for the right answer, and has its value for no answer."""

import math

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from bev import Grid
from bev.liftsplat.config import LossConfig, load_config
from bev.liftsplat.heads import Ego, PlanHead
from bev.liftsplat.samples import Batch
from bev.liftsplat.task import LiftSplatTask
from bev.planning.driven import TIMES
from tests.networks import described, network_for

SURE = 30.0  # a logit
WEIGHTS = LossConfig(positive_weight=1, dice=0, depth=0.3, pixels=0.7, plan=0)
BIN_DEPTHS = np.linspace(4, 24, 11)


@pytest.fixture(scope="module")
def losses_of():
    """The task's losses, where each output is the true answer times a factor."""
    overrides = "classes=vehicle,drivable model.depth=4,24 model.bins=11 model.pretrained=false"
    config = load_config("fast", [*overrides.split(), "model.backbone=test_resnet"])
    config = replace(config, loss=WEIGHTS)
    task = LiftSplatTask(network_for(config), described(config))

    rng = np.random.default_rng(0)
    labels = torch.tensor(rng.integers(2, size=(1, 2, 6, 6)), dtype=torch.uint8)
    classes = torch.tensor(rng.integers(2, size=(3, 4, 4, 2)), dtype=torch.uint8)
    bins = rng.integers(11, size=(3, 4, 4))
    depths = torch.tensor(BIN_DEPTHS[bins], dtype=torch.float32)
    targets = {"map": {"labels": labels}, "lift": {"depths": depths, "classes": classes}}

    def losses(factor):
        depth_logits = torch.eye(11)[bins].permute(0, 3, 1, 2) * factor
        class_logits = (2.0 * classes - 1).permute(0, 3, 1, 2) * factor
        task.network.forward = lambda views: {
            "map": {"logits": (2.0 * labels - 1) * factor},
            "lift": {"depth_logits": depth_logits, "class_logits": class_logits},
        }
        return {name: float(loss) for name, loss in task.losses(Batch(None, targets)).items()}

    return losses


def test_the_right_answers_cost_nothing(losses_of):
    assert losses_of(SURE) == pytest.approx({"map": 0, "depth": 0, "pixels": 0}, abs=0.01)


def test_no_answer_costs_its_entropy_times_the_weight(losses_of):
    expected = {"map": math.log(2), "depth": 0.3 * math.log(11), "pixels": 0.7 * math.log(2)}
    assert losses_of(0.0) == pytest.approx(expected, rel=1e-5)


LEFTWARD = np.column_stack([4 * TIMES, 1 + TIMES**2]).astype(np.float32)
RIGHTWARD = LEFTWARD * np.float32([1, -1])
UNKNOWN_STATE = torch.full((1, 3), math.nan)


@pytest.fixture
def head():
    """Of two templates, with a prior that favours neither."""
    head = PlanHead(2, Grid(), LossConfig(plan=0.5))
    head.shoot.use(np.stack([LEFTWARD, RIGHTWARD]))
    for parameter in head.shoot.parameters():
        torch.nn.init.zeros_(parameter)
    return head


def costly_on_the_right():
    is_right = Grid().centres()[..., 1] < 0
    return torch.tensor(np.where(is_right, SURE, -SURE), dtype=torch.float32)[None, None]


@pytest.mark.parametrize(
    ("grid_from_ego", "left_over_right"),
    [(None, len(TIMES)), (torch.tensor([[[1.0, 0], [0, -1]]]), -len(TIMES))],
    ids=["plain", "mirrored"],
)
def test_a_template_loses_the_cost_under_it_on_the_augmented_grid(
    head, grid_from_ego, left_over_right
):
    outputs = head(costly_on_the_right(), Ego(UNKNOWN_STATE, grid_from_ego))
    left, right = outputs["template_scores"][0].tolist()
    assert left - right == pytest.approx(left_over_right, abs=1e-3)


@pytest.mark.parametrize(
    ("driven", "expected"),
    [(LEFTWARD + 0.3, 0), (RIGHTWARD + 0.3, 0.5 * len(TIMES)), (LEFTWARD * np.nan, 0)],
    ids=["cheap", "costly", "unknown"],
)
def test_the_planning_loss_is_that_of_the_template_nearest_the_driven_path(head, driven, expected):
    outputs = head(costly_on_the_right(), Ego(UNKNOWN_STATE))
    loss = head.losses(outputs, {"driven_path": torch.from_numpy(driven)[None]})["plan"]
    assert loss.item() == pytest.approx(expected, abs=1e-3)
