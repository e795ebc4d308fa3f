import json
import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import InputError
from bev.datasets.opening import open_dataset
from bev.datasets.simulated import observe
from bev.geometry.poses import invert, planar_pose, random_rotation
from bev.geometry.stock_rigs import ring_rig
from bev.sim.world import World
from bev.structures.boxes import NO_ID, Boxes
from tests.datasets.downloads import make_tables, row, write

RIG = ring_rig((32, 18)).subset(["CAM_FRONT", "CAM_BACK"])
CAR = {"category": "car", "centre": [12.0, -3.1, 0.8], "size": [4.5, 1.9, 1.6], "yaw": 0.1}


@given(st.integers(0, 1000))
def test_velocities_turn_with_their_boxes(seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(3, 3))
    boxes = Boxes.of(centres, np.ones((3, 3)), [0, 1, 2], list("abc"), velocities=centres[:, :2])
    later = Boxes.of(centres * (2, 2, 1), boxes.sizes, boxes.yaws, boxes.categories)
    pose = planar_pose(*rng.normal(size=3)) @ random_rotation(20, rng)
    moved = boxes.moved(pose)
    np.testing.assert_allclose(moved.velocities, later.moved(pose).centres - moved.centres)
    np.testing.assert_allclose(moved.moved(invert(pose)).velocities, boxes.velocities, atol=1e-12)
    assert np.isnan(later.moved(pose).velocities).all() and not later.hidden.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"centres": [1, 2, 3]}, r"centres must have the shape \(n, 3\)"),
        ({"categories": "car"}, "categories must have the shape"),
        ({"yaws": [90]}, "radians"),
        ({"sizes": [[4, 0, 1]]}, "positive size"),
        ({"ids": ["a"]}, "whole numbers"),
        ({"visibility": [True]}, "share"),
        ({"scores": [87]}, "between 0 and 1"),
    ],
)
def test_impossible_boxes_are_refused(change, message):
    good = {"centres": [[1, 2, 3]], "sizes": [[4, 2, 1]], "yaws": [0], "categories": ["car"]}
    with pytest.raises(InputError, match=message):
        Boxes.of(**good | change)


def test_nuscenes_times_pasts_and_tracks(tmp_path):
    tables = make_tables(frames=4)
    row(tables, "sample", "scene-0001.3")["timestamp"] += 2_000_000
    dataset = open_dataset(write(tmp_path / "v1.0-mini", tables))
    frame = pickle.loads(pickle.dumps(dataset)).frame(5)
    assert (frame.time, frame.scene, frame.has_pose) == (1_533_000_060.5, "scene-0003", True)
    assert [dataset.past(index).tolist() for index in (2, 3, 4, 6)] == [[0, 1], [], [], [4, 5]]
    speeds = [dataset.annotations(index).boxes.velocities[0, 0] for index in range(8)]
    np.testing.assert_allclose(speeds, [8, 8, 8 / 3, np.nan, 8, 8, 8, 8])
    assert dataset.annotations(0).boxes.visibility.tolist() == [0.9]


def test_velocities_are_in_seconds_whatever_the_tables_unit(tmp_path):
    tables = make_tables()
    for sample in tables["sample"]:
        sample["timestamp"] *= 1000
    boxes = open_dataset(write(tmp_path / "v1.0-mini", tables)).annotations(1).boxes
    assert boxes.velocities[0, 0] == pytest.approx(8, rel=1e-4)


def test_an_instance_that_is_twice_in_a_frame_is_no_object(tmp_path):
    tables = make_tables(categories=("car", "bus"))
    row(tables, "sample_annotation", "scene-0001.1.bus")["instance_token"] = "car"
    boxes = open_dataset(write(tmp_path / "v1.0-mini", tables)).annotations(0).boxes
    assert boxes.ids.tolist() == [NO_ID, 1]
    np.testing.assert_allclose(boxes.velocities[:, 0], [np.nan, 8])


def test_the_simulator_s_velocities_are_how_its_boxes_move():
    world = World(4, 10)
    world.advance(9)
    frame, annotations = observe(world, RIG)
    boxes = annotations.boxes
    world.advance(1e-4)
    later = world.scene().boxes()
    assert frame.time == 9 and frame.has_pose and (later.ids == boxes.ids).all()
    np.testing.assert_allclose((later.centres - boxes.centres) / 1e-4, boxes.velocities, atol=0.3)
    speeds = np.linalg.norm(boxes.velocities, axis=1)
    assert speeds.max() > 5 and speeds[boxes.categories == "human.pedestrian.adult"].max() > 1


def test_the_simulator_s_files_keep_identity_and_velocity(simulated):
    dataset = open_dataset(simulated)
    world = World((77, 0), 7.5)
    for _ in range(5):
        world.advance(0.5)
    frame, annotations = observe(world, RIG)
    true = annotations.boxes.moved(invert(frame.world_from_ego))
    read = dataset.annotations(5).boxes.moved(invert(dataset.frame(5).world_from_ego))
    same = np.linalg.norm(read.centres[:, None] - true.centres, axis=2).argmin(axis=1)
    errors = np.linalg.norm(read.velocities - true.velocities[same], axis=1)
    assert np.nanquantile(errors, 0.9) < 0.2 and np.nanmax(np.abs(read.velocities)) > 3
    assert dataset.frame(5).time - dataset.frame(0).time == frame.time
    assert len(np.intersect1d(read.ids, dataset.annotations(6).boxes.ids)) > 0.8 * len(read)


def record(folder, stems):
    for camera in RIG:
        (folder / camera).mkdir()
        for stem in stems:
            (folder / camera / f"{stem}.png").touch()
    return open_dataset(folder, RIG)


@pytest.mark.parametrize(
    ("stems", "first"),
    [
        (["0.25", "0.35"], 0.25),
        (["1700000000.25", "1700000000.35"], 1700000000.25),
        (["img_1700000000250", "img_1700000000350"], 1700000000.25),
        (["1700000000250000", "1700000000350000"], 1700000000.25),
        (["1700000000250000000", "1700000000350000000"], 1700000000.25),
        (["000001", "000002"], None),
        (["20240131093059900", "20240131093100000"], 1706693459.9),
        (["1500000000", "1600000000"], None),  # nanoseconds since a robot started
    ],
)
def test_times_from_file_names(tmp_path, stems, first):
    dataset = record(tmp_path, stems)
    times = [dataset.frame(index).time for index in range(2)]
    assert times == (pytest.approx([first, first + 0.1], abs=1e-5) if first else [None, None])
    assert dataset.past(1).tolist() == [0] and dataset.frame(0).scene == tmp_path.name
    assert not dataset.frame(0).has_pose and dataset.ego_poses() is None


def test_times_from_video(tmp_path):
    for camera, rate in zip(RIG, (5, 10), strict=True):
        path = str(tmp_path / f"{camera}.avi")
        video = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), rate, (32, 18))
        for _ in range(rate):
            video.write(np.zeros((18, 32, 3), np.uint8))
        video.release()
    np.testing.assert_allclose(open_dataset(tmp_path, RIG).timeline.times, np.arange(10) / 10)


def test_box_files_may_have_ids_velocities_and_scores(tmp_path):
    (tmp_path / "boxes").mkdir()
    tracked = CAR | {"id": 7, "velocity": [8.2, 0.1], "score": 0.9}
    files = {
        "1": [tracked, CAR, CAR | {"id": "van-a"}, CAR | {"id": 0}, CAR | {"id": 0}],
        "2": [CAR | {"id": "van-a"}, CAR | {"id": "7", "velocity": None}],
    }
    for name, boxes in files.items():
        (tmp_path / f"boxes/{name}.json").write_text(json.dumps(boxes))
    dataset = record(tmp_path, files)
    first, second = (dataset.annotations(index).boxes for index in range(2))
    assert first.ids.tolist() == [7, NO_ID, second.ids[0], NO_ID, NO_ID]
    assert second.ids[0] > 7 == second.ids[1]
    np.testing.assert_equal(first.velocities[:2, :2], [[8.2, 0.1], [np.nan, np.nan]])
    np.testing.assert_equal(first.scores[:2], [0.9, np.nan])
