import numpy as np
import pytest

import bev
from bev.datasets.depth_labels import DepthLabels
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.datasets.simulate import Simulation, simulate
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import mounted
from bev.io.fields import read_scalars
from bev.liftsplat.pixel_labels import measured_depths, pixel_labels
from bev.liftsplat.virtual_cameras import FrustumGeometry, ego_motion, virtual_cameras


def disagreement(dataset, index, source, model):
    """Between measured depth and that of the boxes and the road, over the frustum pixels that have both."""
    frame, truth, config = dataset.frame(index), dataset.annotations(index), model.metadata.config
    frustums = FrustumGeometry(
        virtual_cameras(frame.rig, model.metadata), ego_motion(frame, model.metadata)
    )
    measured = measured_depths(
        frustums.virtuals, DepthLabels(dataset, np.array([index]), source).points(index, frame)
    )
    labels = draw_labels(frame, truth, config.table, config.grid, PROTOCOLS["exact"])
    derived = pixel_labels(
        frustums, truth.boxes.moved(PROTOCOLS["exact"].ego_from_world(frame)), labels, config.table
    )[0]
    errors = np.abs(measured / derived - 1)[derived < 20]
    return np.nanmedian(errors), np.isfinite(errors).sum()


def test_the_simulators_maps_agree_with_its_boxes_and_road(simulated, sim):
    error, count = disagreement(open_dataset(simulated), 3, "depth", sim)
    assert error < 0.06 and count > 1000


def test_real_lidar_does_too(shared, sim):
    dataset = open_dataset(shared / "data/nuscenes")
    for index in [index for index in range(len(dataset)) if dataset.lidar(index) is not None]:
        error, count = disagreement(dataset, index, "lidar", sim)
        assert error < 0.12 and count > 300


def test_labels_that_are_not_there_are_refused(simulated):
    for source, message in (("lidar", "no lidar files"), ("dpeth", "dpeth has no CAMERA")):
        with pytest.raises(bev.InputError, match=message):
            DepthLabels(open_dataset(simulated), np.arange(3), source)


def test_stereo_and_video_write_the_same_form(cli, tmp_path):
    intrinsics = intrinsic_matrix(260, 260, 191.5, 70)
    poses = {
        "left": mounted((1.5, 0.25, 1.5), 0.02, 0.05),
        "right": mounted((1.5, -0.25, 1.5), 0, 0.06),
    }
    rig = bev.Rig({name: Camera((384, 176), intrinsics, pose) for name, pose in poses.items()})
    simulate(data := tmp_path / "data", Simulation(1, 3, 4, rig, depth=True))
    assert (
        cli("depth", "--data", data, "--out", tmp_path / "stereo", "--stereo", "left", "right")[0]
        == 0
    )
    name = f"left/{open_dataset(data).frame(1).name}.png"
    ours, truth = read_scalars(tmp_path / "stereo" / name), read_scalars(data / "depth" / name)
    rows, columns = (
        np.linspace(0, full - 1, small).round().astype(int)
        for small, full in zip(ours.shape, truth.shape, strict=True)
    )
    assert (
        np.isfinite(ours).mean() > 0.2
        and np.nanmedian(np.abs(ours / truth[rows][:, columns] - 1)) < 0.03
    )
    assert (
        cli(
            "depth",
            "--data",
            data,
            "--out",
            tmp_path / "video",
            "pretrained=false",
            "pixels=2048",
            "train.steps=2",
        )[0]
        == 0
    )
    quick = "model.pretrained=false train.steps=1 train.batch_size=1 loss.depth=1".split()
    assert (
        cli(
            "train",
            "lss",
            "--data",
            data,
            "--out",
            tmp_path / "run",
            f"data.depth={tmp_path / 'video'}",
            *quick,
        )[0]
        == 0
    )
