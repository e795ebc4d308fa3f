import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import InputError, Rig
from bev.geometry.poses import invert, mounted, transform
from bev.io.pictures import video_writer
from bev.sim.cards import Card, Disc, draw_cards, photograph
from bev.stereo import StereoPair, find_targets
from bev.stereo.ranging.circles import find_circles
from tools.stereo_ranging import HEIGHT, PAIR, trials


def photographs(cards):
    rng = np.random.default_rng(0)
    return [
        photograph(draw_cards(np.full((480, 720), 120), camera, cards), rng, 1.0, 2)
        for camera in PAIR.cameras
    ]


@given(st.integers(0, 2**32 - 1))
def test_a_rectified_point_keeps_its_row_and_triangulates(seed):
    point = np.random.default_rng(seed).uniform((0.5, -0.15, -0.1), (5, 0.15, 0.1)) + np.array(
        [0, 0, HEIGHT]
    )
    left, right = (
        PAIR.rectify_pixels(side, camera.project(point[None])[0])[0]
        for side, camera in enumerate(PAIR.cameras)
    )
    assert left[1] == pytest.approx(right[1], abs=1e-3)
    np.testing.assert_allclose(
        transform(PAIR.rectified[0].ego_from_camera, PAIR.triangulate(left, left[0] - right[0])),
        point,
        atol=1e-3,
    )


def test_rectified_images_show_a_target_in_one_row():
    left, right = (
        find_circles(image)[0].centre
        for image in PAIR.align(*photographs([Card.target(mounted((1, 0.3, 1.4), 0), 0.1)]))
    )
    assert abs(left.imag - right.imag) < 0.1 and (left - right).real == pytest.approx(
        0.06 * PAIR.rectified[0].focal, rel=0.01
    )


def test_a_tilted_target_among_round_clutter():
    for (left, right), centre in trials(11, [0.2, 0.7, 1.5]):
        (target,) = find_targets(left, right, PAIR)
        assert target.distance == pytest.approx(centre[0], rel=0.005)
        assert abs(target.distance - centre[0]) < 4 * target.sigma < 0.02 * centre[0]
        np.testing.assert_allclose(
            target.xyz,
            transform(invert(PAIR.cameras[0].ego_from_camera), centre),
            atol=0.005 * centre[0],
        )


def test_equal_targets_in_one_row_are_not_crossed_and_discs_need_plain():
    cards = [Card.target(mounted((0.9, y, HEIGHT), 0), 0.1) for y in (-0.2, 0, 0.2)]
    images = photographs(
        [*cards, Card(mounted((0.6, 0, HEIGHT + 0.13), 0), 0.05, [Disc(0, 0, 0.03, 20)])]
    )
    assert [target.distance for target in find_targets(*images, PAIR)] == pytest.approx(
        [0.9] * 3, rel=0.003
    )
    assert len(find_targets(*images, PAIR, plain=True)) == 4
    assert find_targets(*photographs([]), PAIR) == []


def test_pairs_side_by_side_frames_folders_and_videos(cli, tmp_path):
    Rig(dict(zip(("left", "right"), PAIR.cameras, strict=True))).save(tmp_path / "rig.yaml")
    images = photographs([Card.target(mounted((0.5, 0, HEIGHT), 0), 0.1)])
    for name, image in zip(("left", "right", "both"), (*images, np.hstack(images)), strict=True):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "1.png"), image)
        with video_writer(tmp_path / f"{name}.mp4", 5) as append:
            append(np.dstack([image] * 3))
    for inputs, out in [
        ("left/1.png right/1.png", "a.png"),
        ("both/1.png", "b.jpg"),
        ("left right", "drawn"),
        ("left.mp4 right.mp4", "c.mp4"),
        ("both.mp4", "d.mp4"),
    ]:
        options = "--calibration", tmp_path / "rig.yaml", "--out", tmp_path / out, "--json"
        report = json.loads(
            cli("stereo", "range", *(tmp_path / name for name in inputs.split()), *options)[1]
        )
        (target,) = (report if ".png" in inputs else report["frames"][0])["targets"]
        assert target["distance"] == pytest.approx(0.5, rel=0.005) and (tmp_path / out).exists()


def test_swapped_cameras_are_refused():
    with pytest.raises(InputError, match="not to the right"):
        StereoPair(*PAIR.cameras[::-1])


def test_the_printed_target_is_at_true_size(cli, tmp_path):
    assert cli("stereo", "target", "--diameter", 0.08, "--out", tmp_path / "target.svg")[0] == 0
    sheet = ElementTree.parse(tmp_path / "target.svg").getroot()
    assert (sheet.get("width"), sheet.get("viewBox"), sheet[1].get("r")) == (
        "104mm",
        "0 0 104 104",
        "40",
    )


@pytest.mark.parametrize(
    ("photo", "count"),
    [("cctag_mono/01.png", 4), ("whycon_mono/img_test.jpg", 1), ("rings_mono_cmu/img2.png", 70)],
)
def test_real_ring_markers(shared, photo, count):
    assert (
        len(
            find_circles(cv2.imread(str(shared / "data/calibration" / photo), cv2.IMREAD_GRAYSCALE))
        )
        == count
    )


@pytest.mark.parametrize(("number", "depth"), [(1, 0.3102), (2, 0.3123)])
def test_a_real_fitting(shared, number, depth):
    folder = shared / "data/calibration/ring_stereo_qin"
    pair = StereoPair.load(folder / "calibration.json")
    (target,) = find_targets(
        folder / f"raw_left{number}.jpg", folder / f"raw_right{number}.jpg", pair, plain=True
    )
    assert target.xyz[2] == pytest.approx(depth, abs=0.001)


def test_ordinary_scenes_hold_no_target(shared):
    test, files = shared / "data/stereo/test", shared / "data/calibration/files"
    lefts = [*test.glob("**/im0.png"), *test.glob("**/im2.png"), *test.glob("**/image_[02]/*.png")]
    assert len(lefts) == 10
    middlebury = StereoPair.load(files / "middlebury/calib.txt").cameras
    for left in lefts:
        right = (
            str(left)
            .replace("im0", "im1")
            .replace("im2", "im6")
            .replace("image_0", "image_1")
            .replace("image_2", "image_3")
        )
        size = cv2.imread(str(left)).shape[1::-1]
        assert (
            find_targets(left, right, StereoPair(*(camera.resized(size) for camera in middlebury)))
            == []
        )
