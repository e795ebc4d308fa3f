import json

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

import bev
from bev.datasets.clips import open_clip
from bev.datasets.opening import open_dataset
from bev.evaluation.trajectory import trajectory_error
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.geometry.poses import mounted
from bev.io.fields import read_scalars
from bev.io.images import read_image
from bev.io.metadata import unstamp
from bev.io.pictures import write_picture
from bev.io.weights import read_weights
from bev.sim.render import render
from bev.sim.world import World
from bev.videodepth.masks import mask_of_boxes
from bev.videodepth.model import DepthModel
from bev.videodepth.sfm.reconstruct import reconstruct
from bev.videodepth.sfm.tracks import Tracks, track_corners

QUICK = "pretrained=false pixels=2048 train.steps=2".split()
TRUE = Camera(
    (320, 200), intrinsic_matrix(200, 200, 150, 108), lens=make_lens("radtan", (-0.12, 0.02, 0, 0))
)


def seen_along(poses):
    """Noisy tracks of random points."""
    rng = np.random.default_rng(0)
    points = rng.uniform((-15, -25, 0), (45, 25, 6), (500, 3))
    rows = []
    for frame, pose in enumerate(poses):
        pixels, seen = TRUE.moved(pose).project(points)
        seen &= np.linalg.norm(points - pose[:3, 3], axis=1) > 3
        rows.append(
            (
                np.full(seen.sum(), frame),
                np.flatnonzero(seen),
                pixels[seen] + rng.normal(0, 0.15, (seen.sum(), 2)),
            )
        )
    tracks = Tracks(*map(np.concatenate, zip(*rows, strict=True)))
    tracks = tracks.where(np.bincount(tracks.points)[tracks.points] >= 3)
    _, firsts, renamed = np.unique(tracks.points, return_index=True, return_inverse=True)
    return tracks._replace(points=np.argsort(np.argsort(firsts))[renamed])


@pytest.mark.parametrize(
    ("ahead", "aside", "turn"), [(0.4, 0, 0.03), (0, 0.3, -0.02), (0, 0, 0.03)]
)
def test_turning_gives_the_intrinsics_and_travelling_the_path(ahead, aside, turn):
    poses = np.stack(
        [
            mounted(
                (ahead * i, aside * i + ahead * i * i / 80, 1.5), turn * i, 0.05 * np.sin(i / 3)
            )
            for i in range(24)
        ]
    )
    scene = reconstruct(seen_along(poses), len(poses), TRUE.size)
    assert scene.is_determined and scene.has_parallax == bool(ahead or aside)
    np.testing.assert_allclose(scene.camera.intrinsics, TRUE.intrinsics, atol=2)
    assert scene.camera.lens.distortion[0] == pytest.approx(-0.12, abs=0.02)
    if ahead or aside:
        assert trajectory_error(scene.world_from_camera[:, :3, 3], poses[:, :3, 3]) < 0.003


@pytest.mark.parametrize(("ahead", "roll"), [(0.4, 0), (0, 0), (0.2, 0.02)])
def test_without_a_turn_the_intrinsics_are_undetermined(ahead, roll):
    poses = [mounted((ahead * i, 0, 1.5), 0, 0, roll * i) for i in range(16)]
    assert not reconstruct(seen_along(poses), len(poses), TRUE.size).is_determined


@pytest.mark.parametrize(
    ("name", "frames", "focal"),
    [("tum_fr1_rpy", np.s_[::2], 258.5), ("kitti_odometry_00", np.s_[85:135], 359.4)],  # its bend
)
def test_real_clips(shared, name, frames, focal):
    images = open_clip(shared / "data/video" / name).images[frames]
    greys = [cv2.cvtColor(read_image(image), cv2.COLOR_RGB2GRAY) for image in images]
    tracks = track_corners((grey, None) for grey in greys)
    tracks = tracks.where(tracks.points % 3 == 0)  # the time goes with their number
    tracks = tracks._replace(points=tracks.points // 3)
    scene = reconstruct(tracks, len(greys), greys[0].shape[::-1])
    assert scene.is_determined and scene.camera.focal == pytest.approx(focal, rel=0.03)


def test_frames_named_by_time_keep_their_times(shared):
    assert open_clip(shared / "data/video/tum_fr1_rpy").every(2).times[0] > 1e9


@pytest.fixture(scope="module")
def swerving(tmp_path_factory):
    """A camera 1.6 m up that pans as it travels 0.25 m a frame through a still town."""
    folder, scene = tmp_path_factory.mktemp("clip") / "my frames", World(2, 1).scene()
    for number in range(20):
        write_picture(
            folder / f"{number}.png",
            render(
                scene, TRUE.moved(mounted((0.25 * number, 0, 1.6), 0.025 * number - 0.2, 0.1))
            ).image,
        )
    return folder


def test_fit_writes_everything_in_metres(swerving, cli, tmp_path):
    code, output = cli(
        "video", "fit", swerving, "--out", tmp_path, "--height", 1.6, "--json", *QUICK
    )
    report, camera = json.loads(output), bev.Rig.load(tmp_path / "camera.yaml")["camera"]
    assert (
        code == 0 and report["fx"] == pytest.approx(200, rel=0.05) and "height" in report["scale"]
    )
    assert camera.intrinsics[0, 0] == pytest.approx(report["fx"], rel=1e-4) and camera.rotation[
        2, 2
    ] == pytest.approx(-0.1, abs=0.03)
    path = np.loadtxt(tmp_path / "trajectory.txt")
    assert path.shape == (20, 8) and np.linalg.norm(path[-1, 1:4]) == pytest.approx(4.75, rel=0.12)
    assert Rotation.from_quat(path[-1, 4:]).magnitude() == pytest.approx(0.475, abs=0.03)
    expected = read_scalars(tmp_path / "depth/7.png")
    np.testing.assert_allclose(
        DepthModel.load(tmp_path).predict(swerving / "7.png"), expected, atol=0.01
    )
    assert cli("video", "depth", tmp_path, swerving / "7.png", "--out", tmp_path / "again")[0] == 0
    assert (tmp_path / "preview.mp4").exists() and "--overwrite" in cli(
        "video", "fit", swerving, "--out", tmp_path, *QUICK
    )[1]


def test_the_networks_alone_and_masks(swerving, cli, tmp_path):
    mask = np.pad(np.full((20, 32, 3), 1, np.uint8), ((40, 40), (64, 64), (0, 0)))
    for number in range(20):
        write_picture(tmp_path / "masks" / f"{number}.png", mask)
    run = tmp_path / "run"
    arguments = ["video", "fit", swerving, "--out", run, "--masks", tmp_path / "masks"]
    arguments += ["--every", 2, "--overwrite", *QUICK]
    report = json.loads(cli(*arguments, "geometry=false", "--minutes", 0.001, "--json")[1])
    assert (report["fx"], report["intrinsics"]) == (None, "undetermined")
    assert (report["scale"], report["frames"]) == ("none", 10)
    assert not (run / "camera.yaml").exists()

    # The config stays as it was given. Training's share of the time is in the metadata.
    config, minutes = unstamp(
        read_weights(run / "model.safetensors")[1], "video", "config", "minutes"
    )
    assert config["train"] == yaml.safe_load((run / "config.yaml").read_text())["train"]
    assert (config["train"]["minutes"], minutes) == (0.001, 0.00025)

    assert "--fps" in cli(*arguments, "--speed", 3)[1]
    (tmp_path / "masks/4.png").unlink()
    assert "no mask is named for frame 4" in cli(*arguments)[1]


def test_box_masks_cover_the_vehicles(simulated):
    dataset, name = open_dataset(simulated), "CAM_FRONT"
    mask = mask_of_boxes(dataset.frame(0), dataset.annotations(0), name)
    seen = render(World((77, 0), 7.5).scene(), dataset.frame(0).rig[name])
    mobile = np.isin(seen.things, seen.scene.labelled) & (seen.distance < 60)
    assert mobile.sum() > 100 and mask[mobile].mean() > 0.95 and mask.sum() < 3 * mobile.sum()
