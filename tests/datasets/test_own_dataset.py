import json
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bev import Grid, InputError
from bev.datasets.clips import open_clip
from bev.datasets.dataset import Dataset
from bev.datasets.depth_labels import DepthLabels
from bev.datasets.labels import PROTOCOLS, draw_labels, labelled_classes
from bev.datasets.opening import open_dataset
from bev.datasets.splits import choose_splits
from bev.geometry.poses import planar_pose
from bev.geometry.stock_rigs import ring_rig
from bev.io.pictures import write_picture
from bev.structures.boxes import Boxes
from bev.structures.classes import class_table, names_of
from bev.structures.frame import IGNORED, Annotations, Frame

RIG = ring_rig((64, 36)).subset(["CAM_FRONT"])
IMAGES = {"CAM_FRONT": np.zeros((36, 64, 3), np.uint8)}
CAR = Boxes.of([[10, 4, 1]], [[4, 2, 2]], [0], ["Car"])
ROAD = [[0, -5], [50, -5], [50, 5], [0, 5]]


class Listed(Dataset):
    def __init__(self, frames, labels=None):
        self.frames = frames
        self.labels = labels

    def __len__(self):
        return len(self.frames)

    def frame(self, index):
        return self.frames[index]

    def annotations(self, index):
        return self.labels


def frames(*changes):
    plain = {"images": IMAGES, "rig": RIG}
    return [Frame(**{"name": str(index), **plain, **each}) for index, each in enumerate(changes)]


def drawn(dataset, classes, grid_from_ego=None):
    table = labelled_classes(dataset, np.arange(len(dataset)), class_table(classes))
    assert list(names_of(table)) == classes
    turned = np.eye(4) if grid_from_ego is None else grid_from_ego
    labels = dataset.annotations(0)
    return draw_labels(dataset.frame(0), labels, table, Grid(), PROTOCOLS["exact"], turned)


def test_scenes_splits_and_poses_follow_from_the_frames():
    scenes = ["monday", "monday", "val", "test"]
    changes = [
        {"scene": scene, "time": index / 2, "world_from_ego": planar_pose(index, 2, 0.5).tolist()}
        for index, scene in enumerate(scenes)
    ]
    dataset = Listed(frames(*changes))
    assert open_dataset(dataset) is dataset and dataset.scenes.tolist() == scenes
    training, scored = choose_splits(dataset)
    assert (training.indices.tolist(), scored.indices.tolist()) == ([0, 1], [2])
    times, poses = dataset.ego_poses()
    assert times.tolist() == [0, 0.5, 1, 1.5]
    np.testing.assert_allclose(poses[3], (3, 2, 0.5))
    assert Listed(frames({"time": 0}, {"time": 1})).ego_poses() is None


def test_the_past_stops_at_a_scene_s_start_and_at_jumps_in_time():
    times = [0, 0.5, 1, 9, 9.5, 9.5, 3, 3.5, 4, None, None]
    scenes = "aaaaaaaabbb"
    dataset = Listed(frames(*({"time": t, "scene": s} for t, s in zip(times, scenes, strict=True))))
    pasts = [dataset.past(index).tolist() for index in range(len(times))]
    assert pasts == [[], [0], [0, 1], [], [3], [], [], [6], [], [], [9]]
    assert dataset.past(2, 1).tolist() == [1] and dataset.past(2, 0).tolist() == []


def test_a_pose_stays_unknown_through_copies():
    unposed, posed = frames({}, {"world_from_ego": np.eye(4)})
    for frame, known in ((unposed, False), (posed, True)):
        assert pickle.loads(pickle.dumps(frame)).seen_by(["CAM_FRONT"]).has_pose == known
    assert replace(unposed, world_from_ego=np.eye(4)).has_pose


def test_labels_as_boxes_shapes_and_arrays():
    mask = np.zeros((200, 200), np.uint8)
    mask[150:, :50] = 1
    mask[0] = IGNORED
    shapes = {"drivable_area": [ROAD], "lane_divider": [[[0, 0], [10, 0]]], "walkway": []}
    dataset = Listed(frames({}), Annotations(CAR, shapes, {"puddle": mask}))
    car, road, lane, walkway, puddle = drawn(
        dataset, ["vehicle", "drivable", "lane", "walkway", "puddle"]
    )
    assert car[116:124, 106:110].all() and car.sum() == 32
    assert road[100:, 90:110].all() and road.sum() == 2000
    assert lane[100:120, 99:101].all() and lane.sum() < 50 and not walkway.any()
    assert (puddle == mask).all()
    assert (drawn(dataset, ["puddle"], planar_pose(0, 0, np.pi))[0] == mask[::-1, ::-1]).all()


def test_lidar_needs_no_exposure_poses():
    dataset = Listed(frames({"world_from_ego": planar_pose(5, 0, 0)}))
    dataset.lidar = lambda index: np.array([[15.0, 1, 0]])
    points = DepthLabels(dataset, np.arange(1), "lidar").points(0, dataset.frame(0))
    assert points["CAM_FRONT"].tolist() == [[10, 1, 0]]


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([], "no frames"),
        ([*frames({}), {"images": IMAGES}], r"frame\(1\): it must be a bev.Frame, not dict"),
        (frames({"name": 3}), "name must be a string"),
        (frames({"name": "a"}, {"name": "a"}), "2 frames are named 'a'"),
        (frames({"scene": "a"}, {"scene": "b"}, {"scene": "a"}), "scene 'a' are not together"),
        (frames({"rig": dict(RIG)}), "rig must be a bev.Rig"),
        (frames({"images": {"CAM_FRNT": "a.jpg"}}), "did you mean 'CAM_FRONT'"),
        (frames({"images": {"CAM_FRONT": np.zeros((3, 36, 64))}}), "CAM_FRONT: .*uint8"),
        (frames({"images": {"CAM_FRONT": np.zeros((9, 16, 3), np.uint8)}}), "is for 64 x 36"),
        (frames({"time": "noon"}), "number of seconds"),
        (frames({"world_from_ego": np.eye(4)[:3]}), "rigid 4 x 4"),
    ],
)
def test_wrong_frames_are_refused(listed, message):
    with pytest.raises(InputError, match=f"Listed.*{message}"):
        open_dataset(Listed(listed))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (CAR, r"annotations\(0\): it must be a bev.Annotations"),
        (Annotations([[10, 4, 1]]), "Boxes.of"),
        (Annotations(CAR), r"boxes.moved\(world_from_ego\)"),
        (Annotations(map={"drivable": [ROAD]}), "'drivable_area'"),
        (Annotations(rasters={"car": np.full((200, 200), 0.5)}), "of 0, 1 and 255"),
        (Annotations(rasters={"car": np.eye(200) * 255}), "mask > 0"),
        (Annotations(rasters={"car": np.eye(100)}), r"car: .*\(200, 200\), not \(100, 100\)"),
    ],
)
def test_wrong_labels_are_refused(labels, message):
    dataset = Listed(frames({"world_from_ego": planar_pose(900, 0, 0)}), labels)
    with pytest.raises(InputError, match=message):
        drawn(dataset, ["car"])


@pytest.mark.parametrize(("name", "value"), [("categories", ["car"]), ("scenes", ["only"])])
def test_an_attribute_that_hides_the_base_class_s_is_refused(name, value):
    dataset = Listed(frames({}, {}))
    setattr(dataset, name, value)
    with pytest.raises(InputError, match=f"Listed.{name}.*rename"):
        open_dataset(dataset)


CODE = """
from pathlib import Path
from bev.datasets.dataset import Dataset
from bev.geometry.stock_rigs import ring_rig
from bev.structures.boxes import Boxes
from bev.structures.frame import Annotations, Frame

Path("ran").touch()

class Yard(Dataset):
    root = "."

    def __len__(self):
        return 3

    def frame(self, index):
        rig = ring_rig((128, 72)).subset(["CAM_FRONT"])
        scene = "val" if index == 2 else "monday"
        return Frame(f"f{index}", {"CAM_FRONT": f"{index}.png"}, rig, scene=scene)

    def annotations(self, index):
        return Annotations(Boxes.of([[10, 4, 1]], [[4, 2, 2]], [0], ["car"]))

class Unfinished(Dataset):
    pass

def make():
    return Yard()

def needs(folder):
    return Yard()

yard = Yard()
number = 3
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    path = Path(f"{tmp_path.name}.py")
    path.write_text(CODE)
    for index in range(3):
        write_picture(Path(f"{index}.png"), np.zeros((72, 128, 3), np.uint8))
    return path


def test_commands_take_an_instance_a_class_or_a_function(code, cli):
    for name in ("yard", "Yard", "make"):
        assert cli("labels", f"{code}:{name}", "--out", f"{name}.npz")[0] == 0
        assert np.load(f"{name}.npz")["car"].sum() == 3 * 32
    refused = {"Unfinished": "define frame", "needs": "without arguments", "number": "gives int"}
    for name, message in refused.items():
        assert message in cli("labels", f"{code}:{name}", "--out", "refused.npz")[1]


def test_the_code_and_its_images_are_never_overwritten(code, cli):
    Path("link.npz").hardlink_to(code)
    assert "is an input" in cli("labels", f"{code}:Yard", "--out", "link.npz", "--overwrite")[1]
    assert "is an input" in cli("check", f"{code}:Yard", "--out", "1.png", "--overwrite")[1]
    assert code.read_text() == CODE


def test_it_trains_in_loader_processes_and_is_scored_and_predicted(code, cli):
    options = "model.pretrained=false train.steps=2 train.batch_size=1 train.workers=1".split()
    status, message = cli("train", "fast", "--data", f"{code}:Yard", "--out", "run", *options)
    assert status == 0, message
    scores = json.loads(Path("run/scores.json").read_text())
    assert (scores["split"], list(scores["iou"]["exact"])) == ("val", ["vehicle", "car"])
    assert cli("predict", "run/model.safetensors", f"{code}:Yard", "--out", "maps")[0] == 0
    assert Path("maps/f2.npz").is_file()


def test_one_of_its_cameras_is_a_clip(code):
    clip = open_clip(Path(f"{code}:Yard"), scene="monday", camera="CAM_FRONT")
    assert (clip.names, clip.images) == (["f0", "f1"], ["0.png", "1.png"])


def test_a_config_cannot_make_code_run(code, cli, simulated):
    mix = f"data.mix={code}:Yard"
    status, message = cli("train", "fast", "--data", simulated, "--out", "run", mix)
    assert status == 1 and "data.mix" in message
    with pytest.raises(InputError, match="may name code"):
        open_dataset(f"{code}:Yard")
    assert not Path("ran").exists()
    runpy.run_path(str(code))
    assert Path("ran").exists()
