import json
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest

import bev
from bev.calibration.own_body import BodyFinder
from bev.datasets.check import check
from bev.datasets.inspection import FrameList
from bev.datasets.simulated import drive
from bev.errors import InputError
from bev.geometry.rig import Rig
from bev.geometry.stock_rigs import ring_rig
from bev.io.pictures import write_picture
from bev.sim.world import World
from tests.bodies import bonnet, flank, painted

RIG = ring_rig((256, 128)).subset(["CAM_FRONT", "CAM_BACK_LEFT", "CAM_BACK"])
BODIES = {"CAM_FRONT": bonnet(RIG["CAM_FRONT"]), "CAM_BACK_LEFT": flank(RIG["CAM_BACK_LEFT"])}
BOX = {"category": "car", "centre": [9, 0, 1], "size": [4, 2, 2], "yaw": 0}


@pytest.fixture(scope="module")
def frames():
    return [frame for frame, _ in drive(World(5), RIG, 12)]


@pytest.fixture(autouse=True)
def small_picture(monkeypatch):
    monkeypatch.setattr("bev.viz.rig._SIDE", 90)


def with_bodies(images, gloss=0.0):
    return images | {name: painted(images[name], BODIES[name], gloss=gloss) for name in BODIES}


def record(folder, shots):
    RIG.save(folder / "rig.yaml")
    for number, images in enumerate(shots):
        for name, image in images.items():
            write_picture(folder / name / f"{number}.png", image)
    return folder


def proposed(shots, poses=None):
    finder = BodyFinder(RIG)
    for number, images in enumerate(shots):
        finder.add(images, poses and poses[number])
    return finder.masks()


def test_later_faults_are_found_with_their_camera_and_frames(frames, tmp_path, cli):
    shots = [dict(frame.images) for frame in frames]
    for number in (3, 4, 5, 9):
        shots[number]["CAM_BACK"] = shots[number]["CAM_BACK"][:100]
    shots[1]["CAM_FRONT"] = np.zeros_like(shots[0]["CAM_FRONT"])
    shots[2]["CAM_FRONT"] = np.full_like(shots[0]["CAM_FRONT"], 255)
    for number in (7, 8):
        shots[number]["CAM_FRONT"] = shots[6]["CAM_FRONT"]
    del shots[10]["CAM_BACK_LEFT"]
    folder = record(tmp_path / "drive", shots)
    code, output = cli("check", folder, "--out", tmp_path / "check.jpg", "--json")
    report = json.loads(output)
    black, blinded, size, frozen = report["faults"]
    assert code == 1 and report["masked_rig"] is None
    assert black == "camera 'CAM_FRONT' is black in frame 1"
    assert blinded == "camera 'CAM_FRONT' is blinded in frame 2"
    assert frozen == "camera 'CAM_FRONT' is frozen in 2 frames (7 to 8)"
    assert size.startswith("camera 'CAM_BACK', 4 frames (3 to 5, 9)") and "256 x 100" in size
    assert report["notes"] == ["camera 'CAM_BACK_LEFT' has no image in frame 10"]


@pytest.mark.parametrize("fault", ["none", "boxes", "cut raster", "raster size"])
def test_broken_labels_are_found(frames, tmp_path, fault):
    folder = record(tmp_path / "drive", [frame.images for frame in frames[:4]])
    (folder / "boxes").mkdir()
    for number in range(4):
        (folder / f"boxes/{number}.json").write_text(json.dumps([BOX]))
        write_picture(folder / f"labels/drivable/{number}.png", np.zeros((20, 20, 3), np.uint8))
    broken = folder / ("boxes/2.json" if fault == "boxes" else "labels/drivable/2.png")
    if fault == "raster size":
        write_picture(broken, np.zeros((10, 20, 3), np.uint8))
    elif fault != "none":
        broken.write_bytes(broken.read_bytes()[:50])
    faults = check(bev.open_dataset(folder), tmp_path / "check.jpg").faults
    assert [str(broken) in message for message in faults] == ([] if fault == "none" else [True])


class Laps(bev.Dataset):
    """One camera whose images are functions, as a bag's are."""

    def __init__(self, frames, count, image_of=lambda index, image: image.copy()):
        self.frames = frames
        self.count = count
        self.image_of = image_of
        self.label_reads = 0

    def __len__(self):
        return self.count

    def frame(self, index):
        frame = self.frames[index % len(self.frames)].seen_by(["CAM_FRONT"])
        images = {"CAM_FRONT": lambda: self.image_of(index, frame.images["CAM_FRONT"])}
        return replace(frame, name=str(index), images=images, time=index / 2)

    def annotations(self, index):
        self.label_reads += 1
        raise InputError("labels.csv: line 7 is cut off")


def test_a_dataset_without_files(frames, tmp_path):
    def image_of(index, image):
        if index in (2, 3):
            raise InputError(f"message {index} cannot be decoded")
        return frames[8].images["CAM_FRONT"] if index > 8 else image

    dataset = Laps(frames, 12, image_of)
    assert check(dataset, tmp_path / "check.jpg").faults == [
        "camera 'CAM_FRONT', 2 frames (2 to 3): message 2 cannot be decoded",
        "camera 'CAM_FRONT' is frozen in 3 frames (9 to 11)",
        "labels.csv: line 7 is cut off",
    ]
    assert dataset.label_reads == 3


def test_memory_does_not_grow_with_the_drive(frames, tmp_path):
    peaks = []
    for count in (32, 125):
        tracemalloc.start()
        check(Laps(frames, count), tmp_path / "check.jpg")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20 * frames[0].images["CAM_FRONT"].nbytes

    flicker = FrameList()
    for index in range(0, 2000, 2):
        flicker.add(index, str(index))
    assert str(flicker) == "1000 frames (0, 2, 4, 6, 8, 10, 12, 14, ...)"


@pytest.mark.parametrize("gloss", [0, 0.25])
def test_the_body_is_proposed_and_no_sky_or_road(frames, gloss):
    masks = proposed(with_bodies(frame.images, gloss) for frame in frames)
    assert masks.keys() == BODIES.keys()
    for name, body in BODIES.items():
        near_body = cv2.dilate(body.view(np.uint8), np.ones((13, 13), np.uint8)) > 0
        assert masks[name].hidden[body].mean() > 0.98
        assert not masks[name].hidden[~near_body].any()


def test_nothing_is_proposed_for_a_parked_car(frames):
    rng = np.random.default_rng(0)
    still = with_bodies(frames[0].images)

    def in_other_light(image):
        noisy = image * rng.uniform(0.7, 1.2) + rng.normal(0, 3, image.shape)
        left = rng.integers(200)
        noisy[50:80, left : left + 50] = rng.integers(256, size=3)  # a car goes by
        return noisy.clip(0, 255).astype(np.uint8)

    assert not proposed({name: in_other_light(still[name]) for name in RIG} for _ in range(12))
    moving = [with_bodies(frame.images) for frame in frames]
    assert not proposed(moving, [frames[0].world_from_ego] * 12)


def test_a_proposal_is_ready_to_use_and_replaces_nothing_of_the_users(frames, tmp_path, cli):
    folder = record(tmp_path / "drive", [with_bodies(frame.images) for frame in frames])
    own_rig = (folder / "rig.yaml").read_bytes()
    command = ("check", folder, "--out", tmp_path / "check.jpg")
    code, output = cli(*command)
    rig_file = tmp_path / "check.masks/masked-rig.yaml"
    assert code == 0 and str(rig_file) in output
    assert (folder / "rig.yaml").read_bytes() == own_rig
    rig = Rig.load(rig_file)
    assert {name for name in rig if rig[name].mask} == BODIES.keys()
    assert "body" not in cli(*command, "--rig", rig_file)[1]

    mask = rig["CAM_FRONT"].mask.file
    assert "is an input" in cli(*command[:3], mask, "--rig", rig_file, "--overwrite")[1]
    cv2.imwrite(str(mask), BODIES["CAM_FRONT"] * np.uint8(255))
    edited = mask.read_bytes()
    code, output = cli(*command, "--overwrite")
    assert code == 0 and "no masks were written" in output
    assert mask.read_bytes() == edited and rig_file.exists()
