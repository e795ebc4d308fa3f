import json
import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

import bev
from bev.datasets.opening import open_dataset
from bev.datasets.simulated import observe
from bev.evaluation.evaluate import evaluate
from bev.geometry.poses import axis_rotation, planar_pose
from bev.geometry.stock_rigs import fisheye_rig, ring_rig
from bev.liftsplat import export as exporting
from bev.liftsplat.virtual_cameras import view_images
from bev.sim.world import World


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "sim.onnx"
    exporting.export("sim", path, ring_rig())
    return path


def test_it_runs_on_bare_onnxruntime_with_images_alone(exported, sim, sighting):
    frame, session = sighting[0], onnxruntime.InferenceSession(exported)
    assert [(entry.name, entry.type, entry.shape) for entry in session.get_inputs()] == [
        ("images", "tensor(uint8)", [6, 128, 352, 3])
    ]
    images = view_images(sim.place(ring_rig(), list(ring_rig())).virtuals, frame.images)
    expected = sim.predict_frame(frame)
    for _ in range(5):  # a racing scatter would be wrong only now and then
        probs, cost = session.run(["probs", "cost"], {"images": images})
        np.testing.assert_allclose(probs, expected.probs, atol=1e-3)
        np.testing.assert_allclose(cost, expected.cost, atol=1e-3)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (
        tuple(json.loads(metadata["classes"])) == sim.classes
        and json.loads(metadata["grid"])["cell"] == 0.5
    )
    assert list(json.loads(metadata["rig"])["cameras"]) == list(ring_rig())


def test_only_plain_standard_operators_and_no_trace_of_this_machine(exported):
    nodes = onnx.load(exported).graph.node
    assert {node.domain for node in nodes} == {""} and not {node.op_type for node in nodes} & {
        "ScatterND",
        "Loop",
    }
    assert b"site-packages" not in exported.read_bytes()


def test_it_follows_dropped_cameras_other_rigs_and_ego_motion(exported, sim, sighting):
    model, frame = bev.load(exported), sighting[0]
    other = observe(World(3), ring_rig(zoom=0.8, lift=0.3))[0]
    motion = {
        name: planar_pose(0.3 * index, 0, 0.02) @ axis_rotation(1, 0.3)
        for index, name in enumerate(frame.rig)
    }
    for arguments in [
        (frame.images, frame.rig),
        (dict(list(frame.images.items())[2:]), frame.rig),
        (other.images, other.rig),
        (frame.images, frame.rig, motion, (7, 0.5, 0.1)),
        (frame.images, frame.rig),
    ]:
        ours, theirs = model.predict(*arguments), sim.predict(*arguments)
        np.testing.assert_allclose(ours.probs, theirs.probs, atol=1e-3)
        assert (
            ours.cameras == theirs.cameras
            and ours.table == theirs.table
            and (ours.seen == theirs.seen).all()
        )
        if len(arguments) == 4:
            np.testing.assert_allclose(ours.template_scores, theirs.template_scores, atol=0.02)


def test_past_its_capacity_it_refuses(exported):
    with pytest.raises(bev.InputError, match=r"holds 6 views.*--views 8"):
        bev.load(exported).predict_frame(observe(World(3), fisheye_rig((400, 240)))[0])


def test_the_commands_import_no_torch(exported, recording, simulated, tmp_path):
    def run(*arguments):
        absent = ["torch", "onnx", "scipy", "matplotlib"]
        program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import bev.__main__"
        return subprocess.run(
            [sys.executable, "-c", program, *map(str, arguments)], check=True, capture_output=True
        ).stdout

    (recording / "rig.yaml").unlink()  # the export holds the rig
    run("predict", exported, recording, "--out", tmp_path / "out")
    assert (
        len(json.loads(run("plan", tmp_path / "out/1.npz", "--speed", 5, "--json"))["trajectory"])
        == 20
    )
    assert "planning" in json.loads(run("eval", exported, "--data", simulated, "--json"))
    assert (
        json.loads(run("bench", exported, "--seconds", 0, "--json"))["milliseconds"]["network"] > 0
    )


def test_int8_is_small_and_loses_little(sim, simulated, tmp_path):
    done = exporting.export("sim", tmp_path / "int8.onnx", int8=True)
    assert (
        done.megabytes < 5
        and tuple(done.overlap) == sim.classes
        and 0.7 < min(done.overlap.values()) < 1
    )
    assert bev.load(tmp_path / "int8.onnx").metadata.simulated_only
    dataset = open_dataset(simulated)
    ours, theirs = (
        evaluate(model, dataset, "all")["iou"]["exact"]
        for model in (bev.load(tmp_path / "int8.onnx"), sim)
    )
    assert all(ours[name] > theirs[name] - 0.01 for name in ("vehicle", "drivable"))
    weights = [
        onnx.numpy_helper.to_array(each)
        for each in onnx.load(tmp_path / "int8.onnx").graph.initializer
    ]
    assert max(np.abs(each.astype(int)).max() for each in weights if each.dtype == np.int8) <= 64, (
        "saturates without VNNI"
    )


def test_a_checkpoint_of_the_original(shared, original_checkpoint, cli, tmp_path):
    assert (
        "--data" in cli("export", original_checkpoint, "--int8", "--out", tmp_path / "lss.onnx")[1]
    )
    assert cli("export", original_checkpoint, "--out", tmp_path / "lss.onnx")[0] == 0
    frame = open_dataset(shared / "data/nuscenes_fullres").frame(0)
    ours, theirs = (
        bev.load(weights).predict_frame(frame).probs
        for weights in (tmp_path / "lss.onnx", original_checkpoint)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_an_export_that_disagrees_is_not_written(exported, monkeypatch, tmp_path):
    model = onnx.load(exported)
    kernel = next(each for each in model.graph.initializer if "decoder.head.weight" in each.name)
    kernel.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(kernel), kernel.name))
    monkeypatch.setattr(exporting, "export_onnx", lambda *_: model.SerializeToString())
    with pytest.raises(bev.InputError, match="differs from PyTorch"):
        exporting.export("sim", tmp_path / "bad.onnx", ring_rig())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("erased", [["vehicle", "car", "pedestrian"], ["car"]])
def test_an_int8_export_that_loses_a_class_is_not_written(
    exported, sim, monkeypatch, tmp_path, erased
):
    model = onnx.load(exported)
    bias = next(each for each in model.graph.initializer if "decoder.head.bias" in each.name)
    values = onnx.numpy_helper.to_array(bias).copy()
    by_output = values.reshape(
        len(sim.classes) + 1, -1
    )  # the classes and the cost, each with several sub-cells
    by_output[[sim.classes.index(name) for name in erased]] = -50
    bias.CopyFrom(onnx.numpy_helper.from_array(values, bias.name))
    monkeypatch.setattr(exporting, "export_onnx", lambda *_: model.SerializeToString())
    monkeypatch.setattr(exporting, "CALIBRATION_FRAMES", 1)
    with pytest.raises(bev.InputError, match=rf"bad.onnx.*float model is {erased[0]} 0\.00"):
        exporting.export("sim", tmp_path / "bad.onnx", int8=True)
    assert not list(tmp_path.iterdir())


def test_ncnn_through_the_example_script(sim, tmp_path):
    ncnn_example = pytest.importorskip("tools.ncnn_example", reason="needs the `ncnn` extra")
    frame = observe(World(3), fisheye_rig())[0]
    exporting.export("sim", tmp_path / "sim.ncnn", frame.rig)
    images = {name: frame.images[name] for name in ("front", "left", "back")}
    images["right"] = np.zeros_like(images["left"])
    np.savez(tmp_path / "map.npz", **ncnn_example.Model(tmp_path / "sim.ncnn").map(images))
    actual = bev.Result.load(tmp_path / "map.npz")
    expected = sim.predict(images, frame.rig)
    assert (
        np.abs(actual.probs - expected.probs).mean() < 2e-4
        and np.abs(actual.cost - expected.cost).mean() < 2e-3
    )
    assert (actual.grid, actual.table, actual.cameras) == (
        sim.grid,
        sim.table,
        ("front", "left", "back"),
    )
    assert (actual.seen == expected.seen).all() and (actual.blind == expected.blind).all()


def test_opencv_alone_can_form_the_views_from_the_metadata(exported, sim, sighting):
    frame, session, views = sighting[0], onnxruntime.InferenceSession(exported), []
    for view in json.loads(session.get_modelmeta().custom_metadata_map["views"]):
        camera, rotation, intrinsics = (
            frame.rig[view["camera"]],
            np.array(view["rotation"]),
            np.array(view["intrinsics"]),
        )
        maps = cv2.initUndistortRectifyMap(
            camera.intrinsics.copy(),
            None,
            rotation.T @ camera.rotation,
            intrinsics,
            (352, 128),
            cv2.CV_32FC1,
        )
        views.append(cv2.remap(frame.images[view["camera"]], *maps, cv2.INTER_LINEAR))
    assert (
        np.abs(
            session.run(["probs"], {"images": np.stack(views)})[0] - sim.predict_frame(frame).probs
        ).mean()
        < 5e-4
    )
