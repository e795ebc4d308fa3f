import json
import shutil

import numpy as np
import pytest

from bev import InputError, Rig
from bev.datasets.pairs import stereo_pairs
from bev.stereo import StereoPair, find_targets
from bev.stereo.calibrate import calibrate


@pytest.mark.parametrize(
    ("left", "right", "pattern", "square", "views", "opencv_error", "opencv_rows", "baseline"),
    [
        ("chessboard_opencv", "chessboard_opencv", "9x6", 0.03, 14, 0.217, 0.126, 0.0999),
        ("chessboard_sourishg", "chessboard_sourishg", "9x6", 0.02423, 29, 0.249, 0.202, 0.09389),
        (
            "circles_stereo_yeolip/LEFT",
            "circles_stereo_yeolip/RIGHT",
            "10x10",
            0.03,
            3,
            0.073,
            0.026,
            0.09217,
        ),
    ],
)
def test_real_sets_fit_at_least_as_well_as_with_opencv_alone(
    shared, cli, tmp_path, left, right, pattern, square, views, opencv_error, opencv_rows, baseline
):
    folder, out = shared / "data/calibration", tmp_path / "rig.yaml"
    report = json.loads(
        cli(
            "stereo",
            "calibrate",
            folder / left,
            folder / right,
            "--pattern",
            pattern,
            "--square",
            square,
            "--out",
            out,
            "--json",
        )[1]
    )
    assert (
        len(report["used"]) == views
        and report["reprojection_error"] <= opencv_error
        and report["row_error"] <= opencv_rows
    )
    assert list(Rig.load(out)) == ["left", "right"] and StereoPair.load(
        out
    ).baseline == pytest.approx(baseline, rel=0.003)


def test_bad_views_are_dropped_and_named(shared, tmp_path):
    folder = shutil.copytree(
        shared / "data/calibration/chessboard_opencv",
        tmp_path / "views",
        copy_function=shutil.copyfile,
    )
    shutil.copyfile(folder / "right03.jpg", folder / "right05.jpg")
    views = [
        (name, left, np.zeros((480, 640), np.uint8) if name == "left02" else right)
        for name, left, right in stereo_pairs(folder, folder)
    ]
    done = calibrate(views, (9, 6), 0.03)
    assert set(done.dropped) == {"left02", "left05"} and "right image" in done.dropped["left02"]
    assert done.reprojection_error < 0.22


def test_swapped_folders_and_a_wrong_pattern(shared):
    folder = shared / "data/calibration/chessboard_opencv"
    views = list(stereo_pairs(folder, folder))[:4]
    with pytest.raises(InputError, match="swap"):
        calibrate([(name, right, left) for name, left, right in views], (9, 6), 0.03)
    with pytest.raises(InputError, match="inner corners"):
        calibrate(views, (10, 7), 0.03)


def test_ranging_recovers_the_pitch_of_a_grid_of_dots(shared):
    folder = shared / "data/calibration/circles_stereo_yeolip"
    views = list(stereo_pairs(folder / "LEFT", folder / "RIGHT"))
    pair = StereoPair(*calibrate(views, (10, 10), 0.03).rig.values())
    for _, left, right in views:
        points = np.array([target.xyz for target in find_targets(left, right, pair, plain=True)])
        gaps = np.linalg.norm(points[:, None] - points, axis=2)
        neighbours = gaps[(gaps > 0) & (gaps < 0.036)]
        assert len(neighbours) == 360 and np.abs(neighbours / 0.03 - 1).mean() < 0.005
