import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bev import InputError, Rig
from bev.calibration.faults import find_faults, refuse_faults
from bev.geometry.poses import (
    BODY_FROM_OPTICAL,
    axis_rotation,
    invert,
    make_pose,
    quaternion_wxyz,
    rotation_matrices,
)
from bev.geometry.stock_rigs import fisheye_rig, nuscenes_rig, random_rig, ring_rig
from bev.io.documents import parse_yaml

TEXT = """cameras:
  front:
    size: [1600, 900]
    lens: radtan
    distortion: [-0.1, 0.001, 0.0, 0.0]
    intrinsics: {fx: 1266.4, fy: 1266.4, cx: 816.3, cy: 491.5}
    ego_from_camera:
      translation: [1.70, 0.02, 1.51]
      quaternion_wxyz: [0.4998, -0.5030, 0.4998, -0.4974]
"""


def load(tmp_path, text):
    (tmp_path / "rig.yaml").write_bytes(text.encode())
    return Rig.load(tmp_path / "rig.yaml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cameras", "\ufeffcameras"),
        ("\n", "\r\n"),
        ("0.001", "1e-3"),
        ("1266.4", "'1266.4'"),
        ("0.02", "+.02"),
        ("900", "900.0"),
    ],
)
def test_a_rig_as_people_type_it(tmp_path, old, new):
    assert load(tmp_path, TEXT.replace(old, new)) == load(tmp_path, TEXT)


@pytest.mark.parametrize("name", ["01", "no", "передняя"])
def test_names_stay_text(tmp_path, name):
    load(tmp_path, TEXT.replace("front", name)).save(tmp_path / "again.yaml")
    assert list(Rig.load(tmp_path / "again.yaml")) == [name]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("816.3", "nan", "NaN"),
        ("1.51", "NaN", "NaN"),
        ("1.51", "1,51", "length 3"),
        ("fx: 1266.4", "fx: -3", "positive"),
        ("radtan", "pinhole", "no distortion"),
        ("radtan", "fishey", "did you mean 'fisheye'"),
        ("translation", "traslation", "did you mean 'ego_from_camera.translation'"),
        ("-0.4974", "-4.974", "length"),
        ("1600", "160000", "pixels a side"),
        ("cameras:\n", TEXT, "given twice"),
    ],
)
def test_a_bad_rig_names_its_file_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"rig\.yaml.*{message}"):
        load(tmp_path, TEXT.replace(old, new))


@given(st.integers(0, len(TEXT)), st.integers(0, 8), st.text("[]{}:,-.&*!'\n 0e9x", max_size=4))
def test_a_mangled_rig_raises_only_input_errors(position, removed, inserted):
    with contextlib.suppress(InputError):
        rig = Rig.from_document(parse_yaml(TEXT[:position] + inserted + TEXT[position + removed :]))
        assert all(np.isfinite(camera.intrinsics).all() for camera in rig.values())


def test_saving_keeps_every_lens(tmp_path):
    rig = Rig({**fisheye_rig(), **ring_rig(), "extra": load(tmp_path, TEXT)["front"]})
    rig.save(tmp_path / "saved.yaml")
    for name, camera in Rig.load(tmp_path / "saved.yaml").items():
        assert (camera.size, camera.lens) == (rig[name].size, rig[name].lens)
        np.testing.assert_array_equal(camera.intrinsics, rig[name].intrinsics)
        np.testing.assert_allclose(camera.ego_from_camera, rig[name].ego_from_camera, atol=1e-9)


def with_poses(change, names=None):
    rig = nuscenes_rig()
    return Rig(
        {
            **rig,
            **{
                name: replace(rig[name], ego_from_camera=change(rig[name].ego_from_camera))
                for name in names or rig
            },
        }
    )


POSE_ERRORS = {
    "pose is inverted": invert,
    "xyzw": lambda pose: make_pose(
        rotation_matrices(np.roll(quaternion_wxyz(pose), -1)), pose[:3, 3]
    ),
    "millimetres": lambda pose: make_pose(pose[:3, :3], pose[:3, 3] * 1000),
    "x forward, z up": lambda pose: pose @ invert(BODY_FROM_OPTICAL),
    "y up, z back": lambda pose: pose @ axis_rotation(0, np.pi),
    "y right, z down": lambda pose: axis_rotation(0, np.pi) @ pose,
    "y down, z forward": lambda pose: invert(BODY_FROM_OPTICAL) @ pose,
}


@pytest.mark.parametrize("mistake", POSE_ERRORS)
def test_the_usual_calibration_errors_are_named_and_refused(mistake):
    with pytest.raises(InputError, match=mistake):
        refuse_faults(with_poses(POSE_ERRORS[mistake]))
    (fault,) = find_faults(with_poses(POSE_ERRORS[mistake], ["CAM_BACK_LEFT"]))
    assert fault.camera == "CAM_BACK_LEFT" and mistake in fault.message


@pytest.mark.parametrize("size", [(800, 450), (3200, 1800)])
def test_intrinsics_for_another_size_are_refused(size):
    with pytest.raises(InputError, match="image size of about 1600"):
        refuse_faults(
            Rig({name: replace(camera, size=size) for name, camera in nuscenes_rig().items()})
        )


def test_mirrored_translations_are_doubted():
    faults = find_faults(with_poses(lambda pose: make_pose(pose[:3, :3], pose[:3, 3] * (1, -1, 1))))
    assert len(faults) == 4 and not any(fault.certain for fault in faults)


def test_one_camera_mounted_upside_down_is_only_doubted():
    assert [
        fault.certain
        for fault in find_faults(
            with_poses(lambda pose: pose @ axis_rotation(2, np.pi), ["CAM_FRONT"])
        )
    ] == [False]


@given(st.integers(0, 1000))
def test_sound_rigs_have_no_faults(seed):
    assert not find_faults(random_rig(np.random.default_rng(seed))) + find_faults(fisheye_rig())
