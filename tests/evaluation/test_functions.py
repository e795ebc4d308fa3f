import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.datasets.opening import open_dataset
from bev.evaluation.evaluate import evaluate
from bev.structures.classes import class_table
from bev.structures.pixels import read_images

CLASSES = ["vehicle", "drivable"]
AHEAD = """
import numpy as np

print("loading")


def ahead(frame):
    print("predicting")
    probs = np.zeros((2, 200, 200))
    probs[:, 100:, 90:110] = 1
    return probs
"""


@pytest.fixture(scope="module")
def dataset(few):
    return open_dataset(few)


def true_maps(dataset, grid):
    return {
        dataset.frame(index).name: draw_labels(
            dataset.frame(index),
            dataset.annotations(index),
            class_table(CLASSES),
            grid,
            PROTOCOLS["exact"],
        )
        for index in dataset.select("my_val")
    }


@pytest.mark.parametrize(
    ("wrap", "classes"),
    [
        (lambda maps: maps, CLASSES),
        (lambda maps: torch.tensor(maps[None], dtype=torch.bfloat16, requires_grad=True), CLASSES),
        (lambda maps: {"drivable": torch.tensor(maps[1]), "vehicle": maps[0] == 1}, ()),
        (lambda maps: bev.Result(tuple(CLASSES), torch.tensor(maps)), ()),
    ],
)
def test_the_labels_score_perfectly_in_any_form_from_one_call_a_frame(dataset, wrap, classes):
    maps = true_maps(dataset, bev.Grid())
    scores = evaluate(lambda frame: wrap(maps.pop(frame.name)), dataset, classes=classes)
    assert scores["iou"]["exact"] == {"vehicle": 1, "drivable": 1}
    assert scores["iou"]["lss"]["vehicle"] < 0.9


def test_a_function_may_have_its_own_grid(dataset):
    grid = bev.Grid((-10, 30), (-10, 10), cell=1)
    maps = true_maps(dataset, grid)
    scores = evaluate(lambda frame: maps[frame.name], dataset, classes=CLASSES, grid=grid)
    assert scores["iou"]["exact"]["drivable"] == 1 and "0 to 6 m" in scores["by_distance"]


def test_a_wrapped_model_scores_as_the_model_does(few, sim):
    direct = evaluate(sim, few, classes=["drivable"])
    assert list(direct["iou"]["exact"]) == ["drivable"]
    wrapped = evaluate(lambda frame: sim.predict_frame(frame), str(few), classes=["drivable"])
    assert wrapped["by_frame"] == direct["by_frame"]


def test_a_frames_pixels_have_the_size_of_its_calibration(dataset):
    frame = dataset.frame(0)
    sizes = {name: image.shape[1::-1] for name, image in read_images(frame).items()}
    assert sizes == {name: camera.size for name, camera in frame.rig.items()}


@pytest.mark.parametrize(
    ("output", "classes", "message"),
    [
        (np.full((2, 200, 200), -3.0), CLASSES, "sigmoid"),
        (np.full((2, 200, 200), np.inf), CLASSES, "sigmoid"),
        ({"vehicle": np.full((200, 200), np.nan)}, (), "`vehicle` holds NaN"),
        (np.zeros((4, 2, 200, 200)), CLASSES, "not a batch"),
        (np.zeros((200, 200, 2)), CLASSES, "classes first"),
        (np.zeros((3, 200, 200)), CLASSES, "one layer for each of vehicle, drivable"),
        (np.zeros((2, 100, 100)), CLASSES, "another grid"),
        ({"vehicle": np.zeros((100, 100))}, (), "give its Grid"),
        (np.zeros((2, 200, 200)), (), "classes="),
        (np.zeros((2, 200, 200)), ["car", "car"], "twice"),
        ({"vehicle": np.zeros((200, 200))}, ["vehicel"], "did you mean 'vehicle'"),
        (None, CLASSES, "returned NoneType"),
        ({}, (), "no layers"),
    ],
)
def test_what_is_not_a_map_of_probabilities_is_refused(dataset, output, classes, message):
    with pytest.raises(bev.InputError, match=message):
        evaluate(lambda frame: output, dataset, classes=classes)


def test_a_fault_in_a_later_frame_names_that_frame(dataset):
    last = dataset.frame(dataset.select("my_val")[-1]).name
    with pytest.raises(bev.InputError, match=f"{last}: `vehicle` runs from 2"):
        evaluate(lambda frame: {"vehicle": np.full((200, 200), 1 + (frame.name == last))}, dataset)


def test_the_command_scores_a_function_alike_in_one_process_and_in_two(few, cli, tmp_path):
    (tmp_path / "ahead_map.py").write_text(AHEAD)
    arguments = ["eval", f"{tmp_path}/ahead_map.py:ahead", "--data", str(few), "--json"]
    assert "--classes" in cli(*arguments)[1]
    assert "name the function" in cli("eval", tmp_path / "ahead_map.py", "--data", few)[1]
    arguments += ["--classes", "vehicle,drivable"]
    alone = json.loads(cli(*arguments)[1])
    assert 0 < alone["iou"]["exact"]["drivable"] < 1

    launcher = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    report = tmp_path / "report.html"
    command = [sys.executable, *launcher.split(), "-m", "bev", *arguments, "--report", report]
    shared = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    assert json.loads(shared.stdout) == alone and report.is_file()
