import json

import numpy as np
import pytest
from PIL import Image

from bev.datasets.box_files import read_boxes
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.geometry.poses import axis_rotation
from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.pixel_labels import pixel_labels
from bev.liftsplat.virtual_cameras import FrustumGeometry, virtual_cameras
from bev.structures.boxes import Boxes
from bev.structures.classes import class_table
from bev.structures.frame import IGNORED, Annotations, Frame, LabelledView

GRID = Grid()
TABLE = class_table(["car", "pedestrian", "drivable"])
RIG = ring_rig().subset(["CAM_FRONT"])
FRAME = Frame("1", {}, RIG)
ROAD = {"drivable_area": [[[-60, -60], [60, -60], [60, 60], [-60, 60]]]}
CAR = {"category": "car", "centre": [12, 0, 0.8], "size": [4, 2, 1.6], "yaw": 0}


def cars(*places, ignored=None):
    count = len(places)
    centres = [(x, y, 0.8) for x, y in places]
    return Boxes.of(centres, [(4, 2, 1.6)] * count, [0] * count, ["car"] * count, ignored=ignored)


def at(labels, x, y):
    return labels.reshape(len(labels), -1)[:, GRID.cells(np.array([x, y]))].tolist()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_ignored_box_counts_for_no_class(protocol):
    boxes = cars((12, 0), (15, 0), ignored=[True, False])
    labels = draw_labels(FRAME, Annotations(boxes, ROAD), TABLE, GRID, PROTOCOLS[protocol])
    assert at(labels, 11, 0) == [IGNORED] * 3
    assert at(labels, 13.5, 0) == [1, IGNORED, IGNORED]
    assert at(labels, 16, 0) == [1, 0, 1]
    assert at(labels, 30, 0) == [0, 0, 1]


def test_the_ignore_raster_follows_the_grid():
    marked = np.linalg.norm(GRID.centres() - (12, 0), axis=-1) < 4
    annotations = Annotations(cars((12, 0), (30, 0)), ROAD, {"ignore": marked})
    turn = axis_rotation(2, np.pi / 2)
    labels = draw_labels(FRAME, annotations, TABLE, GRID, PROTOCOLS["exact"], turn)
    assert at(labels, 0, 12) == [IGNORED] * 3
    assert at(labels, 0, 30) == [1, 0, 1]
    assert at(labels, 12, 0) == [0, 0, 1]


def test_a_recording_marks_cells_and_boxes(recording, cli, tmp_path, caplog):
    (recording / "boxes").mkdir()
    behind = CAR | {"centre": [-12, 0, 0.8], "ignore": True}
    (recording / "boxes/1.json").write_text(json.dumps([CAR, behind]))
    picture = np.zeros(GRID.shape, np.uint8)
    picture[:10] = 255  # the farthest 5 m ahead
    (recording / "labels/ignore").mkdir(parents=True)
    Image.fromarray(picture).save(recording / "labels/ignore/1.png")
    assert cli("labels", recording, "--out", tmp_path / "labels.npz")[0] == 0
    saved = np.load(tmp_path / "labels.npz")
    assert "ignore" not in saved and "ignore," not in caplog.text
    ignored = saved["car_ignored"][:1]
    assert [at(ignored, x, 0) for x in (47, -12, 12, 30)] == [[1], [1], [0], [0]]


def test_pixels_of_what_is_ignored_teach_nothing():
    config = load_config("fast", ["classes=car,pedestrian,drivable"])
    frustums = FrustumGeometry(virtual_cameras(RIG, ModelMetadata(config, RIG, "")), {})
    labels = np.ones((3, *GRID.shape), np.uint8)

    def seen(boxes, **options):
        return pixel_labels(frustums, boxes, labels, TABLE, **options)

    on_car = seen(cars((12, 0)))[1][..., 0] == 1
    assert on_car.sum() > 10
    marked = np.linalg.norm(GRID.centres() - (12, 0), axis=-1) < 3
    pixels, _ = RIG["CAM_FRONT"].project(cars((12, 0)).corners()[0])
    region = [[*pixels.min(axis=0) - 10, *pixels.max(axis=0) + 10]]
    view = LabelledView(RIG["CAM_FRONT"], region)
    for depth, classes in (
        seen(cars((12, 0), ignored=[True])),
        seen(cars((12, 0)), marked=marked),
        seen(cars(), marked=marked),
        seen(cars(), view=view),
    ):
        assert (classes[on_car] == IGNORED).all() and np.isnan(depth[on_car]).all()
        assert np.mean(classes[..., 0] == 0) > 0.5
    assert (seen(cars((12, 0)), view=view)[1][on_car, 0] == 1).all()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('"yaw": 1', "box 2: 'yaw' is given twice"),
        ('"ignored": true', "box 2: unknown key 'ignored'; did you mean 'ignore'"),
        ('"ignore": "maybe"', "ignore"),
    ],
)
def test_a_box_file_s_keys_are_checked(tmp_path, extra, message):
    box = json.dumps(CAR)
    (tmp_path / "1.json").write_text(f"[{box}, {box[:-1]}, {extra}}}]", encoding="utf-8-sig")
    with pytest.raises(InputError, match=f"1.json.*{message}"):
        read_boxes(tmp_path / "1.json")
