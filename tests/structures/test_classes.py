import json

import numpy as np
import pytest

import bev
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.geometry.poses import planar_pose
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.config import load_config
from bev.structures.boxes import Boxes
from bev.structures.classes import MapClass, class_table, standard_category
from bev.structures.frame import Annotations, Frame

CATEGORIES = "vehicle.car vehicle.truck vehicle.bus.bendy static_object.bicycle_rack movable_object.trafficcone".split()


@pytest.mark.parametrize(
    ("name", "boxes"),
    [
        ("vehicle", [0, 1, 2]),
        ("vehicle.truck", [1]),
        ("truck", [1]),
        ("bus", [2]),
        ("Cone", [4]),
        ("bicycle", []),
        ("bicycle_rack", [3]),
    ],
)
def test_any_category_is_drawn(name, boxes):
    poses = planar_pose(np.arange(5) * 5 + 0.25, 0.25, np.zeros(5))
    truth = Annotations(Boxes(poses, np.full((5, 3), 0.4), np.array(CATEGORIES)))
    labels = draw_labels(
        Frame("", {}, ring_rig()), truth, class_table([name]), bev.Grid(), PROTOCOLS["exact"]
    )
    assert np.argwhere(labels[0]).tolist() == [[100 + 10 * box, 100] for box in boxes]


def test_roles_follow_from_names_and_an_unknown_name_blocks():
    table = class_table(
        ["drivable", "carpark_area", "lane", "stop_line", "walkway", "Vehicle", "pallet"]
    )
    assert [entry.role for entry in table] == ["surface"] * 2 + ["marking"] * 2 + ["obstacle"] * 3


def test_names_as_people_type_them():
    typed = [" Police Car", "police-car", "vehicle.police"]
    assert set(map(standard_category, typed)) == {"vehicle.emergency.police"}
    assert standard_category("vehicle.bus (bendy & rigid)") == "vehicle.bus"


def test_a_definition_in_a_file_or_on_the_command_line(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "classes: [heavy, road, grass]\n"
        "class_table:\n"
        "  heavy: {categories: [Truck, bus]}\n"
        "  road: {layers: [lane, road_segment]}\n"
        "  grass: {role: surface}\n"
    )
    overrides = ["classes=heavy,road,grass", "class_table.heavy.categories=Truck,bus"]
    overrides += ["class_table.road.layers=lane,road_segment", "class_table.grass.role=surface"]
    config = load_config(tmp_path / "own.yaml")
    assert config == load_config("fast", overrides)
    assert config.table[:2] == (
        MapClass("heavy", "obstacle", categories=("vehicle.truck", "vehicle.bus")),
        MapClass("road", "surface", layers=("lane", "road_segment")),
    )
    assert config.table[2].role == "surface"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("class_table.car.role=surfce", "did you mean 'surface'"),
        ("class_table.cars.role=surface", "classes does not list it"),
        ("class_table.car.layers=walkways", "did you mean 'walkway'"),
    ],
)
def test_a_bad_definition_is_named(override, message):
    with pytest.raises(bev.InputError, match=message):
        load_config("fast", [override])


def test_own_classes_are_trained_scored_and_carried_by_the_weights(simulated, cli, tmp_path):
    options = [
        "classes=human.pedestrian,Car,lines,road_divider",
        "class_table.lines.layers=lane_divider,road_divider",
    ]
    options += [
        "model.pretrained=false",
        "train.steps=1",
        "train.batch_size=1",
        "image.size=64,32",
        "loss.plan=0",
    ]
    assert cli("train", "fast", "--data", simulated, "--out", tmp_path, *options)[0] == 0
    model = bev.load(tmp_path)
    assert [entry.role for entry in model.table] == ["obstacle", "obstacle", "marking", "marking"]
    scores = json.loads((tmp_path / "scores.json").read_text())["iou"]["exact"]
    assert list(scores) == ["human.pedestrian", "Car", "lines", "road_divider"]
