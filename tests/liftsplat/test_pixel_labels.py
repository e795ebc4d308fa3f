import numpy as np
from msgspec.structs import replace

from bev.datasets.dataset import Dataset
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.geometry.poses import invert
from bev.geometry.road_map import MapLayer
from bev.liftsplat.config import NO_AUGMENTATION, load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.pixel_labels import pixel_labels
from bev.liftsplat.samples import Samples
from bev.liftsplat.virtual_cameras import FrustumGeometry, virtual_cameras
from bev.structures.classes import class_table
from bev.structures.frame import IGNORED, Annotations, Frame

CONFIG = load_config("fast", ["classes=vehicle,drivable", "loss.plan=0"])


def test_footprints_teach_nothing_that_boxes_contradict(sighting):
    frame, truth = sighting
    frustums = FrustumGeometry(virtual_cameras(frame.rig, ModelMetadata(CONFIG, frame.rig, "")), {})
    labels = draw_labels(frame, truth, CONFIG.table, CONFIG.grid, PROTOCOLS["exact"])
    boxes = truth.boxes[CONFIG.table[0].covers(truth.boxes.categories)].moved(
        invert(frame.world_from_ego)
    )
    true_depth, true_classes = pixel_labels(frustums, boxes, labels, CONFIG.table)
    depth, classes = pixel_labels(frustums, None, labels, CONFIG.table)

    on_vehicle = (true_classes[..., 0] == 1) & (true_depth < 40)
    assert on_vehicle.sum() > 50
    assert np.mean(classes[on_vehicle, 0] == 0) < 0.02
    assert np.mean(classes[on_vehicle, 1] == 1) < 0.02
    assert np.isnan(depth[on_vehicle]).mean() > 0.98
    assert np.mean(classes[on_vehicle, 0] == 1) > 0.1
    on_road = true_classes[..., 1] == 1
    assert np.mean(classes[on_road, 1] == 1) > 0.8


def test_an_unlabelled_class_teaches_nothing(sighting):
    frustums = FrustumGeometry(
        virtual_cameras(sighting[0].rig, ModelMetadata(CONFIG, sighting[0].rig, "")), {}
    )
    labels = np.full((1, *CONFIG.grid.shape), IGNORED, np.uint8)
    assert (pixel_labels(frustums, None, labels, class_table(["vehicle"]))[1] == IGNORED).all()


class Horizon(Dataset):
    """Flat road to the horizon: black below it, and white above."""

    scenes = np.array(["only"])
    splits = None

    def __init__(self, frame):
        camera = frame.rig["CAM_FRONT"]
        pixels = np.stack(np.meshgrid(*map(np.arange, camera.size)), axis=-1)
        image = np.repeat((camera.rays(pixels)[..., 2:] > 0) * np.uint8(255), 3, axis=2)
        self._frame = Frame("", {"CAM_FRONT": image}, frame.rig)

    def frame(self, index):
        return self._frame

    def annotations(self, index):
        everywhere = np.array([[-99, -99], [99, -99], [99, 99], [-99, 99.0]])
        return Annotations(map={"drivable_area": MapLayer.of_areas([everywhere])})

    def categories(self, indices):
        return set()

    def map_layers(self, indices):
        return {"drivable_area"}


def test_extrinsic_noise_moves_the_image_against_the_rays_and_keeps_the_targets_true(sighting):
    config = replace(CONFIG, augment=replace(NO_AUGMENTATION, extrinsics=2.0))
    samples = Samples(
        Horizon(sighting[0]), np.array([0]), ModelMetadata(config, sighting[0].rig, "")
    )
    told_rows, shown_rows = [], []
    for seed in range(6):
        sample = samples.draw(0, np.random.default_rng(seed))
        shown_rows.append((sample.images[0, :, 176, 0] > 127).sum())
        told_rows.append((sample.ray_features[0, :, 22, 0] > 0).sum())
        # The road's depth is its height over the slope, so the targets tell where the horizon really is.
        depths = sample.targets["lift"]["depths"][0, :, 22]
        rows = np.flatnonzero(np.isfinite(depths))
        horizon = np.polyval(np.polyfit(1 / depths[rows], rows * 8 + 4, 1), 0)
        assert abs(horizon - shown_rows[-1]) < 1.5
    assert np.ptp(shown_rows) > 10 and np.ptp(told_rows) == 0
