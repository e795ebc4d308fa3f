import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

import bev
from bev import Grid, InputError, Rig
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import (
    interpolate_poses,
    invert,
    make_pose,
    mounted,
    planar_pose,
    quaternion_wxyz,
)
from bev.io.pictures import video_writer, write_picture
from bev.planning.driven import DrivenPaths
from bev.structures.classes import class_table
from bev.videodepth.results import write_trajectory

EPOCH = 1.7e9
HEADER = "time,x,y,z,qw,qx,qy,qz"
TIMES = np.arange(12) / 10
LOGGED = np.arange(-5, 70) / 50
LENS = intrinsic_matrix(40, 40, 31.5, 15.5)
RIG = Rig(
    {
        "front": Camera((64, 32), LENS, mounted((1.5, 0.1, 1.5), 0.02, 0.1)),
        "back": Camera((64, 32), LENS, mounted((-0.5, 0, 1.2), np.pi, 0.2)),
    }
)


def driven(times):
    """A left bend of 40 m radius at 10 m/s."""
    yaw = 0.6 + np.asarray(times) / 4
    return planar_pose(500 + 40 * np.sin(yaw), -300 - 40 * np.cos(yaw), yaw, 7.0)


def rows(times, poses):
    return [[t, *pose[:3, 3], *quaternion_wxyz(pose)] for t, pose in zip(times, poses, strict=True)]


def table(values, header=HEADER):
    return "\n".join([header, *(",".join(map(str, row)) for row in values)]) + "\n"


def drive(folder, text=None, stamped=True, rig=RIG, name="poses.csv"):
    """The back camera fires 30 ms after the front one. Images are never opened."""
    rig.save(folder / "rig.yaml")
    for camera, delay in zip(rig, (0, 0.03), strict=False):
        (folder / camera).mkdir(exist_ok=True)
        for number, time in enumerate(TIMES):
            stem = f"{EPOCH + time + delay:.6f}" if stamped else f"{number:06d}"
            (folder / camera / f"{stem}.png").touch()
    if text is not None:
        (folder / name).write_text(text, encoding="utf-8", newline="")
    return open_dataset(folder)


def tum(folder, times, poses, first_line="", **options):
    write_trajectory(folder / "trajectory.txt", poses, times)
    text = first_line + (folder / "trajectory.txt").read_text()
    return drive(folder, text, name="trajectory.txt", **options)


def from_start(poses):
    return invert(poses[0]) @ poses


@given(st.integers(0, 2**32 - 1))
def test_interpolation_is_scipys(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.1, 1, 6))
    rotations = Rotation.from_quat(rng.normal(size=(6, 4)))
    positions = rng.normal(size=(6, 3))
    at = np.append(rng.uniform(times[0], times[-1], 9), times)
    poses = interpolate_poses(times, make_pose(rotations.as_matrix(), positions), at)
    assert poses[:, :3, :3] == pytest.approx(Slerp(times, rotations)(at).as_matrix(), abs=1e-9)
    assert poses[:, 1, 3] == pytest.approx(np.interp(at, times, positions[:, 1]))


def test_motion_goes_on_beyond_the_ends_only_as_far_as_asked():
    poses = planar_pose([0, 1], 0, np.array([0, 0.1]))
    assert interpolate_poses([0, 1], poses, [-3, 3]) == pytest.approx(poses)
    expected = planar_pose([-0.5, 1.5], 0, np.array([-0.05, 0.15]))
    assert interpolate_poses([0, 1], poses, [-3, 3], reach=0.5) == pytest.approx(expected)


def test_each_camera_is_placed_at_its_own_exposure(tmp_path):
    dataset = drive(tmp_path, table(rows(EPOCH + LOGGED, driven(LOGGED))))
    for index, time in enumerate(TIMES):
        frame = pickle.loads(pickle.dumps(dataset)).frame(index)
        assert frame.time - EPOCH == pytest.approx(time, abs=1e-5)
        assert frame.world_from_ego == pytest.approx(driven(time), abs=1e-3)
        assert frame.exposure_poses["front"] == pytest.approx(driven(time), abs=1e-3)
        assert frame.exposure_poses["back"] == pytest.approx(driven(time + 0.03), abs=1e-3)


PLAIN = rows(EPOCH + LOGGED, driven(LOGGED))
TEXT = table(PLAIN)
SAME = {
    "spreadsheet": "\ufeff" + TEXT.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "spaces": TEXT.replace(",", " , "),
    "tabs": TEXT.replace(",", "\t"),
    "title and empty rows": "Drive 3, Monday\n\n" + TEXT + ",,,,,,,\n",
    "backwards and repeated": table(PLAIN[::-1] + PLAIN[:2]),
    "other columns": table(
        [[*row[:0:-1], "ok", row[0]] for row in PLAIN], "QZ,QY,QX,QW,Z (m),Y (m),X (m),Fix,Time (s)"
    ),
    "nanoseconds": table([[round(row[0] * 1e9), *row[1:]] for row in PLAIN]),
    "milliseconds": table([[round(row[0] * 1e3), *row[1:]] for row in PLAIN], "#" + HEADER),
    "tum": table([[*row[:4], *row[5:], row[4]] for row in PLAIN], "").replace(",", " "),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_same_poses(tmp_path, form):
    poses = drive(tmp_path, SAME[form], name="Poses.CSV").timeline.world_from_ego
    assert poses == pytest.approx(driven(TIMES), abs=1e-3)


def named(names, times=TIMES, header="frame," + HEADER):
    values = rows(times, driven(TIMES))
    return table([[name, *row] for name, row in zip(names, values, strict=True)], header)


WRONG = {
    "xyzw, in the columns of wxyz": table([[*row[:4], *row[5:], row[4]] for row in PLAIN]),
    "inverted": table(rows(EPOCH + LOGGED, invert(driven(LOGGED)))),
    "a camera's": table(rows(EPOCH + LOGGED, driven(LOGGED) @ RIG["front"].ego_from_camera)),
    "in metres": table([[row[0], *np.multiply(row[1:4], 1000), *row[4:]] for row in PLAIN]),
    "run from -0.100 to 1.380 s": table(rows(LOGGED, driven(LOGGED))),
    "time_ms": named(range(12), TIMES * 1000),
    "no column qw, qx, qy, qz": table([row[:5] for row in PLAIN], "time,x,y,z,yaw"),
    "line 3: y is 'n/a'": table([PLAIN[0], [EPOCH, 0, "n/a", 0, 1, 0, 0, 0]]),
    "line 2: the quaternion's length is 0": table([[EPOCH, *[0] * 7]]),
    "line 2 has 9 values": table([[*PLAIN[0], 5]]),
    "lines 2 and 3 differ, but have the same time": table([[EPOCH, *row[1:]] for row in PLAIN]),
    "expected the header": table(PLAIN, ""),
    "no poses": HEADER,
    "no row names a frame": named("abcdefghijkl"),
    "did you mean 'front'": "# pose of: frnt\n" + TEXT,
    "no scale": "# scale: none\n" + TEXT,
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(InputError, match=r"poses\.csv: ") as refusal:
        drive(tmp_path, WRONG[cause])
    assert cause in str(refusal.value)


def test_xyzw_is_found_where_it_looks_like_reversing(tmp_path):
    text = table([[EPOCH + time, 10 * time, 0, 0, 0, 0, 0, 1] for time in LOGGED])
    with pytest.raises(InputError, match=r"backwards.*xyzw"):
        drive(tmp_path, text)
    assert drive(tmp_path, "# pose of: ego\n" + text).frame(0).world_from_ego[0, 0] == -1


@pytest.mark.parametrize("velocity", [(-2, 0), (0, 0)])
def test_a_vehicle_may_reverse_or_stand(tmp_path, velocity):
    poses = planar_pose(*np.outer(velocity, LOGGED), 0 * LOGGED)
    dataset = drive(tmp_path, table(rows(EPOCH + LOGGED, poses)))
    assert dataset.frame(10).world_from_ego[:2, 3] == pytest.approx(velocity, abs=1e-4)


@pytest.mark.parametrize("form", ["{:06d}", "{}", "{}.0", "front/{:06d}.png"])
def test_rows_find_their_frames_by_name_or_number(tmp_path, form):
    text = named(map(form.format, range(12)), TIMES * 1000, "frame,time_ms,x,y,z,qw,qx,qy,qz")
    _, times, poses = drive(tmp_path, text, stamped=False).timeline
    assert times == pytest.approx(TIMES) and poses == pytest.approx(driven(TIMES))


def test_rows_that_cannot_be_matched_for_certain_are_refused(tmp_path):
    with pytest.raises(InputError, match="count from 1, and the images from 0"):
        drive(tmp_path, named(range(1, 13)), stamped=False)
    with pytest.raises(InputError, match="add the column `frame`"):
        drive(tmp_path, TEXT, stamped=False)
    with pytest.raises(InputError, match="000001 is not later than frame 000000"):
        drive(tmp_path, named(range(12), TIMES[::-1]), stamped=False)


def test_named_rows_keep_the_cameras_delays(tmp_path):
    frame = drive(tmp_path, named(f"{EPOCH + time:.6f}" for time in TIMES)).frame(11)
    assert frame.time == pytest.approx(1.1)
    assert frame.exposure_poses["back"] == pytest.approx(driven(1.13), abs=0.01)


def test_frames_beyond_the_log_have_no_pose_and_spoil_no_others(tmp_path, caplog):
    dataset = drive(tmp_path, table(PLAIN[18:]))
    assert [dataset.frame(index).has_pose for index in range(5)] == [False] * 3 + [True] * 2
    assert "no pose for frames 1700000000.000000 to 1700000000.200000" in caplog.text
    speeds = DrivenPaths.of(*dataset.ego_poses(), dataset.scenes).ego_states[:, 0]
    assert np.isnan(speeds[:4]).all() and speeds[5:] == pytest.approx(10, abs=0.01)


def test_no_pose_is_made_up_across_a_gap(tmp_path):
    times = np.array([-0.1, 0, 0.1, 0.2, 2, 2.1])
    dataset = drive(tmp_path, table(rows(EPOCH + times, driven(times))))
    assert [index for index in range(12) if dataset.frame(index).has_pose] == [0, 1, 2]


@pytest.mark.parametrize("camera", RIG)
@pytest.mark.parametrize("world", ["first camera", "upright"])
def test_a_cameras_trajectory_gives_the_egos_poses(tmp_path, camera, world):
    path = driven(TIMES) @ RIG[camera].ego_from_camera
    anchored = from_start if world == "first camera" else np.asarray
    poses = tum(tmp_path, EPOCH + TIMES, anchored(path)).timeline.world_from_ego
    assert poses == pytest.approx(anchored(driven(TIMES)), abs=1e-3)


def test_odometry_from_the_origin_is_the_egos(tmp_path):
    path = from_start(driven(TIMES))
    assert tum(tmp_path, EPOCH + TIMES, path).timeline.world_from_ego == pytest.approx(
        path, abs=1e-3
    )


def test_a_stereo_pair_must_say_whose_path_it_is(tmp_path):
    right = Camera((64, 32), LENS, mounted((1.5, -0.4, 1.5), 0.02, 0.1))
    rig = Rig({"left": RIG["front"], "right": right})
    path = from_start(driven(TIMES) @ right.ego_from_camera)
    with pytest.raises(InputError, match="path of left or right"):
        tum(tmp_path, EPOCH + TIMES, path, rig=rig)
    poses = tum(tmp_path, EPOCH + TIMES, path, "# pose of: right\n", rig=rig).timeline[2]
    assert poses == pytest.approx(from_start(driven(TIMES)), abs=1e-3)


def test_frame_numbers_in_a_trajectory_are_not_seconds(tmp_path):
    path = from_start(driven(TIMES) @ RIG["front"].ego_from_camera)
    frame = tum(tmp_path, None, path, stamped=False).frame(5)
    assert frame.time is None
    assert frame.world_from_ego == pytest.approx(from_start(driven(TIMES))[5], abs=1e-3)


def test_a_video_takes_poses_at_its_frames_times(tmp_path):
    with video_writer(tmp_path / "front.mp4", 10) as append:
        for _ in TIMES:
            append(np.zeros((32, 64, 3), np.uint8))
    (tmp_path / "poses.csv").write_text(table(rows(LOGGED, driven(LOGGED))))
    assert open_dataset(tmp_path, RIG).timeline[2] == pytest.approx(driven(TIMES), abs=1e-3)


def test_poses_leave_the_labels_where_they_were(tmp_path):
    box = {"category": "car", "centre": [10.1, 4.1, 0.8], "size": [4, 2, 1.6], "yaw": 0.3}
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes/000004.json").write_text(json.dumps([box | {"velocity": [3, 0]}]))
    picture = np.zeros((200, 200, 3), np.uint8)
    picture[:100, :50] = 255
    write_picture(tmp_path / "labels/drivable/000004.png", picture)
    drawn = []
    for text in (None, named(range(12))):
        dataset = drive(tmp_path, text, stamped=False)
        labelled = (dataset.frame(4), dataset.annotations(4), class_table(["car", "drivable"]))
        drawn.append(draw_labels(*labelled, Grid(), PROTOCOLS["exact"]))
    assert (drawn[0] == drawn[1]).all() and drawn[1].any(axis=(1, 2)).all()
    boxes = dataset.annotations(4).boxes
    assert boxes.centres[0] == pytest.approx((driven(0.4) @ [*box["centre"], 1])[:3])
    assert boxes.velocities[0] == pytest.approx(3 * driven(0.4)[:3, 0])


def test_a_recording_takes_depth_labels_and_trains_the_cost_map(cli, tmp_path):
    data = tmp_path / "data"
    RIG.save(data / "rig.yaml")
    times = np.arange(14) / 2
    image = np.random.default_rng(0).integers(0, 255, (32, 64, 3), np.uint8)
    (data / "train/boxes").mkdir(parents=True)
    box = {"category": "car", "centre": [10, 0, 0.8], "size": [4, 2, 1.6], "yaw": 0}
    for number in range(len(times)):
        write_picture(data / f"train/front/{number}.png", np.roll(image, number, axis=1))
        (data / f"train/boxes/{number}.json").write_text(json.dumps([box]))
    (data / "train/poses.csv").write_text(table(rows(times, driven(times))))
    shutil.copytree(data / "train/front", data / "val/front")
    shutil.copytree(data / "train/boxes", data / "val/boxes")
    for number in range(1, len(times)):
        (data / f"val/front/{number}.png").unlink()

    quick = ["pretrained=false", "pixels=2048", "train.steps=2", "train.batch_size=1"]
    assert cli("depth", "--data", data, "--out", data / "depth", *quick)[0] == 0
    assert (data / "depth/front/train_13.png").is_file()
    assert set(open_dataset(data).scenes) == {"train", "val"}, "depth labels are no recording"

    quick = ["model.pretrained=false", "train.steps=2", "train.batch_size=1", "templates=2"]
    options = [
        "classes=car",
        "grid.cell=2",
        "data.depth=depth",
        "loss.depth=1",
        "loss.plan=1",
        *quick,
    ]
    assert cli("train", "fast", "--data", data, "--out", tmp_path / "run", *options)[0] == 0
    assert bev.load(tmp_path / "run/model.safetensors").predict({"front": image}).cost is not None
