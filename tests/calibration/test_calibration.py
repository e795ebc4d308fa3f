import cv2
import numpy as np
import pytest

from bev import InputError, Rig
from bev.calibration.convert import assemble_rig
from bev.calibration.formats import read_calibration
from bev.geometry.poses import invert, mounted

MOUNT = mounted((1, 0, 1.5), 0)


@pytest.mark.parametrize(
    ("files", "size", "lens", "fx", "to_the_right"),
    [
        ("euroc/cam0/sensor.yaml euroc/cam1/sensor.yaml", None, "radtan", 458.654, 0.1101),
        ("kalibr/camchain-imucam-euroc.yaml", None, "radtan", 458.654, 0.1101),
        ("kalibr/camchain-imucam-fla.yaml", None, "fisheye", 606.579, 0.2001),
        ("kalibr/openvins_t265_imucam_chain.yaml", None, "fisheye", 282.020, 0.0627),
        ("kitti/calib_cam_to_cam.txt", None, "pinhole", 721.538, 0.5372),
        ("kitti/odometry_07_calib.txt", (1226, 370), "pinhole", 707.091, 0.5372),
        ("middlebury/calib.txt", None, "pinhole", 999.421, 0.1930),
        ("opencv/cam_stereo.yml", (640, 480), "radtan", 361.631, 0.1201),
        ("opencv/intrinsics.yml opencv/extrinsics.yml", (640, 480), "radtan", 527.677, -0.0120),
        ("ros/trebladev/left.yaml ros/trebladev/right.yaml", None, "radtan", None, 0.0628),
        ("ros/uby56/ost.txt", None, "radtan", 459.795, -0.0631),
    ],
)
def test_real_stereo_files(shared, files, size, lens, fx, to_the_right):
    found = read_calibration([shared / "data/calibration/files" / name for name in files.split()])
    first, second = list(assemble_rig(found, [MOUNT], size=size).values())[:2]
    np.testing.assert_allclose(first.ego_from_camera, MOUNT, atol=1e-5)
    assert first.lens.name == lens and (
        fx is None or first.intrinsics[0, 0] == pytest.approx(fx, abs=1e-3)
    )
    assert -second.position[1] == pytest.approx(to_the_right, abs=1e-4)


def write_opencv(path, **entries):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in entries.items():
        storage.write(key, value)
    storage.release()
    return read_calibration([path])


K = np.array([[500.0, 0, 320], [0, 510, 240], [0, 0, 1]])
D = np.array([[-0.1, 0.01, 1e-3, 2e-3, 0]])


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("per_metre", [1, 1000])
def test_what_opencv_writes(tmp_path, suffix, per_metre):
    rotation, translation = (
        cv2.Rodrigues(np.array([0.01, 0.05, -0.02]))[0],
        np.array([[-0.12], [0.002], [0.001]]),
    )
    found = write_opencv(
        tmp_path / f"pair.{suffix}",
        image_width=640,
        image_height=480,
        M1=K,
        D1=D,
        M2=K,
        D2=-D,
        R=rotation,
        T=translation * per_metre,
    )
    rig = assemble_rig(found, [MOUNT])
    right_from_left = invert(rig["right"].ego_from_camera) @ rig["left"].ego_from_camera
    np.testing.assert_allclose(right_from_left[:3], np.hstack([rotation, translation]), atol=1e-9)
    assert rig["right"].lens.distortion == tuple(-D[0]) and rig["left"].size == (640, 480)


def test_what_a_file_leaves_open_is_asked_for(tmp_path):
    found = write_opencv(
        tmp_path / "pair.yml",
        K1=K,
        D1=D[:, :4],
        K2=K,
        D2=D[:, :4],
        R=np.eye(3),
        T=np.array([[-3.3], [0], [0]]),
    )
    given = {}
    for flag, key, answer in [
        ("--mount", "mounts", [MOUNT]),
        ("--unit", "unit", "cm"),
        ("--size", "size", (640, 480)),
        ("--lens", "lens", "fisheye"),
    ]:
        with pytest.raises(InputError, match=flag):
            assemble_rig(found, **given)
        given[key] = answer
    assert assemble_rig(found, **given)["right"].position[1] == pytest.approx(-0.033)


def test_ddad_is_caught_at_the_wrong_size_and_passes_at_the_right_one(shared, cli, tmp_path):
    folder, rig = shared / "data/formats/ddad_frame", tmp_path / "rig.yaml"
    check = ("check", folder, "--rig", rig, "--out", tmp_path / "check.jpg")
    assert cli("rig", folder / "calibration.json", "--size", "968x608", "--out", rig)[0] == 0
    code, output = cli(*check)
    assert code == 1 and "intrinsics suit an image size" in output
    right = (
        "rig",
        folder / "calibration.json",
        "--size",
        "1936x1216",
        "--resize",
        "968x608",
        "--out",
        rig,
    )
    assert "--overwrite" in cli(*right)[1]
    assert cli(*right, "--overwrite")[0] == 0 and cli(*check)[0] == 0
    assert len(Rig.load(rig)) == 6
