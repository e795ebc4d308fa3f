import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace

from bev.datasets.dataset import Dataset
from bev.datasets.opening import open_dataset
from bev.geometry.poses import axis_rotation, invert, planar_pose, transform
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.config import NO_AUGMENTATION, load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.samples import Samples
from bev.liftsplat.task import LiftSplatTask, segmentation_loss
from bev.planning.driven import DrivenPaths, known
from bev.planning.templates import cluster_templates, shoot
from bev.structures.boxes import Boxes
from bev.structures.frame import Annotations, Frame
from tests.networks import described, network_for

RIG = ring_rig((704, 396))


class Beacon(Dataset):
    """One small box at a known place, a bright spot in the images. The vehicle tilts, and moves between exposures."""

    scenes = np.array(["only"])

    def __init__(self, rng, moving):
        self.pose = planar_pose(300, -80, 2.0) @ axis_rotation(1, 0.03 * moving)
        bearing = rng.choice([0, 55, -56, 109, 180, -111]) + rng.uniform(-12, 12)
        self.point = transform(
            self.pose,
            rng.uniform(12, 25)
            * np.array([np.cos(np.radians(bearing)), np.sin(np.radians(bearing)), 0])
            + (0, 0, 0.8),
        )
        self.exposures = {
            name: self.pose @ planar_pose(*rng.uniform(-1, 1, 3) * (2, 2, 0.03) * moving)
            for name in RIG
        }

    def __len__(self):
        return 1

    def frame(self, index):
        images = {name: np.zeros((396, 704, 3), np.uint8) for name in RIG}
        for name, camera in RIG.items():
            pixel, seen = camera.project(transform(invert(self.exposures[name]), self.point[None]))
            if seen[0]:
                cv2.circle(
                    images[name],
                    np.round(pixel[0] * 16).astype(int).tolist(),
                    5 * 16,
                    (255,) * 3,
                    -1,
                    cv2.LINE_AA,
                    4,
                )
        return Frame("beacon", images, RIG, self.pose, self.exposures)

    def categories(self, indices):
        return {"vehicle.car"}

    def annotations(self, index):
        box = planar_pose(*self.point[:2], 0, self.point[2])[None]
        return Annotations(Boxes(box, np.full((1, 3), 0.3), np.array(["vehicle.car"])))


EACH = {
    "zoom": (0.7, 1.3),
    "shift": (0.1, 0.1),
    "rotate": 12,
    "flip": 1,
    "colour": 0.4,
    "drop_cameras": 1,
    "bev_rotate": 180,
    "bev_flip": (0.5, 0.5),
}


@pytest.mark.parametrize(
    "changes",
    [{}, *({key: value} for key, value in EACH.items()), EACH],
    ids=["none", *EACH, "all"],
)
@pytest.mark.parametrize("preset", ["fast", "lss"])
def test_a_known_point_lands_on_its_label_through_every_augmentation(preset, changes):
    config = load_config(
        preset, ["classes=car", "model.depth=10,28", "model.bins=73", "data.protocol=exact"]
    )
    metadata, misses = (
        ModelMetadata(replace(config, augment=replace(NO_AUGMENTATION, **changes)), RIG, ""),
        [],
    )
    for seed in range(6):
        rng = np.random.default_rng(seed)
        # The paper's network knows nothing of ego motion.
        sample = Samples(Beacon(rng, moving=preset == "fast"), np.array([0]), metadata).draw(0, rng)
        images, target = (
            sample.images[..., 0].astype(float),
            np.argwhere(sample.targets["map"]["labels"][0, 0]).mean(axis=0),
        )
        view, rows, columns = images.sum(axis=(1, 2)).argmax(), *sample.ray_features.shape[1:3]
        if images[view].sum() < 1000:
            continue  # its camera was dropped
        spot = np.array([np.average(axis, weights=images[view]) for axis in np.indices((128, 352))])
        stride = config.model.stride
        where = (
            (spot + 0.5) / stride - 0.5
            if preset == "fast"
            else spot / (127, 351) * (rows - 1, columns - 1)
        )
        row, column = where.astype(int).clip(0, (rows - 2, columns - 2))
        cells = sample.table.cells.reshape(len(images), rows, columns, -1)[
            view, row : row + 2, column : column + 2
        ]
        down, right = where - (row, column)
        ray = np.einsum(
            "r,c,arcb->ba", [1 - down, down], [1 - right, right], np.stack(np.divmod(cells, 200))
        )
        misses.append(np.linalg.norm(ray - target, axis=1).min())
        if preset == "fast":
            labelled = np.argwhere(sample.targets["lift"]["classes"][view, ..., 0] == 1)
            assert len(labelled) < 8 and (np.abs(labelled - where) < 1.5).all()
    assert len(misses) >= 3 and max(misses) < 1.0


def test_pixel_depths_agree_with_the_renderer(simulated):
    from bev.liftsplat.virtual_cameras import virtual_cameras
    from bev.sim.render import render
    from bev.sim.world import World

    dataset, scene = open_dataset(simulated), World((77, 0), 7.5).scene()
    metadata = ModelMetadata(replace(load_config("fast"), augment=NO_AUGMENTATION), ring_rig(), "")
    depths = (
        Samples(dataset, np.array([0]), metadata)
        .draw(0, np.random.default_rng(0))
        .targets["lift"]["depths"]
    )
    views = [
        virtual.view.camera.resized((44, 16))
        for virtual in virtual_cameras(dataset.frame(0).rig, metadata)
    ]
    true = np.stack([render(scene, view).distance for view in views])
    near = depths < 44
    assert near.mean() > 0.2 and np.mean(np.abs(depths[near] / true[near] - 1) < 0.15) > 0.85


def test_ignored_cells_get_no_gradient():
    logits, labels = (
        torch.zeros(1, 1, 1, 3, requires_grad=True),
        torch.tensor([[[[0, 1, 255]]]], dtype=torch.uint8),
    )
    segmentation_loss(logits, labels, torch.ones(1), 1.0).backward()
    assert logits.grad.sign().flatten().tolist() == [1, -1, 0]


@pytest.mark.parametrize("preset", ["fast", "lss"])
def test_the_planning_loss_reaches_the_camera_encoder(simulated, preset):
    torch.manual_seed(0)
    dataset = open_dataset(simulated)
    driven = DrivenPaths.of(*dataset.ego_poses(), dataset.scenes)
    templates = cluster_templates(driven.futures[known(driven.futures)], 6)
    config = load_config(
        preset, ["templates=6", "loss.plan=1", "model.pretrained=false", "augment.drop_cameras=4"]
    )
    network, samples = (
        network_for(config),
        Samples(dataset, np.array([2]), ModelMetadata(config, ring_rig(), ""), driven),
    )
    network.shoot.use(templates)
    LiftSplatTask(network, described(config)).losses(
        samples.collate([samples.draw(0, np.random.default_rng(0))])
    )["plan"].backward()
    assert next(network.lift.parameters()).grad.abs().max() > 0

    cost, mirror = torch.rand(1, 1, 200, 200), torch.tensor([[[1.0, 0], [0, -1]]])
    network.shoot.use(far := (templates * 3 + 0.01))
    assert np.abs(far).max() > 50
    np.testing.assert_allclose(
        network.shoot.path_costs(cost)[0], shoot(cost[0, 0].numpy(), far), rtol=1e-5
    )
    torch.testing.assert_close(
        network.shoot.path_costs(cost.flip(3), mirror), network.shoot.path_costs(cost)
    )
