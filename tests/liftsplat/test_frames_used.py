"""Training draws the right frames, and both it and prediction know where things lie on the grid."""

from dataclasses import replace

import numpy as np

from bev.datasets.opening import open_dataset
from bev.geometry.poses import planar_pose
from bev.liftsplat import train as training
from bev.liftsplat.config import load_config
from bev.liftsplat.samples import Samples
from bev.training.run import Run
from tests.networks import described


def test_training_draws_no_frame_of_a_validation_scene(simulated, tmp_path, monkeypatch):
    dataset = open_dataset(simulated)
    annotations = dataset.annotations
    drawn = set()

    def noting(index):
        drawn.add(index)
        return annotations(index)

    def draw_an_epoch(task, source, *_):
        monkeypatch.setattr(dataset, "annotations", noting)
        for position in range(len(source)):
            source.draw(position, np.random.default_rng(position))

    monkeypatch.setattr(training, "fit", draw_an_epoch)
    overrides = "image.size=64,32 grid.x=-8,8 grid.y=-8,8 data.cameras=CAM_FRONT loss.plan=0"
    overrides += " model.pretrained=false model.backbone=test_resnet"
    training.train(load_config("fast", overrides.split()), dataset, Run(tmp_path))
    assert drawn == set(range(len(dataset))) - set(dataset.select("sim_val"))


def test_a_batch_tells_the_planner_how_its_grid_was_mirrored(simulated):
    overrides = "image.size=64,32 data.cameras=CAM_FRONT augment.bev_rotate=0 augment.bev_flip=0,1"
    metadata = described(load_config("fast", overrides.split()))
    samples = Samples(open_dataset(simulated), np.array([0]), metadata)
    batch = samples.collate([samples.draw(0, np.random.default_rng(0))])
    assert batch.views.ego.grid_from_ego.tolist() == [[[1, 0], [0, -1]]]


def test_cameras_that_fired_further_on_put_what_they_saw_further_on(sim, sighting):
    frame = sighting[0]
    rows = 8
    later = frame.world_from_ego @ planar_pose(rows * sim.grid.cell, 0, 0)
    at_once = sim.predict_frame(frame)["vehicle"] > 0.5
    delayed = replace(frame, exposure_poses=dict.fromkeys(frame.rig, later))
    found = sim.predict_frame(delayed)["vehicle"] > 0.5
    expected = np.roll(at_once, rows, axis=0)
    assert (found & expected).sum() / (found | expected).sum() > 0.7
