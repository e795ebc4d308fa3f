import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyquaternion import Quaternion

from bev import Camera, InputError, Rig
from bev.geometry.camera import intrinsic_matrix, pixel_grid
from bev.geometry.lenses import make_lens
from bev.geometry.poses import (
    invert,
    levelled,
    make_pose,
    mounted,
    quaternion_wxyz,
    rotation_matrices,
    transform,
)
from bev.geometry.views import Resampler, field_of_view, level_views

seeds = st.integers(0, 2**32 - 1)
LENSES = [
    ("pinhole", ()),
    ("radtan", (-0.28, 0.07, 2e-3, -1e-3)),
    ("radtan", (-0.2, 0.1, 1e-3, 2e-3, -0.01)),
    ("radtan", (0.4, -0.1, 1e-3, 2e-3, 0.01, 0.7, -0.05, 0.02, 1e-3, -1e-3, 2e-3, 1e-4)),
    ("radtan", (-0.2, 0.1, 1e-3, 2e-3, 0, 0, 0, 0, 1e-3, 0, 0, 1e-3, -0.05, 0.08)),
    ("fisheye", (-0.01, 0.05, -0.04, 0.01)),
]
OPENCV_LENSES = list(LENSES)
LENSES += [("radial_poly", (-0.094, 0.142, -0.021)), ("double_sphere", (-0.2, 0.59))]


def random_camera(rng, lens):
    pose = make_pose(rotation_matrices(rng.normal(size=4)), rng.normal(size=3))
    return Camera(
        (640, 480), intrinsic_matrix(*rng.uniform(450, 600, 2), 315, 245), pose, make_lens(*lens)
    )


@given(seeds, st.sampled_from(OPENCV_LENSES))
def test_projection_agrees_with_opencv(seed, lens):
    rng = np.random.default_rng(seed)
    camera, local = random_camera(rng, lens), rng.uniform((-3, -2, 5), (3, 2, 9), (50, 3))
    oracle = cv2.fisheye.projectPoints if lens[0] == "fisheye" else cv2.projectPoints
    expected = oracle(
        local[:, None],
        np.zeros(3),
        np.zeros(3),
        camera.intrinsics.copy(),
        np.array(lens[1] or [0.0] * 4),
    )[0]
    np.testing.assert_allclose(
        camera.project(transform(camera.ego_from_camera, local))[0], expected[:, 0], atol=1e-6
    )


@given(seeds, st.sampled_from(LENSES))
def test_rays_undo_projection_after_any_image_warp(seed, lens):
    rng = np.random.default_rng(seed)
    camera, pixels = random_camera(rng, lens), rng.uniform(0, (639, 479), (50, 2))
    warp = np.vstack(
        [
            cv2.getRotationMatrix2D((300, 200), rng.uniform(-180, 180), rng.uniform(0.3, 2)),
            [0, 0, 1],
        ]
    )
    warp[0] *= rng.choice([-1, 1])
    rays = camera.rays(pixels)
    np.testing.assert_allclose(np.linalg.norm(rays, axis=1), 1)
    moved = camera.warped(warp, (100, 100)).project(camera.position + 7 * rays)[0]
    np.testing.assert_allclose(moved, pixels @ warp[:2, :2].T + warp[:2, 2], atol=1e-3)


def test_a_fisheye_sees_behind_itself_and_a_barrel_lens_does_not_fold_back():
    intrinsics = intrinsic_matrix(150, 150, 320, 240)
    assert Camera((640, 480), intrinsics, lens=make_lens("fisheye", (0, 0, 0, 0))).project(
        np.array([[1, 0, -0.1]])
    )[1]
    barrel = Camera((640, 480), intrinsics, lens=make_lens("radtan", (-0.3, 0, 0, 0)))
    assert barrel.project(np.array([[0.5, 0, 1], [1.8, 0, 1], [0, 0, -1]]))[1].tolist() == [
        True,
        False,
        False,
    ]


def directions_within(rng, degrees):
    angle = np.radians(rng.uniform(0, degrees, 100))
    around = rng.uniform(0, 2 * np.pi, 100)
    sideways = np.sin(angle)
    return np.column_stack([sideways * np.cos(around), sideways * np.sin(around), np.cos(angle)])


@given(seeds)
def test_the_double_sphere_follows_its_paper_both_ways(seed):
    rng = np.random.default_rng(seed)
    xi = rng.uniform(-0.3, 0.3)
    alpha = rng.uniform(0.4, 0.65)
    lens = make_lens("double_sphere", (xi, alpha))
    directions = directions_within(rng, 100)
    points = directions * rng.uniform(0.1, 50, (100, 1))
    x, y, z = points.T
    d1 = np.sqrt(x**2 + y**2 + z**2)
    d2 = np.sqrt(x**2 + y**2 + (xi * d1 + z) ** 2)
    expected = points[:, :2] / (alpha * d2 + (1 - alpha) * (xi * d1 + z))[:, None]
    projected, imaged = lens.project(points)
    assert imaged.all()
    np.testing.assert_allclose(projected, expected, atol=1e-9)
    np.testing.assert_allclose(lens.unproject(expected), directions, atol=1e-5)


def test_the_double_sphere_ends_at_its_image_circle():
    lens = make_lens("double_sphere", (0, 0.9))
    edge = 1 / np.sqrt(2 * 0.9 - 1)
    rays = lens.unproject(np.array([[0.999 * edge, 0], [1.001 * edge, 0]]))
    assert np.isnan(rays[:, 0]).tolist() == [False, True]
    assert not lens.project(np.array([[1, 0, -0.2]]))[1][0]
    with pytest.raises(InputError, match="then alpha"):
        make_lens("double_sphere", (0.59, -0.2))


@given(seeds)
def test_the_polynomial_follows_woodscape_both_ways(seed):
    rng = np.random.default_rng(seed)
    k1, k2, k3, k4 = rng.uniform(0.9, 1.1, 4) * (340, -32, 48, -7.2)
    lens = make_lens("radial_poly", (k2 / k1, k3 / k1, k4 / k1))
    directions = directions_within(rng, 110)
    chi = np.hypot(directions[:, 0], directions[:, 1])
    theta = np.pi / 2 - np.arctan2(directions[:, 2], chi)
    rho = k1 * theta + k2 * theta**2 + k3 * theta**3 + k4 * theta**4
    expected = directions[:, :2] * (rho / chi)[:, None]
    np.testing.assert_allclose(k1 * lens.project(directions)[0], expected, atol=1e-6)
    np.testing.assert_allclose(lens.unproject(expected / k1), directions, atol=1e-6)


@given(st.floats(10, 36), st.floats(1e-6, 1e-4), st.sampled_from([-1, 1]))
def test_a_pole_that_a_zero_cancels_does_not_end_a_rational_lens(degrees, gap, side):
    pole = np.tan(np.radians(degrees)) ** 2
    zero = pole * (1 + side * gap)
    _, k1, k2 = np.convolve([1, -1 / zero], [1, 0.1])
    _, k4, k5 = np.convolve([1, -1 / pole], [1, 0.4])
    intrinsics = intrinsic_matrix(540, 540, 320, 240)
    lens = make_lens("radtan", (k1, k2, 0, 0, 0, k4, k5, 0))
    camera = Camera((640, 480), intrinsics, lens=lens)
    pixels = pixel_grid(camera.size, 16)
    rays = camera.rays(pixels)
    without_the_pair = Camera(
        (640, 480), intrinsics, lens=make_lens("radtan", (0.1, 0, 0, 0, 0, 0.4, 0, 0))
    )
    np.testing.assert_allclose(without_the_pair.project_rays(rays)[0], pixels, atol=1.5)
    np.testing.assert_allclose(camera.project_rays(rays)[0], pixels, atol=0.05)


@pytest.mark.parametrize("lens", LENSES)
def test_every_lens_survives_a_rig_file(lens, tmp_path):
    camera = random_camera(np.random.default_rng(0), lens)
    Rig({"front": camera}).save(tmp_path / "rig.yaml")
    assert Rig.load(tmp_path / "rig.yaml")["front"].lens == camera.lens


def test_resizing_keeps_the_corner_of_the_image():
    camera = random_camera(np.random.default_rng(0), LENSES[0])
    np.testing.assert_allclose(
        camera.resized((160, 60)).rays(np.array([159.5, 59.5])),
        camera.rays(np.array([639.5, 479.5])),
    )


@given(seeds)
def test_poses(seed):
    rng = np.random.default_rng(seed)
    quaternion = rng.normal(size=4)
    pose = make_pose(rotation_matrices(quaternion), rng.normal(size=3))
    np.testing.assert_allclose(pose[:3, :3], Quaternion(quaternion).rotation_matrix, atol=1e-12)
    np.testing.assert_allclose(rotation_matrices(quaternion_wxyz(pose)), pose[:3, :3], atol=1e-9)
    np.testing.assert_allclose(invert(pose) @ pose, np.eye(4), atol=1e-12)
    np.testing.assert_allclose(
        levelled(pose)[:2, 0], pose[:2, 0] / np.hypot(*pose[:2, 0]), atol=1e-9
    )


def test_a_camera_cannot_be_changed_or_hold_nan():
    camera = random_camera(np.random.default_rng(0), LENSES[0])
    with pytest.raises(ValueError, match="read-only"):
        camera.intrinsics[0, 0] = 1
    with pytest.raises(InputError, match="NaN"):
        Camera((8, 8), camera.intrinsics * np.nan)


@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.parametrize("roll", [0.1, np.pi])
def test_a_level_view_shows_each_direction_where_its_camera_says(lens, roll):
    camera = Camera(
        (640, 480),
        intrinsic_matrix(420, 420, 320, 240),
        mounted((1, 0, 1.5), 2.0, 0.2, roll),
        make_lens(*lens),
    )
    directions = camera.rays(pixel_grid(camera.size)).astype(np.float32)
    (view,) = level_views(camera, (352, 128), (55, 100), 0.3)
    formed = Resampler(camera, view.camera, 2)(
        cv2.resize(directions, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    )
    np.testing.assert_allclose(
        formed[:, 60:-60], view.camera.rays(pixel_grid((352, 128)))[:, 60:-60], atol=1e-3
    )


def test_a_wide_lens_is_split_into_views_of_the_trained_width():
    camera = Camera(
        (800, 600),
        intrinsic_matrix(241, 241, 400, 300),
        mounted((0, 0, 1), 0),
        make_lens("fisheye", (0,) * 4),
    )
    views = [view.camera for view in level_views(camera, (352, 128), (60, 65), 0.3)]
    assert len(views) == 3 and all(60 <= field_of_view(view) <= 65.01 for view in views)
    around = np.radians(np.arange(-93, 94))
    horizon = np.stack([np.cos(around), np.sin(around), 0 * around], axis=1)
    assert np.any([view.project_rays(horizon)[1] for view in views], axis=0).all()
