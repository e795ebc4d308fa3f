import json
import pickle
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.simulated import observe
from bev.evaluation.iou import IoU
from bev.geometry.poses import invert, planar_pose
from bev.geometry.stock_rigs import fisheye_rig, ring_rig
from bev.io.configs import shipped
from bev.io.files import atomic
from bev.io.weights import read_weights
from bev.sim.world import World


def test_any_cameras_in_any_order(sim, sighting):
    frame = sighting[0]
    whole = sim.predict(frame.images, frame.rig)
    reordered = sim.predict(
        dict(reversed(frame.images.items())), bev.Rig(dict(reversed(list(frame.rig.items()))))
    )
    np.testing.assert_allclose(reordered.probs, whole.probs, atol=1e-4)
    front = sim.predict({"CAM_FRONT": frame.images["CAM_FRONT"], "CAM_BACK": None}, frame.rig)
    assert front["vehicle"][:90].sum() < 0.5 * whole["vehicle"][:90].sum()


def test_a_changed_calibration_never_meets_a_stale_table(sim, sighting):
    frame, shift = sighting[0], planar_pose(4, 0, 0)
    before = sim.predict(frame.images, frame.rig)["vehicle"]
    moved = sim.predict(
        frame.images, bev.Rig({name: camera.moved(shift) for name, camera in frame.rig.items()})
    )["vehicle"]
    assert np.abs(moved[8:] - before[:-8]).sum() < 0.4 * np.abs(moved - before).sum()
    by_motion = sim.predict(frame.images, frame.rig, motion=dict.fromkeys(frame.rig, shift))[
        "vehicle"
    ]
    assert np.abs(by_motion - moved).mean() < 1e-4
    np.testing.assert_array_equal(sim.predict(frame.images, frame.rig)["vehicle"], before)


@pytest.mark.parametrize(
    ("rig", "vehicle", "drivable"),
    [(ring_rig(), 0.4, 0.8), (ring_rig(zoom=0.7, lift=0.4), 0.35, 0.75), (fisheye_rig(), 0.2, 0.6)],
    ids=["default", "wider and higher", "fisheyes"],
)
def test_the_shipped_weights_map_unseen_towns(sim, rig, vehicle, drivable):
    overlap = IoU(sim.classes)
    for town in range(6):
        frame, truth = observe(World((555, town), 2), rig)
        overlap.add(
            sim.predict_frame(frame).probs > 0.5,
            draw_labels(frame, truth, sim.table, sim.grid, PROTOCOLS["exact"]),
        )
    assert overlap.scores()["vehicle"] > vehicle and overlap.scores()["drivable"] > drivable
    assert shipped("sim.safetensors").stat().st_size < 8e6


def test_bad_calls(sim, sighting):
    frame = sighting[0]
    inverted = bev.Rig(
        {
            name: replace(camera, ego_from_camera=invert(camera.ego_from_camera))
            for name, camera in frame.rig.items()
        }
    )
    for images, rig, message in [
        ({"CAM_FRNT": frame.images["CAM_FRONT"]}, frame.rig, "did you mean 'CAM_FRONT'"),
        (
            {"CAM_FRONT": frame.images["CAM_FRONT"][::2, ::2]},
            frame.rig,
            "CAM_FRONT.*192 x 88.*384 x 176",
        ),
        ({"CAM_FRONT": "nowhere.jpg"}, frame.rig, "nowhere.jpg.*missing"),
        (frame.images, inverted, "inverted"),
    ]:
        with pytest.raises(bev.InputError, match=message):
            sim.predict(images, rig)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_wrong_file_as_weights(tmp_path):
    tensors, metadata = read_weights(shipped("sim.safetensors"))
    torch.save({"weight": torch.ones(1)}, tmp_path / "foreign.pt")
    files = {
        "cut.safetensors": (shipped("sim.safetensors").read_bytes()[:99999], "truncated"),
        "foreign.safetensors": (safetensors.torch.save(tensors), "not written by bev"),
        "newer.safetensors": (
            safetensors.torch.save(tensors, {**metadata, "format_version": "99"}),
            "upgrade",
        ),
        "partial.safetensors": (
            safetensors.torch.save(dict(list(tensors.items())[1:]), metadata),
            "do not fit",
        ),
        "foreign.pt": ((tmp_path / "foreign.pt").read_bytes(), "not one of the original"),
        "code.pt": (pickle.dumps(Payload(tmp_path / "ran")), "not a weights file"),
        "photo.jpg": (b"\xff\xd8", "not a weights file"),
        "text.onnx": (b"hello", "not an ONNX file"),
    }
    for name, (content, message) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(bev.InputError, match=f"{name}.*{message}"):
            bev.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text("half of the new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_predict_writes_arrays_pictures_and_a_video(sim, sighting, recording, cli, tmp_path):
    (recording / "CAM_BACK/2.png").unlink()
    command = (
        "predict",
        "sim",
        recording,
        "--out",
        tmp_path / "out",
        "--video",
        tmp_path / "drive.mp4",
    )
    assert cli(*command)[0] == 0
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        "1.jpg",
        "1.npz",
        "10.jpg",
        "10.npz",
        "2.jpg",
        "2.npz",
    ]
    stored = np.load(tmp_path / "out/10.npz")
    assert tuple(stored["classes"]) == sim.classes
    np.testing.assert_allclose(stored["probs"], sim.predict_frame(sighting[0]).probs, atol=1e-4)
    assert cv2.VideoCapture(str(tmp_path / "drive.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3
    assert "--overwrite" in cli(*command)[1]


def test_eval_prints_one_json_object_with_the_baselines(simulated, cli):
    report = json.loads(cli("eval", "sim", "--data", simulated, "--json")[1])
    assert (report["split"], report["frames"], report["planning"]["frames"]) == ("sim_val", 15, 3)
    assert report["iou"]["exact"]["drivable"] > 0.7
    assert {"model", "constant_velocity", "driver"} <= report["planning"]["scores"].keys()
    assert report["planning"]["scores"]["driver"]["off_road_waypoint"] == 0


def test_the_demo_drives(cli, tmp_path):
    report = json.loads(cli("demo", "--out", tmp_path, "--seconds", 3, "--json")[1])
    assert report["drive"]["distance"] > 8 and not report["drive"]["collided"]
    assert Image.open(tmp_path / "demo.gif").n_frames == 12
