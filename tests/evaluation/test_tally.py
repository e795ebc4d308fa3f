import numpy as np
import pytest

import bev
from bev.datasets.labels import PROTOCOLS
from bev.evaluation.regions import field_of_view
from bev.evaluation.tally import Tally
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import mounted
from bev.geometry.stock_rigs import ring_rig
from bev.structures.frame import IGNORED, Frame

GRID = bev.Grid((-20, 30), (-15, 15), cell=1)


def test_a_field_of_view_is_the_cameras_wedge():
    looking_left = mounted([0, 0, 1.5], np.pi / 2)
    camera = bev.Camera((200, 100), intrinsic_matrix(100, 100, 99.5, 49.5), looking_left)
    places = np.array([(0, 1), (9, 10), (-9, 10), (11, 10), (0, -10), (10, 0)])
    assert field_of_view(camera, places).tolist() == [True, True, True, False, False, False]


def test_every_score_equals_a_plain_count_also_when_the_rig_changes():
    rng = np.random.default_rng(0)
    rigs = [ring_rig(), ring_rig().subset(["CAM_BACK", "CAM_FRONT_LEFT"])]
    predicted = rng.random((2, *GRID.shape)) < 0.4
    labels = rng.choice([0, 1, IGNORED], (2, *GRID.shape))
    tally = Tally(["a"], GRID)
    for number, rig in enumerate(rigs):
        share = Tally(["a"], GRID)
        by_protocol = dict.fromkeys(PROTOCOLS, labels[number][None])
        share.add(Frame(str(number), {}, rig), "scene", [], predicted[number][None], by_protocol)
        tally.extend(share)
    scores = tally.scores()

    def plain(cells):
        counted = cells & (labels != IGNORED)
        overlap = (predicted & (labels == 1) & counted).sum()
        return {"a": pytest.approx(overlap / ((predicted | (labels == 1)) & counted).sum())}

    for name, camera in rigs[0].items():
        has_camera = np.array([name in rig for rig in rigs])[:, None, None]
        in_view = field_of_view(camera, GRID.centres()) & has_camera
        assert scores["by_camera"][name]["lss"] == plain(in_view)
    assert scores["by_distance"]["0 to 6 m"]["lss"] == plain(np.hypot(*GRID.centres().T).T < 6)
    assert scores["by_frame"][1]["iou"]["lss"] == plain(np.array([False, True])[:, None, None])
    assert scores["cells"]["lss"]["a"] == {
        "true_positive": (predicted & (labels == 1)).sum(),
        "false_positive": (predicted & (labels == 0)).sum(),
        "false_negative": (~predicted & (labels == 1)).sum(),
    }
