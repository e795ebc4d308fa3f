import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.liftsplat import ViewTransform
from bev.structures.classes import class_table
from tests.liftsplat.test_samples import Beacon

WILD = "augment.bev_rotate=180 augment.rotate=10 augment.drop_cameras=2 augment.colour=0".split()


def test_the_default_loader_batches_frames_with_dropped_cameras(simulated):
    data = bev.TorchDataset(simulated, overrides=["augment.drop_cameras=1.5", "image.size=64,32"])
    batch = next(iter(DataLoader(data, batch_size=3)))
    assert len(data) == 15 and batch["images"].shape == (3, 6, 3, 32, 64)
    assert batch["labels"].shape == (3, len(data.classes), 200, 200)
    assert set(batch["has_view"].sum(dim=1).tolist()) <= {4, 5}
    assert batch["boxes"].shape[2] == 9 and batch["box_classes"].any()
    assert not torch.equal(data[0]["intrinsics"], data[0]["intrinsics"])


def test_a_validation_split_is_not_augmented(simulated):
    data = bev.TorchDataset(simulated, "sim_val")
    frame, annotations = data.dataset.frame(15), data.dataset.annotations(15)
    labels = draw_labels(
        frame, annotations, class_table(data.classes), data.grid, PROTOCOLS["exact"]
    )
    item = data[0]
    assert item["name"] == frame.name and np.array_equal(item["labels"], labels)
    assert torch.equal(item["images"], data.item_of(frame)["images"][0])


@pytest.mark.parametrize("seed", range(6))
def test_a_bright_spot_is_splatted_onto_its_label_and_its_box(seed):
    torch.manual_seed(seed)
    beacon = Beacon(np.random.default_rng(seed), moving=True)
    data = bev.TorchDataset(beacon, overrides=["classes=car", *WILD])
    item = next(each for each in (data[0] for _ in range(30)) if each["images"].sum() > 10)
    depths = torch.arange(8, 28, 0.2)
    features = torch.nn.functional.avg_pool2d(item["images"], 2)[None, :, :1]
    probs = torch.ones(1, 6, len(depths), 64, 176)
    calibration = item["intrinsics"][None], item["ego_from_camera"][None]
    ray = ViewTransform(data.grid, depths, 2)(features, probs, *calibration)[0, 0]
    assert ray[item["labels"][0] == 1].max() > 0 and (ray > 0).float().mean() < 0.01
    box = item["boxes"][item["box_classes"][:, 0]][0].numpy()
    assert item["labels"].flatten()[data.grid.cells(box[None, :2])[0]] == 1
