from dataclasses import replace

import cv2
import numpy as np
import pytest

import bev
from bev.calibration.health import CameraWatch, Thumbnail
from bev.datasets.opening import open_dataset
from bev.geometry.poses import planar_pose
from bev.geometry.stock_rigs import ring_rig
from bev.io.images import read_image
from bev.liftsplat.model import Model
from bev.planning import Planner
from bev.sim.render import render
from bev.sim.world import World

RIG = ring_rig()
FRONT = "CAM_FRONT"
SHAPE = (176, 384, 3)
STEP = 2.0  # metres between frames


@pytest.fixture(scope="module")
def drive():
    scene = World(3, 1).scene()
    poses = [planar_pose(STEP * index, 0, 0) for index in range(3)]
    return [
        {name: render(scene, camera.moved(pose)).image for name, camera in RIG.items()}
        for pose in poses
    ]


@pytest.fixture
def model(sim):
    return Model(sim.metadata, sim.engine)


@pytest.fixture(params=["bev", "ncnn script"])
def idle(request):
    """Feeds a stream to a new watch, and gives each frame's cameras that took no part."""
    if request.param == "ncnn script":
        working = (
            pytest.importorskip("tools.ncnn_example", reason="needs the `ncnn` extra")
            .Watch()
            .working
        )
    else:
        watch = CameraWatch()

        def working(images):
            return watch.working({name: Thumbnail.of(image) for name, image in images.items()})

    return lambda stream: [sorted(set(images) - set(working(images))) for images in stream]


def noisy(image, sigma, seed=0):
    return (
        (image + np.random.default_rng(seed).normal(0, sigma, (*SHAPE[:2], 1)))
        .clip(0, 255)
        .astype(np.uint8)
    )


def flat(level, sigma=0):
    return noisy(np.full(SHAPE, level), sigma)


def jpeg(image, quality):
    return cv2.imdecode(
        cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR
    )


def stamped(image, row=170, text="2027-01-04 15:50:40"):
    return cv2.putText(
        image.copy(), text, (5, row), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2
    )


def test_pictures_that_show_nothing(idle, drive):
    glare = (drive[0][FRONT] * 12.0).clip(0, 255).astype(np.uint8)
    dead = [
        flat(0),
        flat(4, 3),
        flat(16, 10),
        jpeg(flat(8, 5), 60),
        flat(128),
        flat(128, 10),
        flat(255),
        flat(250, 5),
    ]
    dead += [
        stamped(flat(0)),
        stamped(flat(5, 3), 22),
        stamped(flat(0), 95, "NO SIGNAL"),
        flat((0, 0, 255)),
        glare,
    ]
    assert idle({FRONT: image} for image in dead) == [[FRONT]] * len(dead)


def test_a_dark_scene_is_looked_at(idle, drive):
    assert idle([{name: noisy(image * 0.08, 2) for name, image in drive[0].items()}]) == [[]]


def test_no_real_camera_is_taken_for_dead(idle, shared):
    dataset = open_dataset(shared / "data/nuscenes")
    frames = map(dataset.frame, range(len(dataset)))
    stream = (
        {name: read_image(path, shrink=4) for name, path in frame.images.items()}
        for frame in frames
    )
    assert not any(idle(stream))


@pytest.mark.parametrize(
    "again",
    [np.copy, lambda image: jpeg(image, 60), lambda image: noisy(image, 2), stamped],
    ids=["exact", "compressed", "noisy", "with a clock"],
)
def test_a_picture_that_repeats_while_the_others_move(idle, drive, again):
    stuck = [images | {FRONT: again(drive[0][FRONT])} for images in drive[1:]]
    stream = [drive[0], stuck[0], *[stuck[1]] * 20, drive[2]]
    assert idle(stream) == [[], *[[FRONT]] * 21, []]


def test_half_of_the_cameras_may_freeze(idle, drive):
    names = sorted(RIG)[:3]
    assert idle([drive[0], drive[1] | {name: drive[0][name] for name in names}]) == [[], names]


def test_a_parked_car_has_no_frozen_camera(idle, drive):
    parked = drive[0]
    bus = {name: drive[2][name] for name in ("CAM_FRONT_LEFT", "CAM_BACK_LEFT")}
    keyframes = {name: jpeg(image, 30) for name, image in parked.items() if name != FRONT}
    cloud = {name: (image * 0.93).astype(np.uint8) for name, image in parked.items()}
    grain = [{name: noisy(image, 2, seed) for name, image in parked.items()} for seed in range(4)]
    assert not any(
        idle([parked, parked, parked | bus, parked, *[parked | keyframes] * 5, cloud, *grain])
    )


def test_an_exact_repeat_among_noisy_sensors_is_frozen_though_parked(idle, drive):
    grain = [{name: noisy(image, 2, seed) for name, image in drive[0].items()} for seed in range(4)]
    assert idle(images | {FRONT: grain[0][FRONT]} for images in grain) == [[], [], [], [FRONT]]


def test_editing_one_image_freezes_no_other(idle, drive):
    assert not any(idle(drive[0] | {FRONT: images[FRONT]} for images in drive * 2))


def test_of_two_cameras_one_new_picture_may_be_an_edit(idle, drive):
    stream = [
        {FRONT: drive[0][FRONT], "CAM_BACK": drive[index]["CAM_BACK"]} for index in (0, 1, 1, 2)
    ]
    assert idle(stream) == [[], [], [], [FRONT]]


@pytest.mark.parametrize("fault", ["missing", "black", "blinded", "frozen"])
def test_a_camera_that_did_not_look_takes_no_part(model, drive, caplog, fault):
    assert Planner().plan(model.predict(drive[0], RIG), 5).clear
    front = {"missing": None, "black": flat(3, 2), "blinded": flat(255), "frozen": drive[0][FRONT]}[
        fault
    ]
    result, again = (model.predict(drive[1] | {FRONT: front}, RIG) for _ in range(2))
    without = model.predict({name: image for name, image in drive[1].items() if name != FRONT}, RIG)
    assert result.cameras == without.cameras == tuple(name for name in RIG if name != FRONT)
    assert (result.probs == without.probs).all() and (result.probs == again.probs).all()
    assert result.grid.lookup(result.seen, np.array([[16, 0], [-16, 0]]), False).tolist() == [
        False,
        True,
    ]
    assert not Planner().plan(result, 5).clear
    assert caplog.text.count(f"'{FRONT}' is {fault}") == 1


def test_swapped_cameras_take_no_part(model, sighting):
    images = sighting[0].images
    result = model.predict(images | {FRONT: images["CAM_BACK"], "CAM_BACK": images[FRONT]}, RIG)
    assert (
        set(RIG) - set(result.cameras) == {FRONT, "CAM_BACK"}
        and not Planner().plan(result, 5).clear
    )


def test_with_no_working_camera_nothing_is_seen(model):
    for images in ({}, {FRONT: None}, {FRONT: flat(0)}):
        result = model.predict(images, RIG)
        assert not (
            result.cameras
            or result.seen.any()
            or result.blind.any()
            or Planner().plan(result, 5).clear
        )


def test_one_dashcam_is_frozen_once_the_pose_moves(model, sighting):
    frame = sighting[0].seen_by([FRONT])
    moves = [(0, 0, 0), (0.1, 0, 0), (1, 0, 0), (0, 0, 0.2)]
    frames = [
        replace(frame, world_from_ego=frame.world_from_ego @ planar_pose(*move)) for move in moves
    ]
    assert [model.predict_frame(each).cameras for each in frames] == [(FRONT,), (FRONT,), (), ()]


def test_predict_finds_a_frozen_camera_in_videos(drive, cli, tmp_path):
    RIG.save(tmp_path / "drive/rig.yaml")
    for name in RIG:
        writer = cv2.VideoWriter(
            str(tmp_path / f"drive/{name}.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 10, SHAPE[1::-1]
        )
        for images in drive:
            writer.write((drive[0] if name == FRONT else images)[name][..., ::-1].copy())
        writer.release()
    assert cli("predict", "sim", tmp_path / "drive", "--out", tmp_path / "out")[0] == 0
    results = map(bev.Result.load, sorted((tmp_path / "out").glob("*.npz")))
    assert [set(RIG) - set(result.cameras) for result in results] == [set(), {FRONT}, {FRONT}]
