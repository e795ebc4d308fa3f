import json
import multiprocessing
import pickle
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from bev.datasets.bags import open_bag
from bev.datasets.opening import open_dataset
from bev.datasets.simulate import Simulation, simulate
from bev.errors import InputError
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.geometry.poses import BODY_FROM_OPTICAL, invert, mounted, planar_pose
from bev.geometry.rig import Rig
from bev.io.images import read_image
from bev.structures.result import Result

rosbag1 = pytest.importorskip("rosbags.rosbag1")
rosbag2 = pytest.importorskip("rosbags.rosbag2")

from bev.datasets.bags import serialisation as types  # noqa: E402
from bev.datasets.bags.writer import BagWriter, bag_writer  # noqa: E402

START = 1_700_000_000 * 10**9
STEP = 10**8
FRONT = Camera((32, 24), intrinsic_matrix(30, 30, 15.5, 11.5), mounted((1.7, 0.1, 1.5), 0.2, 0.1))
BACK = replace(FRONT, ego_from_camera=mounted((-1, 0, 1.2), 3.0))
DISTORTED = replace(FRONT, lens=make_lens("radtan", (-0.1, 0.01, 0, 0, 0)))


def pose_at(stamp):
    seconds = (stamp - START) / 1e9
    return planar_pose(10 * seconds, 2.0, 0.3 * seconds)


def pixels(number, size=FRONT.size):
    return np.random.default_rng(number).integers(0, 256, (size[1], size[0], 3), np.uint8)


def add_images(bag, topic, frame_id="optical", stamps=None, encoding="rgb8", size=FRONT.size):
    """They arrive later than they were taken."""
    for number, stamp in enumerate(stamps or [START, START + STEP, START + 2 * STEP]):
        data = pixels(number, size).ravel()
        header = bag.header(stamp, frame_id)
        image = bag.make(types.IMAGE, header, size[1], size[0], encoding, 0, 3 * size[0], data)
        bag.write(topic, START + number * STEP + 7 * 10**7, image)


def add_camera(bag, name="front", frame_id="optical", camera=FRONT, stamps=None, **fields):
    info = bag.camera_info(bag.header(START, frame_id), camera)
    topic = fields.pop("topic", "image_raw")
    bag.write(f"/{name}/camera_info", START, replace(info, **fields))
    add_images(bag, f"/{name}/{topic}", frame_id, stamps, size=camera.size)


def add_links(bag, *links, topic="/tf_static", stamp=START):
    bag.write(topic, stamp, bag.make(types.TF, [bag.link(stamp, *link) for link in links]))


def add_front(bag, **options):
    add_links(bag, ("base_link", "optical", FRONT.ego_from_camera))
    add_camera(bag, **options)


def add_odometry(bag, topic="/odom", child="base_link", ego_from_child=None, count=8):
    for stamp in range(START - STEP, START + count * STEP // 2, STEP // 2):
        pose = pose_at(stamp) if ego_from_child is None else pose_at(stamp) @ ego_from_child
        bag.write(topic, stamp, bag.odometry(stamp, pose, child))


def assert_posed(camera, pose):
    np.testing.assert_allclose(camera.ego_from_camera, pose, atol=1e-9)


def assert_follows_the_drive(dataset):
    for index in range(len(dataset)):
        expected = pose_at(START + index * STEP)
        np.testing.assert_allclose(dataset.frame(index).world_from_ego, expected, atol=1e-4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "drive #1?.mcap"


def writer_of(folder, storage, compression):
    if storage == "ros1":
        writer = rosbag1.Writer(folder / "drive.bag")
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
        return writer
    plugin = rosbag2.StoragePlugin[storage]
    writer = rosbag2.Writer(folder / "drive", version=8, storage_plugin=plugin)
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    return writer


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        *(("ros1", each) for each in ("", "BZ2", "LZ4")),
        *(("MCAP", each) for each in ("", "STORAGE", "MESSAGE")),
        *(("SQLITE3", each) for each in ("", "MESSAGE")),
    ],
)
def test_every_storage_gives_the_same_frames_in_any_order(tmp_path, storage, compression):
    with writer_of(tmp_path, storage, compression) as writer:
        add_front(bag := BagWriter(writer))
        add_odometry(bag)
    root = next(tmp_path.iterdir())
    for each in [root, *root.glob("drive*")]:
        dataset = pickle.loads(pickle.dumps(open_dataset(each)))
        assert_follows_the_drive(dataset)
        for index in (2, 0, 1):
            frame = dataset.frame(index)
            assert (frame.name, frame.scene) == (str(START + index * STEP), "drive")
            assert np.array_equal(read_image(frame.images["front"]), pixels(index))
            assert_posed(frame.rig["front"], FRONT.ego_from_camera)


@pytest.mark.parametrize("suffix", [".bag", ".mcap", ".db3"])
def test_memory_is_flat_and_forked_loaders_share_no_position(tmp_path, suffix):
    path = tmp_path / f"long{suffix}"
    camera = FRONT.resized((320, 240))
    with bag_writer(path) as bag:
        add_front(bag, camera=camera, stamps=[START + number * STEP for number in range(60)])
    open_dataset(path)  # imports, and code for the message types
    order = np.random.default_rng(0).permutation(60).tolist()
    tracemalloc.start()
    dataset = open_dataset(path)
    sources = [dataset.frame(index).images["front"] for index in order]
    for source in sources:
        read_image(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 8
    with multiprocessing.get_context("fork").Pool(2) as pool:
        images = pool.map(read_image, sources, chunksize=1)
    for index, image in zip(order, images, strict=True):
        assert np.array_equal(image, pixels(index, camera.size))


def test_any_chain_leads_to_the_ground(path):
    raised = planar_pose(0, 0, 0.0, z=0.3)
    mast = planar_pose(1, 0.5, 0.7, z=1.0)
    with bag_writer(path) as bag:
        add_links(bag, ("/base_footprint", "base_link", raised))
        add_links(bag, ("mast", "/base_link", invert(mast)))
        for stamp in (START, START + STEP):
            link = ("mast", "optical", invert(raised @ mast) @ FRONT.ego_from_camera)
            add_links(bag, link, topic="/tf", stamp=stamp)
        add_camera(bag, frame_id="/optical")
        add_odometry(bag, ego_from_child=raised)
    dataset = open_dataset(path)
    assert_posed(dataset.frame(0).rig["front"], FRONT.ego_from_camera)
    assert_follows_the_drive(dataset)


def test_a_body_frame_is_turned_into_an_optical_one(path, caplog):
    with bag_writer(path) as bag:
        add_links(bag, ("base_link", "cam", FRONT.ego_from_camera @ invert(BODY_FROM_OPTICAL)))
        add_camera(bag, frame_id="cam")
    frame = open_dataset(path).frame(0)
    assert_posed(frame.rig["front"], FRONT.ego_from_camera)
    assert "camera's body" in caplog.text
    assert not frame.has_pose


def test_each_camera_is_placed_at_its_own_exposure_by_tf(path):
    late = 3 * 10**7
    with bag_writer(path) as bag:
        add_front(bag)
        add_links(bag, ("base_link", "rear", BACK.ego_from_camera))
        add_camera(bag, "rear", "rear", BACK, [START + late, START + 2 * STEP + late])
        for number, stamp in enumerate(range(START, START + 5 * STEP, STEP)):
            jumping = ("map", "odom", planar_pose(number, 0, 0.0))
            add_links(bag, jumping, ("odom", "base_link", pose_at(stamp)), topic="/tf", stamp=stamp)
    dataset = open_dataset(path)
    assert [len(dataset.frame(index).images) for index in range(3)] == [2, 1, 2]
    assert_follows_the_drive(dataset)
    expected = pose_at(START + 2 * STEP + late)
    np.testing.assert_allclose(dataset.frame(2).exposure_poses["rear"], expected, atol=1e-4)


def test_a_stereo_pair_shares_a_frame_and_rectified_images_go_by_p(path):
    projection = np.array([25.0, 0, 15, 0, 0, 25, 12, 0, 0, 0, 1, 0])
    with bag_writer(path) as bag:
        add_front(bag, name="left", camera=DISTORTED, topic="image_rect", p=projection)
        projection[3] = -25 * 0.2
        add_camera(bag, "right", camera=DISTORTED, topic="image_rect", p=projection)
    rig = open_dataset(path).frame(0).rig
    assert (rig["left"].focal, rig["left"].lens.name) == (25, "pinhole")
    assert_posed(rig["right"], FRONT.ego_from_camera @ planar_pose(0.2, 0, 0.0))


def test_a_right_camera_alone_is_not_put_in_the_lefts_place(path):
    projection = np.array([25.0, 0, 15, -5, 0, 25, 12, 0, 0, 0, 1, 0])
    with bag_writer(path) as bag:
        add_links(bag, ("base_link", "left_optical", FRONT.ego_from_camera))
        add_camera(bag, "right", "left_optical", topic="image_rect", p=projection)
    with pytest.raises(InputError, match="its P has a baseline"):
        open_dataset(path)


def test_no_output_takes_the_name_of_a_bags_settings(cli, tmp_path):
    with bag_writer(path := tmp_path / "drive.mcap") as bag:
        add_front(bag)
    assert "would be read as data" in cli("rig", path, "--out", f"{path}.yaml")[1]
    assert cli("rig", path, "--out", tmp_path / "rig.yaml")[0] == 0


def test_a_camera_is_one_however_it_is_published_and_depth_is_none(path):
    with bag_writer(path) as bag:
        add_front(bag, camera=DISTORTED)
        add_images(bag, "/front/image_rect_color")
        jpeg = bag.make(
            types.COMPRESSED_IMAGE, bag.header(START, "optical"), "jpeg", pixels(0)[0, 0]
        )
        bag.write("/front/image_raw/compressed", START, jpeg)
        add_camera(bag, "rgb", camera=DISTORTED)
        add_camera(bag, "front/depth")
        add_images(bag, "/tof/image_raw", encoding="16UC1")
    frame = open_dataset(path).frame(1)
    assert list(frame.images) == ["front"]
    assert frame.rig["front"].lens == DISTORTED.lens
    assert np.array_equal(read_image(frame.images["front"]), pixels(1))


def no_info(bag):
    add_images(bag, "/front/image_raw")


def no_chain(bag):
    add_links(bag, ("base_link", "lidar", np.eye(4)))
    add_camera(bag)


def uncalibrated(bag):
    add_front(bag, k=np.zeros(9), p=np.zeros(12))


def zooming(bag):
    add_front(bag)
    bag.write("/front/camera_info", START + 1, bag.camera_info(bag.header(0, ""), DISTORTED))


def panning(bag):
    add_camera(bag)
    for stamp in (START, START + STEP):
        add_links(bag, ("base_link", "optical", pose_at(stamp)), topic="/tf", stamp=stamp)


def in_the_base_frame(bag):
    add_camera(bag, frame_id="base_link")


def one_frame_for_two(bag):
    add_front(bag)
    add_camera(bag, "rear", stamps=[START + 5])


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (no_info, "no camera_info for /front/image_raw"),
        (add_camera, "no /tf_static.*--mount"),
        (no_chain, "no chain from 'optical' to base_link.*lidar"),
        (uncalibrated, "/front/camera_info is uncalibrated"),
        (zooming, "/front/camera_info changes"),
        (panning, "'base_link' to 'optical' moves"),
        (in_the_base_frame, "the vehicle's own"),
        (one_frame_for_two, "one frame, 'optical'"),
    ],
)
def test_what_is_left_open_is_asked_for_and_a_rig_answers(path, fill, words):
    with bag_writer(path) as bag:
        fill(bag)
    with pytest.raises(InputError, match=f"{words}.*--rig"):
        open_dataset(path)
    assert open_dataset(path, Rig({"front": BACK})).frame(0).rig["front"] == BACK


def test_several_odometry_topics_are_asked_for(path):
    with bag_writer(path) as bag:
        add_front(bag)
        add_odometry(bag, "/ekf", ego_from_child=planar_pose(5, 0, 0.0))
        add_odometry(bag, "/wheels")
    with pytest.raises(InputError, match=r"several odometry topics: /ekf, /wheels.*mcap\.yaml"):
        open_dataset(path)
    path.with_suffix(".mcap.yaml").write_text("odometry: wheels")
    assert_follows_the_drive(open_dataset(path))


def test_frames_beyond_the_odometry_have_no_pose(path, caplog):
    with bag_writer(path) as bag:
        add_front(bag, stamps=[START, START + 20 * STEP])
        add_odometry(bag)
    dataset = open_dataset(path)
    assert [dataset.frame(index).has_pose for index in range(2)] == [True, False]
    assert f"no pose for frame {START + 20 * STEP}" in caplog.text


def test_cameras_on_other_clocks_are_asked_for(path):
    with bag_writer(path) as bag:
        add_camera(bag)
        add_camera(bag, "rear", stamps=[STEP, 2 * STEP, 3 * STEP])
    rig = Rig({"front": FRONT, "rear": BACK})
    with pytest.raises(InputError, match="different clocks"):
        open_dataset(path, rig)
    path.with_name("bags.yaml").write_text("stamps: recorded")
    assert len(open_dataset(path, rig)) == 3


def test_a_rig_names_topics_by_their_parts_or_through_the_settings(path):
    with bag_writer(path) as bag:
        add_images(bag, "/car/front/cam/image_raw", stamps=[0, 0])
        add_images(bag, "/car/front_left/cam/image_raw", stamps=[0])
    dataset = open_dataset(path, Rig({"front": FRONT, "front_left": BACK}))
    assert list(dataset.frame(1).images) == ["front"]
    with pytest.raises(InputError, match="'front' could be car_front_cam or car_front_left_cam"):
        open_dataset(path, Rig({"front": FRONT}))
    with pytest.raises(InputError, match="no image topic is named for the rig's nose"):
        open_dataset(path, Rig({"nose": FRONT}))
    path.with_suffix(".mcap.yaml").write_text("cameras: {nose: /car/front/cam/image_raw}")
    assert len(open_dataset(path, Rig({"nose": FRONT}))) == 2


def test_bev_rig_mounts_the_cameras_of_a_bag_without_tf(cli, path, tmp_path):
    with bag_writer(path) as bag:
        add_camera(bag, camera=DISTORTED)
    out = tmp_path / "rig.yaml"
    assert "--mount" in cli("rig", path, "--out", out)[1]
    assert cli("rig", path, "--mount", "1,0,1.5,90", "--out", out)[0] == 0
    camera = open_dataset(path, Rig.load(out)).frame(0).rig["front"]
    assert_posed(camera, mounted((1, 0, 1.5), np.pi / 2))
    assert camera.lens == DISTORTED.lens
    assert cli("check", path, "--rig", out, "--out", tmp_path / "check.jpg")[0] == 0


@pytest.mark.parametrize("suffix", [".bag", ".mcap", ".db3"])
def test_damaged_bags_give_a_message(tmp_path, suffix):
    path = tmp_path / f"drive{suffix}"
    with bag_writer(path) as bag:
        add_front(bag)
    whole = path.read_bytes()
    for content in (b"", b"text", whole[:40], whole[: len(whole) // 3]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="drive"):
            open_dataset(path)


def test_an_mcap_that_was_cut_off_gives_what_it_has(path, caplog):
    camera = FRONT.resized((800, 600))
    with bag_writer(path) as bag:
        add_front(bag, camera=camera)
    path.write_bytes(path.read_bytes()[:-100_000])
    assert len(open_dataset(path)) == 2
    assert "cut off" in caplog.text


def test_other_inputs_are_no_bags_and_the_library_is_asked_for(recording, monkeypatch):
    (recording / "source.bag").touch()
    assert open_bag(recording) is None
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(InputError, match="pip install rosbags"):
        open_bag(recording / "source.bag")


def test_a_folder_of_bags_trains_on_the_labels_beside_them(cli, tmp_path):
    data = tmp_path / "bags"
    box = {"category": "car", "centre": [8, 0, 0.8], "size": [4, 2, 1.6], "yaw": 0}
    for name in ("train", "val"):
        (data / name / "boxes").mkdir(parents=True)
        with bag_writer(data / f"{name}.bag") as bag:
            add_front(bag, camera=FRONT.resized((128, 96)))
            add_odometry(bag)
        (data / name / "boxes" / f"{START}.json").write_text(json.dumps([box]))
    dataset = open_dataset(data)
    assert dataset.select("val").tolist() == [3, 4, 5]
    np.testing.assert_allclose(dataset.annotations(3).boxes.centres[0, :2], (8, 2), atol=1e-4)
    steps = ("train.steps=2", "train.batch_size=1", "model.pretrained=false")
    out = tmp_path / "run"
    code, text = cli("train", "fast", "--data", data, "--out", out, *steps)
    assert code == 0, text


@pytest.fixture(scope="module")
def as_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("drive") / "files"
    simulate(root, Simulation(scenes=1, frames=2, seed=5))
    return open_dataset(root)


@pytest.mark.parametrize("name", ["drive.mcap", "drive.bag"])
def test_a_simulated_bag_gives_the_maps_of_the_drive_as_files(cli, sim, tmp_path, as_files, name):
    path = tmp_path / name
    assert cli("simulate", path, "--frames", 2, "--seed", 5)[0] == 0
    assert "exists" in cli("simulate", path)[1]
    assert cli("predict", "sim", path, "--out", tmp_path / "maps", "--no-pictures")[0] == 0
    _, last = sorted((tmp_path / "maps").glob("*.npz"))
    sim.predict_frame(as_files.frame(1)).save(tmp_path / "expected.npz")
    expected = Result.load(tmp_path / "expected.npz").probs
    np.testing.assert_allclose(Result.load(last).probs, expected, atol=1e-3)
    assert np.allclose(open_dataset(path).timeline.times, as_files.timeline.times)


@pytest.mark.parametrize(
    ("name", "camera", "frames", "shape"),
    [
        ("tiny_svo.bag", "camera", 10, (480, 752, 3)),
        ("fiducial_board_611.bag", "raspicam_node_camera", 1, (720, 1280, 3)),
        ("compressed.bag", "hand_color", 1, (480, 640, 3)),
        ("tiny.mcap", "dvs1", 3, (260, 346, 3)),
    ],
)
def test_real_bags(shared, name, camera, frames, shape):
    dataset = open_dataset(shared / "data/formats/bags" / name, Rig({camera: FRONT}))
    assert len(dataset) == frames
    assert read_image(dataset.frame(0).images[camera]).shape == shape
