"""Each preset learns two frames by heart, which it cannot if a loss, a label or a gradient is wrong."""

import json

import pytest

from bev.datasets.simulate import Simulation, simulate
from bev.geometry.stock_rigs import ring_rig

SMALL = "classes=vehicle,drivable grid.x=0,24 grid.y=-12,12 grid.cell=0.75 model.depth=4,24 model.bins=11"
SMALL += " image.size=96,32 model.pretrained=false train.batch_size=2 train.precision=float32 train.workers=0"
UNAUGMENTED = "zoom=1,1 shift=0,0 rotate=0 flip=0 colour=0 drop_cameras=0 bev_rotate=0 bev_flip=0,0"


@pytest.fixture(scope="module")
def two_frames(tmp_path_factory):
    """Of two towns, so that one map cannot serve for both."""
    root = tmp_path_factory.mktemp("overfitting") / "data"
    simulate(
        root,
        Simulation(
            scenes=2, frames=1, seed=5, rig=ring_rig((192, 108)).subset(["CAM_FRONT"]), depth=True
        ),
    )
    return root


@pytest.mark.parametrize(
    "recipe",
    [
        "fast train.steps=60 train.learning_rate=5e-3",
        "lss train.steps=80 train.schedule=cosine train.learning_rate=2e-3 model.pretrained=true image.size=128,64",
        "accurate train.steps=60 train.learning_rate=5e-3 data.depth=depth model.backbone=test_convnext "
        "model.image_width=32 model.bev_widths=32,48,64,64",
    ],
    ids=lambda recipe: recipe.split()[0],
)
def test_each_preset_overfits_two_frames(two_frames, cli, tmp_path, recipe):
    preset, *overrides = recipe.split()
    options = [*SMALL.split(), *(f"augment.{each}" for each in UNAUGMENTED.split())]
    options += ["data.train_split=all", "data.val_split=all", "data.protocol=exact"]
    assert (
        cli("train", preset, *options, *overrides, "--data", two_frames, "--out", tmp_path)[0] == 0
    )
    scores = json.loads((tmp_path / "scores.json").read_text())["iou"]["exact"]
    assert scores["vehicle"] > 0.8 and scores["drivable"] > 0.9
