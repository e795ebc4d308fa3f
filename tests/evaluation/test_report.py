import base64
import json
import re

import cv2
import numpy as np
import pytest

import bev
from bev.cli.scores import print_scores
from bev.datasets.opening import open_dataset
from bev.evaluation.comparison import Comparison
from bev.evaluation.evaluate import evaluate_all
from bev.evaluation.predictor import MapsOnly
from bev.evaluation.report import write_report
from bev.structures.classes import class_table
from bev.viz.depths import confidence, expected_depth
from bev.viz.maps import OUTCOME_COLOURS
from bev.viz.panels import BACKGROUND, TITLE_HEIGHT, side_by_side


class Constant(MapsOnly):
    trained_on = "<i>nothing</i>"

    def __init__(self, value, protocol, classes=("vehicle",), cell=0.5):
        self.protocol = protocol
        self.table = class_table(classes)
        self.grid = bev.Grid(cell=cell)
        self.result = bev.Result(
            classes, np.full((len(classes), *self.grid.shape), value), self.grid
        )

    def predict_frame(self, frame, ego_state=None):
        return self.result


def compared(few, runs):
    evaluations = evaluate_all(list(runs.values()), open_dataset(few))
    return Comparison(dict(zip(runs, evaluations, strict=True)))


def page_of(comparison, few, tmp_path):
    write_report(tmp_path / "report.html", comparison, open_dataset(few))
    return (tmp_path / "report.html").read_text()


def outcomes_in(page, title):
    content = re.search(f'alt="{title}[^"]*" src="data:image/png;base64,([^"]*)"', page)[1]
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(content), np.uint8), cv2.IMREAD_COLOR)
    colours = OUTCOME_COLOURS.items()
    return {name for name, rgb in colours if (picture == rgb[::-1]).all(axis=2).any()}


def test_the_report_is_one_file_in_which_names_stay_text(few, cli, tmp_path):
    report = tmp_path / "report.html"
    assert cli("eval", "sim", "--data", few, "--report", report)[0] == 0
    page = report.read_text()
    assert page.count('src="data:image/') == page.count("src=") == page.count("<figcaption>")
    assert "<b>" not in page and "&lt;b&gt;$x$" in page
    assert page.count("<figcaption>Expected depth") == 6 and "IoU by camera, exact" in page


def test_tables_and_pictures_follow_the_protocol_of_training(few, tmp_path, capsys):
    comparison = compared(few, {"all": Constant(1, "lss")})
    page = page_of(comparison, few, tmp_path)
    near = comparison.first.scores["by_distance"]["0 to 10 m"]
    print_scores(comparison.document())
    printed = capsys.readouterr().out
    for text in (page, printed):
        assert f"{near['lss']['vehicle']:.3f}" in text
        assert f"{near['exact']['vehicle']:.3f}" not in text
    assert outcomes_in(page, "vehicle: IoU") == {"true positive", "false positive"}
    assert "shows no depth distributions" in page


def test_unlike_runs_stand_side_by_side_under_each_ones_protocol(few, tmp_path):
    runs = {"<u>": Constant(0, "lss"), "coarse": Constant(1, "exact", ("vehicle", "lane"), cell=1)}
    comparison = compared(few, runs)
    page = page_of(comparison, few, tmp_path)
    protocols, grids, classes = comparison.caveats()
    assert "(lss, exact)" in protocols and "different grids" in grids and "have lane" in classes
    assert "IoU by distance, lss" in page and "IoU by distance, exact" in page
    assert "vehicle, &lt;u&gt;" in page and "<u>" not in page and "<i>" not in page
    assert outcomes_in(page, "vehicle: IoU") == {"false negative"}


def test_the_command_compares_runs_and_writes_over_none_of_them(few, cli, tmp_path):
    for protocol in ("lss", "exact"):
        path = tmp_path / protocol / "labels.npz"
        assert (
            cli("labels", few, "--split", "my_val", "--protocol", protocol, "--out", path)[0] == 0
        )
    arguments = ["eval", *sorted(tmp_path.glob("*/labels.npz")), "--data", few]
    exact, lss = json.loads(cli(*arguments, "--json")[1])["runs"]
    assert exact["name"].endswith("exact/labels.npz")
    assert exact["iou"]["exact"]["vehicle"] == 1 > lss["iou"]["exact"]["vehicle"]
    printed = cli(*arguments, "--protocol", "visible")[1]
    assert "IoU, visible" in printed and "IoU, exact" not in printed
    (tmp_path / "link.html").symlink_to(tmp_path / "lss/labels.npz")
    assert "is an input" in cli(*arguments, "--report", tmp_path / "link.html", "--overwrite")[1]


def test_expected_depth_and_confidence():
    probs = np.array([[0, 0, 1, 0], [0.25] * 4, [0.5, 0, 0, 0.5]])
    assert expected_depth(probs, np.array([2, 4, 6, 8])).tolist() == [6, 5, 5]
    assert confidence(probs) == pytest.approx([1, 0, 0.5])


def test_titles_stand_above_their_panels_and_cover_nothing():
    short = np.full((10, 80, 3), 7, np.uint8)
    tall = np.full((30, 80, 3), 9, np.uint8)
    picture = side_by_side({"left": short, "right": tall})
    assert (picture[TITLE_HEIGHT:][:10, :80] == 7).all() and (
        picture[TITLE_HEIGHT:, 80:] == 9
    ).all()
    assert all((half != BACKGROUND).any() for half in np.hsplit(picture[:TITLE_HEIGHT], 2))
