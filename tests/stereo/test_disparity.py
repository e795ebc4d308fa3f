import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import bev
from bev.evaluation.dense_scores import disparity_scores
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.geometry.poses import mounted, planar_pose
from bev.io.fields import read_scalars
from bev.io.model_files import find_weights
from bev.io.pictures import write_picture
from bev.planning import occupancy_grid
from bev.sim.cutouts import dead_leaves
from bev.sim.render import render
from bev.sim.things import PART, Thing
from bev.sim.world import World
from bev.stereo import Disparity, StereoModel, StereoPair, find_targets
from bev.stereo.network import _hidden_from_the_right
from bev.stereo.obstacle_map import PRESETS, StereoMapper, stereo_map
from tools.stereo_ranging import PAIR, trials


@pytest.fixture(scope="module")
def model():
    return StereoModel.load()


def abreast(height, baseline, size=(480, 192), x=1.5, pitch=0.0):
    intrinsics = intrinsic_matrix(0.6 * size[0], 0.6 * size[0], size[0] / 2, size[1] * 0.4)
    return StereoPair(
        *(Camera(size, intrinsics, mounted((x, y, height), 0, pitch)) for y in (0, -baseline))
    )


@pytest.mark.parametrize("upscale", [None, 1, 1.3])
@pytest.mark.parametrize(("shift", "searched"), [(0, None), (23, None), (60, 60), (210, 256)])
def test_a_shift_is_found_at_any_size_and_range(model, shift, searched, upscale):
    picture = np.hstack([dead_leaves(np.random.default_rng(seed))[:101] for seed in (1, 2)])
    found = model.predict(
        picture[:, :451], picture[:, shift : shift + 451], None, searched, upscale
    )
    assert found.pixels.shape == found.sigma.shape == (101, 451) and (found.sigma > 0).all()
    assert np.median(np.abs(found.pixels[:, shift:] - shift)) < 0.5


def test_a_nearer_point_hides_those_behind_it_on_the_right_cameras_ray():
    similarity = torch.zeros(1, 8, 2, 20)
    similarity[0, 7] = 1  # a far wall
    similarity[0, :, 1, 15] = torch.eye(8)[1]  # a post at disparity 6
    hidden = _hidden_from_the_right(similarity)[0]
    assert (
        hidden[7, 1, 9] > 0.99
        and hidden[7, 1, 10] < 0.01
        and hidden[7, 0, 9] < 0.01
        and hidden[0, 0, 6] == 1
    )


def test_real_pairs(shared, cli):
    assert find_weights("stereo").stat().st_size < 3e6
    scores = json.loads(cli("stereo", "eval", shared / "data/stereo/test", "--json")[1])
    assert len(scores["pairs"]) == 10 and scores["mean"]["bad_2"] < 0.08
    assert scores["mean"]["sure_epe"] <= scores["mean"]["epe"] / 2


def test_a_rectified_pair_keeps_its_pixels_and_gets_metres(shared, cli, tmp_path):
    scene = shared / "data/stereo/test/MiddEval3/trainingQ/Motorcycle"
    arguments = (
        scene / "im0.png",
        scene / "im1.png",
        "--calibration",
        scene / "calib.txt",
        "--out",
        tmp_path / "d.pfm",
    )
    assert cli("stereo", "disparity", *arguments)[0] == 0
    truth = read_scalars(scene / "disp0GT.pfm")
    assert disparity_scores(read_scalars(tmp_path / "d.pfm"), truth)["bad_2"] < 0.15
    fields = dict(
        line.replace(" ", "").split("=")
        for line in (scene / "calib.txt").read_text().splitlines()
        if "=" in line
    )
    focal = float((scene / "calib.txt").read_text().partition("[")[2].split()[0])
    depth = float(fields["baseline"]) / 1000 * focal / (truth + float(fields["doffs"]))
    assert np.nanmedian(np.abs(read_scalars(tmp_path / "d.depth.pfm") / depth - 1)) < 0.01


def test_raw_pairs_are_rectified(model):
    scene, intrinsics = World(4, 1).scene(), intrinsic_matrix(330, 330, 235, 100)
    poses = mounted((1.5, 0.25, 1.5), 0.02, 0.1), mounted((1.5, -0.25, 1.51), -0.01, 0.08, 0.02)
    pair = StereoPair(
        *(
            Camera((480, 224), intrinsics, pose, make_lens("radtan", (-0.2, 0.05, 0, 0)))
            for pose in poses
        )
    )
    found = model.predict(*(render(scene, camera).image for camera in pair.cameras), pair)
    truth = render(scene, pair.aligned[0]).depth()
    assert np.nanmedian(np.abs(found.depth / truth - 1)[truth < 20]) < 0.03


def test_the_network_ranges_targets_too(model):
    for images, centre in trials(1, [0.6]):
        assert find_targets(*images, PAIR, network=model)[0].distance == pytest.approx(
            centre[0], rel=0.03
        )


@pytest.mark.parametrize(
    ("vehicle", "height", "wall", "speed"), [("car", 1.6, 16.0, 5.0), ("robot", 0.25, 1.6, 0.4)]
)
def test_a_wall_is_an_obstacle_and_what_it_hides_is_unknown(vehicle, height, wall, speed, tmp_path):
    pair, settings = abreast(height, height / 3, x=0.1), PRESETS[vehicle]
    camera, (rows, _) = pair.aligned[0], np.indices((192, 480))
    below = (rows - camera.intrinsics[1, 2]) / camera.focal
    depth = np.minimum(height / np.maximum(below, 1e-6), wall - 0.1).astype(np.float32)
    found = Disparity(
        np.zeros((192, 480, 3), np.uint8),
        camera.focal * pair.baseline / depth,
        np.full_like(depth, 0.2),
        pair,
    )
    result = stereo_map(found, settings)

    def most_likely(x, y=0.0):
        return max(
            result.classes,
            key=lambda name: result.grid.lookup(result[name], np.array([[x, y]]), 0)[0],
        )

    expected = ["unknown", "drivable", "obstacle", "unknown", "unknown"]
    assert [
        *(most_likely(wall * share) for share in (-0.1, 0.7, 1, 1.4)),
        most_likely(0.2 * wall, 0.6 * wall),
    ] == expected
    plan = settings.planner.plan(result, speed)
    assert (
        plan.clear
        and wall / 4
        < plan.trajectory.poses[-1, 0]
        < wall - settings.planner.vehicle.footprint.front
    )

    unknown = result["unknown"] > 0.5
    assert (
        not result.seen[unknown].any()
        and (occupancy_grid(result).data[unknown.T.ravel()] == -1).all()
    )
    result.save(tmp_path / "map.npz")
    again = settings.planner.plan(bev.Result.load(tmp_path / "map.npz"), speed)
    assert again.clear and (again.trajectory.poses == plan.trajectory.poses).all()


def with_a_crate(scene, x):
    size = np.array([0.5, 0.75, 0.75])
    parts = np.array([((0, 0, size[2] / 2), size, (0.7, 0.5, 0.2), 0, 0, 0, 0.2)], PART)
    return replace(
        scene,
        things=[*scene.things, Thing("", size, parts)],
        poses=np.concatenate(
            [scene.poses, [scene.world_from_ego @ planar_pose(x + size[0] / 2, 0, 0)]]
        ),
        parts=np.concatenate([scene.parts, parts]),
        owners=np.append(scene.owners, len(scene.things)),
    )


@pytest.mark.parametrize(
    "x", [None, 4.2, 5.4], ids=["free", "only its top shows", "its foot is below the picture"]
)
def test_a_crate_nearer_than_the_nearest_ground_is_not_driven_into(model, x):
    pair = abreast(1.65, 0.54, (480, 128), x=1.1)  # the nearest ground is at x = 7.3 m
    scene = World((8, 0), 1).scene()
    images = [
        render(with_a_crate(scene, x) if x else scene, camera).image for camera in pair.cameras
    ]
    _, result = StereoMapper(model, PRESETS["car"]).map(*images, pair, upscale=1)
    travel = PRESETS["car"].planner.plan(result, 2.0).trajectory.poses[-1, 0]
    assert result.cameras == ("left", "right") and (travel < 0.5 if x else travel > 10)


def test_a_pair_with_a_black_or_a_frozen_camera_sees_nothing(model):
    pair = abreast(1.65, 0.54, (240, 96))
    scene = World((8, 0), 1).scene()
    before, after, later = (
        [render(scene, each.moved(planar_pose(x, 0, 0))).image for each in pair.cameras]
        for x in (0, 3, 6)
    )
    mapper = StereoMapper(model, PRESETS["car"])
    stream = [before, before, (after[0], before[1]), later, (later[0], 0 * later[1])]
    results = [mapper.map(*images, pair, upscale=1)[1] for images in stream]
    assert [bool(result.seen.any()) for result in results] == [True, True, False, True, False]
    assert not PRESETS["car"].planner.plan(results[-1], 2.0).clear


def test_a_kitti_pair_becomes_a_map_and_a_path(shared, cli, tmp_path):
    images = [
        shared / f"data/stereo/test/kitti2015/training/image_{side}/000046_10.png"
        for side in (2, 3)
    ]
    arguments = (
        *images,
        "--calibration",
        shared / "data/calibration/files/kitti/calib_cam_to_cam.txt",
        "--out",
        tmp_path,
    )
    assert "--mount" in cli("stereo", "map", *arguments)[1]
    assert cli("stereo", "map", *arguments, "--mount", "1.1,0,1.65", "--speed", 2)[0] == 0
    result = bev.Result.load(tmp_path / "000046_10.npz")
    assert (
        result["unknown"][:20].min() > 0.99
        and (result["drivable"] > 0.5).sum() > 500 < 10 * (result["obstacle"] > 0.5).sum()
    )
    assert json.loads((tmp_path / "000046_10.json").read_text())["clear"]
    assert json.loads(cli("plan", tmp_path / "000046_10.npz", "--speed", 2, "--json")[1])["clear"]


def test_training_then_export_and_folders(cli, tmp_path):
    assert (
        cli("stereo", "generate", tmp_path / "pairs", "--pairs", 2, "--size", "160x64", "--towns")[
            0
        ]
        == 0
    )
    quick = "train.steps=2 train.batch_size=2 augment.crop=128,64 max_disparity=64 --weights stereo".split()
    assert (
        cli("stereo", "train", "--data", tmp_path / "pairs", "--out", tmp_path / "run", *quick)[0]
        == 0
    )
    assert (
        cli("export", tmp_path / "run", "--size", "160x64", "--out", tmp_path / "stereo.onnx")[0]
        == 0
    )
    folders = tmp_path / "pairs/image_2", tmp_path / "pairs/image_3"
    for name, weights in (("a", "run"), ("b", "stereo.onnx")):
        options = "--weights", tmp_path / weights, "--upscale", 1, "--out", tmp_path / name
        assert cli("stereo", "disparity", *folders, *options)[0] == 0
    ours, exported = (read_scalars(tmp_path / name / "000001_10.pfm") for name in "ab")
    assert np.abs(ours - exported).mean() < 0.01
    too_far = "--weights", tmp_path / "stereo.onnx", "--max-disparity", 100
    assert (
        "export with --max-disparity"
        in cli("stereo", "disparity", *folders, *too_far, "--out", tmp_path / "c")[1]
    )
    write_picture(tmp_path / "small.png", np.zeros((10, 10, 3), np.uint8))
    assert (
        "one size"
        in cli(
            "stereo",
            "disparity",
            tmp_path / "small.png",
            folders[0] / "000000_10.png",
            "--out",
            tmp_path / "x.pfm",
        )[1]
    )
    assert (
        "a stereo model"
        in cli("predict", tmp_path / "stereo.onnx", tmp_path, "--out", tmp_path / "d")[1]
    )
