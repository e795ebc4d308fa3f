import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from bev.datasets.kitti import open_kitti
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.datasets.splits import choose_splits
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.geometry.poses import invert
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.samples import Samples
from bev.structures.classes import class_table
from bev.structures.frame import IGNORED

# A car whose sensors are square to the road, with a camera a quarter of KITTI's size.
SIZE = (310, 94)
LEFT = "180 0 155 10.8 0 180 43 0 0 0 1 0"  # 0.06 m left of camera 0
RIGHT = "180 0 155 -86.4 0 180 43 0 0 0 1 0"
EYE = "1 0 0 0 1 0 0 0 1"
OBJECT_CALIBRATION = (
    f"P2: {LEFT}\nP3: {RIGHT}\nR0_rect: {EYE}\n"
    "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.08 1 0 0 -0.27\n"
    "Tr_imu_to_velo: 1 0 0 -0.81 0 1 0 0.32 0 0 1 -0.8\n\n"
)
LABELS = (
    "Car 0.00 0 0 0 0 1 1 1.5 1.8 4.0 -3.0 1.65 18.92 -1.2\n"
    "Misc 0.00 2 0 0 0 1 1 1.5 2.0 2.0 4.0 1.65 10.92 0\n"
    "DontCare -1 -1 -10 170 43 190 49 -1 -1 -1 -1000 -1000 -1000 -10\n"
)
DATE = "2011_09_26"
DRIVE = f"{DATE}_drive_0001_sync"
DEGREES_A_METRE = np.degrees(1 / 6378137)
GRID = Grid()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_image(path, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 255, (*size[::-1], 3), np.uint8)
    Image.fromarray(noise).save(path)


def write_scan(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.array([[10, 2, -1.73, 0.5], [1, 0, -0.5, 0.1]], "<f4").tofile(path)


def write_objects(root, testing=True):
    for part in ("training", "testing")[: 1 + testing]:
        for stem in ("000000", "000001", "000002"):
            write_image(root / part / "image_2" / f"{stem}.png")
            write(root / part / "calib" / f"{stem}.txt", OBJECT_CALIBRATION)
            if part == "training":
                write(root / part / "label_2" / f"{stem}.txt", LABELS)
    return root


def write_calibration(date):
    projections = {0: LEFT, 1: RIGHT, 2: LEFT, 3: RIGHT}
    cameras = [f"S_rect_0{n}: 310 94\nP_rect_0{n}: {each}\n" for n, each in projections.items()]
    start = f"calib_time: 09-Jan-2012 13:57:47\nR_rect_00: {EYE}\n"
    write(date / "calib_cam_to_cam.txt", start + "".join(cameras))
    write(date / "calib_velo_to_cam.txt", "R: 0 -1 0 0 0 -1 1 0 0\nT: 0 -0.08 -0.27\n")
    write(date / "calib_imu_to_velo.txt", f"R: {EYE}\nT: -0.81 0.32 -0.8\n")


def tracklet(kind, first, places):
    poses = "".join(
        f"<item><tx>{x}</tx><ty>{y}</ty><tz>-1.73</tz><rz>0.25</rz><occlusion>0</occlusion></item>"
        for x, y in places
    )
    return (
        f"<item><objectType>{kind}</objectType><h>1.5</h><w>1.8</w><l>4</l>"
        f"<first_frame>{first}</first_frame><poses><count>{len(places)}</count>{poses}</poses></item>"
    )


def write_drive(drive, cameras=("image_00", "image_02", "image_03")):
    """Northwards at 10 m/s, past a parked car and behind a cyclist who does 5 m/s."""
    for sensor in (*cameras, "oxts"):
        late = 20_000_000 if sensor == "oxts" else 0  # nanoseconds
        stamps = [f"2011-09-26 13:04:32.{n * 100_000_000 + late:09}\n" for n in range(4)]
        write(drive / sensor / "timestamps.txt", "".join(stamps))
    for number in range(4):
        for camera in cameras:
            write_image(drive / camera / "data" / f"{number:010}.png")
        values = [49 + number * DEGREES_A_METRE, 8.4, 112, 0, 0, np.pi / 2, *[0] * 24]
        write(drive / "oxts/data" / f"{number:010}.txt", " ".join(map(str, values)))
    parked = tracklet("Car", 0, [(20 - n, 3) for n in range(4)])
    cyclist = tracklet("Cyclist", 1, [(12 - n / 2, -2) for n in range(3)])
    tracklets = f"<tracklets><count>2</count>{parked}{cyclist}</tracklets>"
    write(drive / "tracklet_labels.xml", f"<boost_serialization>{tracklets}</boost_serialization>")
    return drive


@pytest.fixture
def drive(tmp_path):
    write_calibration(tmp_path / "raw" / DATE)
    return write_drive(tmp_path / "raw" / DATE / DRIVE)


@pytest.fixture
def objects(tmp_path):
    return write_objects(tmp_path / "object")


def at(layer, x, y):
    return layer.flat[GRID.cells(np.array([x, y]))]


def test_objects_come_in_the_ego_frame(objects):
    write_scan(objects / "training/velodyne/000000.bin")
    write_image(objects / "training/image_3/000000.png")
    dataset = open_dataset(objects)
    frame = dataset.frame(0)
    np.testing.assert_allclose(frame.rig["image_2"].position, [1.08, 0.06, 1.65])
    np.testing.assert_allclose(frame.rig["image_3"].position, [1.08, -0.48, 1.65])
    boxes = dataset.annotations(0).boxes
    np.testing.assert_allclose(boxes.centres[0], [20, 3, 0.75])
    np.testing.assert_allclose(boxes.sizes[0], [4, 1.8, 1.5])
    assert boxes.yaws[0] == pytest.approx(1.2 - np.pi / 2)
    assert boxes.ignored.tolist() == boxes.hidden.tolist() == [False, True]
    np.testing.assert_allclose(dataset.lidar(0), [[10.81, 2, 0]], atol=1e-6)
    assert dataset.lidar(1) is None
    assert not frame.has_pose and not len(dataset.past(2))
    assert dataset.annotations(3).boxes is None
    assert pickle.loads(pickle.dumps(dataset)).frame(3).name == "testing_000000"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_the_view_counts(objects, protocol):
    dataset = open_dataset(objects)
    arguments = dataset.frame(0), dataset.annotations(0), class_table(["car"]), GRID
    [cars] = draw_labels(*arguments, PROTOCOLS[protocol])
    assert at(cars, 20, 3) == 1
    assert at(cars, 30, 0) == at(cars, 45, 30) == 0
    assert at(cars, -10, 0) == at(cars, 10, 12) == IGNORED
    assert at(cars, 12, -4) == IGNORED  # Misc
    # The DontCare is 6 pixels tall, as a car is at 45 m.
    assert at(cars, 45, -6) == IGNORED
    assert at(cars, 22, -3) == at(cars, 45, -12) == 0
    [mirrored] = draw_labels(*arguments, PROTOCOLS[protocol], np.diag([-1.0, -1, 1, 1]))
    assert at(mirrored, -45, 6) == IGNORED
    assert at(mirrored, -45, -6) == 0


def test_image_sets_are_the_splits(objects):
    training, scored = choose_splits(open_dataset(objects))
    assert (training.name, training.indices.tolist(), scored) == ("training", [0, 1, 2], None)
    write(objects.parent / "ImageSets/train.txt", "000000\r\n000002\r\n007000\r\n")
    write(objects.parent / "ImageSets/val.txt", "000001")
    write(objects.parent / "ImageSets/test.txt", "000000\n")
    for root in (objects.parent, objects, objects / "training"):
        training, scored = choose_splits(open_dataset(root))
        assert (training.indices.tolist(), scored.indices.tolist()) == ([0, 2], [1])
    assert open_dataset(objects).select("test").tolist() == [3]


def test_a_drive_has_times_poses_and_tracks(drive):
    write_scan(drive / "velodyne_points/data/0000000002.bin")
    dataset = open_dataset(drive)
    times, poses = dataset.ego_poses()
    np.testing.assert_allclose(times - 1317042272, [0, 0.1, 0.2, 0.3], atol=1e-6)
    # Each image is taken 20 ms before its pose, by a unit that is 0.32 m left of the ego.
    expected = [[0.32, number - 0.2, np.pi / 2] for number in range(4)]
    np.testing.assert_allclose(poses, expected, atol=1e-4)
    frame = dataset.frame(2)
    assert list(frame.images) == list(frame.exposure_poses) == ["image_02", "image_03"]
    assert dataset.annotations(0).boxes.ids.tolist() == [0]
    boxes = dataset.annotations(2).boxes.moved(invert(frame.world_from_ego))
    assert boxes.ids.tolist() == [0, 1]
    assert class_table(["vehicle"])[0].covers(boxes.categories).all()
    np.testing.assert_allclose(boxes.centres, [[18.81, 3, 0.75], [12.31, -2, 0.75]], atol=1e-4)
    np.testing.assert_allclose(boxes.yaws, 0.25)
    np.testing.assert_allclose(boxes.velocities, [[0, 0, 0], [5, 0, 0]], atol=1e-3)
    np.testing.assert_allclose(dataset.lidar(2), [[-1.68, 12.61, -0.93]], atol=1e-4)
    [cars] = draw_labels(
        frame, dataset.annotations(2), class_table(["car"]), GRID, PROTOCOLS["exact"]
    )
    assert [at(cars, 19, 3), at(cars, 30, 0), at(cars, 0, 20)] == [1, 0, IGNORED]


def test_a_drive_a_date_or_the_root_may_be_named(drive, monkeypatch):
    other = write_drive(drive.with_name(f"{DATE}_drive_0002_sync"), ["image_00"])
    (other / "tracklet_labels.xml").unlink()
    shutil.rmtree(other / "oxts")
    write_drive(drive.with_name(f"{DATE}_drive_0001_extract"), ["image_02"])
    for root in drive.parents[0], drive.parents[1], drive.parents[2]:
        dataset = open_dataset(root)
        assert list(dataset.splits()) == [DRIVE, other.name]
        assert dataset.frame(1).name == f"{DRIVE}_0000000001"
        assert list(dataset.frame(4).images) == ["image_00"]
        assert dataset.annotations(4).boxes is None and not dataset.frame(4).has_pose
    monkeypatch.chdir(drive)
    assert open_dataset(".").frame(1).name == f"{DRIVE}_0000000001"
    with pytest.raises(InputError, match="unsynced"):
        open_dataset(drive.with_name(f"{DATE}_drive_0001_extract"))


def test_lost_frames_shift_nothing(drive):
    whole = open_dataset(drive).frame(3)
    for camera in ("image_02", "image_03"):
        (drive / camera / "data/0000000001.png").unlink()
        lines = (drive / camera / "timestamps.txt").read_text().splitlines()
        write(drive / camera / "timestamps.txt", "\n".join([lines[0], "", *lines[2:]]))
    dataset = open_dataset(drive)
    frame = dataset.frame(2)
    assert (frame.name, frame.time) == (whole.name, whole.time)
    np.testing.assert_allclose(frame.world_from_ego, whole.world_from_ego, atol=1e-4)
    np.testing.assert_allclose(dataset.annotations(1).boxes.velocities[:, 1], [0, 5], atol=1e-3)


def test_archives_may_each_have_a_folder(tmp_path):
    raw = tmp_path / "a"
    write_calibration(raw / f"{DATE}_calib" / DATE)
    drive = write_drive(raw / DRIVE / DATE / DRIVE)
    (raw / "tracklets" / DATE / DRIVE).mkdir(parents=True)
    shutil.move(drive / "tracklet_labels.xml", raw / "tracklets" / DATE / DRIVE)
    assert len(open_dataset(raw).annotations(1).boxes) == 2

    objects = write_objects(tmp_path / "b", testing=False)
    for name in ("image_2", "calib", "label_2"):
        (objects / f"data_object_{name}/training").mkdir(parents=True)
        shutil.move(objects / "training" / name, objects / f"data_object_{name}/training")
    assert len(open_dataset(objects).annotations(1).boxes) == 2


def test_other_data_is_left_alone(objects, recording, tmp_path):
    write_image(tmp_path / "stereo/training/image_2/000000_10.png")
    for path in (recording, recording / "rig.yaml", tmp_path / "stereo", tmp_path / "absent"):
        assert open_kitti(path, None) is None
    assert open_kitti(objects, ring_rig()) is None


def test_what_is_ambiguous_or_missing_is_named(drive, objects):
    with pytest.raises(InputError, match=r"KITTI raw .* and KITTI object"):
        open_dataset(objects.parent)
    with pytest.raises(InputError, match="leave out --rig"):
        open_dataset(drive, ring_rig())
    (drive.parent / "calib_imu_to_velo.txt").unlink()
    with pytest.raises(InputError, match="no calib_imu_to_velo"):
        open_dataset(drive).frame(0)
    shutil.rmtree(objects / "training/calib")
    with pytest.raises(InputError, match="data_object_calib"):
        open_dataset(objects)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("object/training/label_2/000000.txt", " 18.92", "", "line 1: expected 14 numbers"),
        ("object/training/label_2/000000.txt", "18.92", "18,92", "line 1: .*18,92"),
        ("object/training/label_2/000000.txt", "1.8 4.0", "-1 4.0", "positive size"),
        ("object/training/calib/000000.txt", "R0_rect", "R1_rect", "no 'R0_rect'"),
        ("object/training/calib/000000.txt", "P2: 180", "P2: 0", "P2 is not"),
        (f"raw/{DATE}/calib_velo_to_cam.txt", "R: 0 -1", "R: 0 -2", "rotation"),
        (f"raw/{DATE}/{DRIVE}/tracklet_labels.xml", "</tracklets>", "", "not valid XML"),
        (f"raw/{DATE}/{DRIVE}/tracklet_labels.xml", "<h>1.5</h>", "", "<h> is missing"),
        (f"raw/{DATE}/{DRIVE}/oxts/data/0000000001.txt", "112", "nan", "NaN"),
        (f"raw/{DATE}/{DRIVE}/image_02/timestamps.txt", "13:04", "noon", "line 1"),
    ],
)
def test_a_damaged_file_is_named(drive, objects, tmp_path, file, old, new, message):
    path = tmp_path / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{path.name}.*{message}"):
        open_dataset(tmp_path / file.split("/")[0]).annotations(0)


def test_dont_care_pixels_teach_nothing(objects):
    whole_picture = "DontCare -1 -1 -10 -1 -1 310 94 -1 -1 -1 -1000 -1000 -1000 -10"
    write(objects / "training/label_2/000001.txt", f"{LABELS}{whole_picture}")
    dataset = open_dataset(objects)
    metadata = ModelMetadata(load_config("fast", ["classes=car"]), dataset.frame(0).rig, "")
    samples = Samples(dataset, np.arange(2), metadata)
    plain, covered = (
        samples.draw(index, np.random.default_rng(0)).targets["lift"]["classes"] for index in (0, 1)
    )
    assert (covered == 1).sum() == (plain == 1).sum() > 0
    assert (covered == 0).sum() < 0.05 * (plain == 0).sum()


def test_it_trains_and_scores(objects, cli, tmp_path):
    write(objects / "splits.json", json.dumps({"train": ["000000", "000001"], "val": ["000002"]}))
    options = ["train.steps=2", "train.batch_size=1", "model.pretrained=false"]
    code, output = cli("train", "fast", "--data", objects, "--out", tmp_path / "run", *options)
    assert code == 0, output
    assert "car" in output


def test_real_boxes_project_onto_their_rectangles(shared):
    root = shared / "data/kitti/object"
    dataset = open_dataset(root)
    errors = []
    feet = []
    for index in range(len(dataset)):
        frame = dataset.frame(index)
        lines = (root / f"training/label_2/{frame.name}.txt").read_text().splitlines()
        rows = [line.split() for line in lines if not line.startswith("DontCare")]
        for row, corners in zip(rows, dataset.annotations(index).boxes.corners(), strict=True):
            pixels, seen = frame.rig["image_2"].project(corners)
            if row[0] == "Car" and seen.all():
                rectangle = [*pixels.min(axis=0), *pixels.max(axis=0)]
                errors.append(np.abs(rectangle - np.array(row[4:8], float)).max())
                feet.append(corners[:4].mean(axis=0))
    assert len(errors) > 200 and np.median(errors) < 1 and np.percentile(errors, 95) < 3
    feet = np.array(feet)
    assert abs(np.median(feet[feet[:, 0] < 25, 2])) < 0.15


def test_real_parked_cars_stand_still(shared):
    dataset = open_dataset(shared / "data/kitti/raw")
    tracks = {}
    for index in range(len(dataset)):
        boxes = dataset.annotations(index).boxes
        cars = boxes[boxes.categories == "vehicle.car"]
        for identity, centre in zip(cars.ids, cars.centres, strict=True):
            tracks.setdefault(identity, []).append(centre[:2])
    spreads = [np.linalg.norm(np.std(track, axis=0)) for track in tracks.values()]
    assert len(spreads) == 9 and np.median(spreads) < 0.2
