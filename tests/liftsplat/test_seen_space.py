import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bev
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import invert, mounted, planar_pose, transform_planar
from bev.geometry.stock_rigs import fisheye_rig, nuscenes_rig, ring_rig
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.virtual_cameras import FrustumGeometry, virtual_cameras

GRID = bev.Grid()
CARDS = {
    preset: ModelMetadata(load_config(preset), nuscenes_rig(), "") for preset in ("fast", "lss")
}


def coverage(rig, preset="fast", motion=None):
    return FrustumGeometry(virtual_cameras(rig, CARDS[preset]), motion or {}).coverage


def dashcam(fov, position, yaw=0.0, pitch=0.0, height=480):
    focal = 320 / np.tan(np.radians(fov) / 2)
    intrinsics = intrinsic_matrix(focal, focal, 319.5, height / 2 - 0.5)
    return bev.Rig({"dash": Camera((640, height), intrinsics, mounted(position, yaw, pitch))})


@settings(max_examples=15)
@given(st.floats(30, 120), st.floats(-3, 3), st.floats(-3, 3), st.floats(-3, 3), st.floats(-1, 1))
def test_a_level_camera_sees_its_wedge_wherever_the_vehicle_was(fov, yaw, x, shift, turn):
    motion = planar_pose(shift, -shift / 2, turn)
    seen, blind = coverage(dashcam(fov, (x, 0.4, 1.2), yaw), motion={"dash": motion})
    points = transform_planar(
        invert(motion @ planar_pose(x, 0.4, yaw)), GRID.centres().reshape(-1, 2)
    )
    offsets = (points[:, 0] + 1j * points[:, 1]).reshape(GRID.shape)
    distance = np.abs(offsets)
    covered = 100 if 100 < fov < 111 else fov  # so little more than a view gets no second one
    inside_the_edge = (np.radians(covered / 2) - np.abs(np.angle(offsets))) * distance
    slack = 0.5 + 0.01 * distance
    assert seen[(inside_the_edge > slack) & (distance > 4.5) & (distance < 43.5)].all()
    outside_the_image = (np.abs(np.angle(offsets)) - np.radians(fov / 2)) * distance
    assert not seen[(outside_the_image > 0.5) | (distance < 3.5) | (distance > 44.5)].any()
    assert blind[distance < 3.5].all() and not blind[(distance > 4.5) | seen].any()


@pytest.mark.parametrize("preset", CARDS)
@pytest.mark.parametrize(
    "rig", [ring_rig(), nuscenes_rig(), fisheye_rig()], ids=["ring", "nuScenes", "fisheyes"]
)
def test_a_full_rig_leaves_no_hole(rig, preset):
    seen, blind = coverage(rig, preset)
    distance = np.linalg.norm(GRID.centres(), axis=-1)
    assert seen[(distance > 9) & (distance < 41)].all() and (seen | blind)[distance < 41].all()
    assert cv2.connectedComponents(blind.astype(np.uint8))[0] == 2


def test_the_papers_range_is_along_the_axis():
    seen = coverage(nuscenes_rig().subset(["CAM_FRONT"]), "lss").seen
    points = np.array([[45, 0], [45, 25], [47, 0], [47, 25], [5, 1.9], [20, 14]])
    assert GRID.lookup(seen, points, False).tolist() == [True, True, False, False, False, False]


def test_a_camera_that_faces_the_ground_sees_no_further_than_its_top_row():
    pitch = np.arctan(120 / 320) + np.arctan(1.5 / 15)
    seen = coverage(dashcam(90, (0, 0, 1.5), pitch=pitch, height=240)).seen
    assert 13 < GRID.centres()[seen][:, 0].max() < 15.5


def test_a_camera_that_faces_the_sky_makes_no_wide_blind_ring():
    pitch = np.arctan(0.75 / 20) - np.arctan(120 / 320)
    seen, blind = coverage(dashcam(90, (0, 0, 1.5), pitch=pitch, height=240))
    assert (
        GRID.centres()[seen][:, 0].min() > 19
        and np.linalg.norm(GRID.centres()[blind], axis=1).max() < 8.5
    )
