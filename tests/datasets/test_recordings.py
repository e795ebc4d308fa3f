import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import Grid, InputError, Rig
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.matching import match_names
from bev.datasets.opening import open_dataset
from bev.geometry.stock_rigs import ring_rig
from bev.io.images import read_image
from bev.io.pictures import video_writer
from bev.structures.classes import class_table
from bev.structures.frame import IGNORED


def test_frames_are_in_numeric_order_and_may_lack_a_camera(recording, caplog):
    (recording / "CAM_BACK/2.png").unlink()
    (recording / "CAM_FRONT/._1.png").write_text("resource fork")
    (recording / "lidar").mkdir()
    dataset = open_dataset(recording)
    assert [(frame.name, len(frame.images)) for frame in map(dataset.frame, range(3))] == [
        ("1", 6),
        ("2", 5),
        ("10", 6),
    ]
    assert "no camera 'lidar'" in caplog.text and "1 of 3 frames lack a camera" in caplog.text


@given(st.integers(0, 2**32 - 1), st.sampled_from(["{:.0f}", "cam_{:.0f}", "{:.6f}"]))
def test_jittered_timestamps_are_matched(seed, form):
    rng = np.random.default_rng(seed)
    times = (1.7e9 + np.arange(12) * 0.1) * (1 if ".6" in form else 1e9)
    step, kept = times[1] - times[0], np.sort(rng.permutation(12)[:8])
    stems = {
        "a": [form.format(time) for time in times],
        "b": [form.format(time + rng.uniform(-0.4, 0.4) * step) for time in times[kept]],
    }
    matches = match_names(stems)
    assert [name for name, _ in matches] == stems["a"]
    assert [images["a"] for _, images in matches if "b" in images] == kept.tolist()


def test_frame_numbers_match_exactly_whatever_their_prefix():
    matches = match_names({"a": ["a_001", "a_002", "a_010"], "b": ["b2", "b3", "b10"]})
    assert [images for _, images in matches] == [
        {"a": 0},
        {"a": 1, "b": 0},
        {"b": 1},
        {"a": 2, "b": 2},
    ]


def test_cameras_with_no_frame_in_common_are_refused():
    with pytest.raises(InputError, match="no two cameras share a frame"):
        match_names({"a": ["x", "y"], "b": ["p", "q"]})


def test_videos_at_different_rates_are_matched_by_time(tmp_path):
    rig = ring_rig((64, 32)).subset(["CAM_FRONT", "CAM_BACK"])
    for name, rate in (("CAM_FRONT", 20), ("CAM_BACK", 10)):
        with video_writer(tmp_path / f"{name}.mp4", rate) as append:
            for number in range(rate):
                append(np.full((32, 64, 3), 20 + 200 * number // rate, np.uint8))
    dataset = open_dataset(tmp_path, rig)
    assert len(dataset) == 20 and list(dataset.frame(3).images) == ["CAM_FRONT"]
    for index in (0, 12, 4, 18):
        frame = dataset.frame(index)
        assert frame.name == str(index)
        assert [read_image(frame.images[name]).mean() for name in rig] == pytest.approx(
            [20 + 10 * index] * 2, abs=5
        )


def label(recording):
    (recording / "boxes").mkdir()
    box = {"centre": [10, 4, 0.8], "size": [4, 2, 1.6], "yaw": 0}
    (recording / "boxes/1.json").write_text(
        json.dumps([{"category": "Car", **box}, {"category": "pallet", **box}])
    )
    (recording / "boxes/2.json").write_text("[]")
    picture = np.zeros((200, 200), np.uint8)
    picture[:100, :50] = 255
    (recording / "labels/drivable").mkdir(parents=True)
    cv2.imwrite(str(recording / "labels/drivable/1.png"), picture)


def test_own_boxes_and_rasters(recording):
    label(recording)
    dataset, classes = open_dataset(recording), ["vehicle", "pallet", "drivable"]
    first, second, third = (
        draw_labels(
            dataset.frame(i),
            dataset.annotations(i),
            class_table(classes),
            Grid(),
            PROTOCOLS["exact"],
        )
        for i in range(3)
    )
    assert first[:2, 116:124, 106:110].all() and first[:2].sum() == 64
    assert first[2, 100:, 150:].all() and first[2].sum() == 5000, (
        "the picture's top left is ahead and to the left"
    )
    assert not second[:2].any() and (second[2] == IGNORED).all() and (third == IGNORED).all()


def test_training_on_own_recordings(recording, cli, tmp_path):
    label(recording)
    (recording / "CAM_BACK/1.png").unlink()
    for split in ("train", "val"):
        shutil.copytree(recording, tmp_path / "data" / split)
    options = [
        "model.pretrained=false",
        "train.steps=2",
        "train.batch_size=2",
        "classes=car,pallet,drivable,lane",
    ]
    assert (
        cli("train", "fast", "--data", tmp_path / "data", "--out", tmp_path / "run", *options)[0]
        == 0
    )
    scores = json.loads((tmp_path / "run/scores.json").read_text())
    assert (scores["split"], list(scores["iou"]["exact"])) == ("val", ["car", "pallet", "drivable"])


def test_a_folder_without_a_rig_or_without_its_cameras(recording):
    rig = Rig({"roof": Rig.load(recording / "rig.yaml")["CAM_FRONT"]})
    with pytest.raises(InputError, match="named for each of roof"):
        open_dataset(recording, rig)
    (recording / "rig.yaml").unlink()
    with pytest.raises(InputError, match="--rig"):
        open_dataset(recording)


def test_the_notice_says_which_frames_lack_which_camera(recording, caplog):
    for name in ("CAM_BACK/1.png", "CAM_BACK/2.png", "CAM_FRONT/10.png"):
        (recording / name).unlink()
    open_dataset(recording)
    assert "CAM_BACK in frames 1 to 2" in caplog.text and "CAM_FRONT in frame 10" in caplog.text


def test_labels_are_found_in_any_case_and_strays_are_reported(recording, caplog):
    label(recording)
    (recording / "boxes/1.json").rename(recording / "boxes/1.JSON")
    (recording / "boxes/2.json").rename(recording / "boxes/002.json")
    (recording / "labels/drivable/1.png").rename(recording / "labels/drivable/1.PNG")
    (recording / "labels").rename(recording / "Labels")
    annotations = open_dataset(recording).annotations(0)
    assert len(annotations.boxes) == 2 and list(annotations.rasters) == ["drivable"]
    assert "such as 002.json" in caplog.text
    (recording / "boxes/1.json").write_text("[]")
    with pytest.raises(InputError, match=r"both 1\.\w+ and 1\.\w+; keep one"):
        open_dataset(recording).annotations(0)


def test_names_in_decomposed_unicode(recording, tmp_path):
    camera = Rig.load(recording / "rig.yaml")["CAM_FRONT"]
    data = tmp_path / "data"
    shutil.copytree(recording / "CAM_FRONT", data / "Zu\u0308rich/arrie\u0300re")
    (data / "splits.json").write_text(json.dumps({"val": ["Z\u00fcrich"]}))
    dataset = open_dataset(data, Rig({"arri\u00e8re": camera}))
    assert list(dataset.frame(0).images) == ["arri\u00e8re"] and len(dataset.select("val")) == 3


def test_a_split_that_is_given_twice_is_refused(recording):
    (recording / "splits.json").write_text('{"val": ["my drive"], "val": []}')
    with pytest.raises(InputError, match=r"splits\.json: 'val' is given twice"):
        open_dataset(recording).select("val")


def test_the_rig_is_narrowed_to_the_cameras_that_are_there(recording, cli):
    shutil.rmtree(recording / "CAM_BACK")
    rig = open_dataset(recording).frame(0).rig
    assert len(rig) == 5 and "CAM_BACK" not in rig
    code, message = cli("predict", "sim", recording, "--out", recording / "CAM_BACK")
    assert code == 1 and "would be read as data" in message


def test_one_cameras_video_or_images_are_an_input(recording, cli, tmp_path):
    rig = Rig.load(recording / "rig.yaml")
    rig.subset(["CAM_FRONT"]).save(one := tmp_path / "one.yaml")
    clip = tmp_path / "clip.MP4"
    with video_writer(tmp_path / "clip.mp4", 10) as append:
        for _ in range(2):
            append(read_image(recording / "CAM_FRONT/1.png"))
    (tmp_path / "clip.mp4").rename(clip)
    out = tmp_path / "maps"
    assert "give --rig" in cli("predict", "sim", clip, "--out", out)[1]
    with pytest.raises(InputError, match="which of the rig's cameras"):
        open_dataset(clip, rig)
    assert (
        "is an input"
        in cli("predict", "sim", clip, "--rig", one, "--out", out, "--video", clip, "--overwrite")[
            1
        ]
    )
    assert cli("predict", "sim", clip, "--rig", one, "--out", out, "--no-pictures")[0] == 0
    assert sorted(path.name for path in out.glob("*.npz")) == ["0.npz", "1.npz"]

    frame = open_dataset(clip.rename(tmp_path / "CAM_BACK.mp4"), rig).frame(1)
    assert (list(frame.rig), frame.time) == (["CAM_BACK"], pytest.approx(0.1))
    assert len(open_dataset(recording / "CAM_BACK", Rig.load(one))) == 3


def test_what_is_no_input_is_called_so(recording):
    with pytest.raises(InputError, match="no such file or folder"):
        open_dataset(recording / "clip.mp4")
    with pytest.raises(InputError, match="not a folder, a video, an image or a bag"):
        open_dataset(recording / "rig.yaml")
