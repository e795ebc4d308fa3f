import json

import cv2
import numpy as np
import pytest

from bev import InputError, Rig
from bev.calibration.convert import assemble_rig
from bev.calibration.faults import find_faults
from bev.calibration.formats import read_calibration
from bev.calibration.ros import camera_from_info
from bev.geometry.poses import invert, make_pose, mounted, transform
from bev.io.documents import to_yaml
from bev.stereo import StereoPair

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


def store(path, **entries):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in entries.items():
        storage.write(key, value)
    storage.release()
    return path


def write_opencv(path, **entries):
    return read_calibration([store(path, **entries)])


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


SIZE = (640, 480)
FOUR = [0.17, -0.03, 4e-4, -7e-4]
TURN = cv2.Rodrigues(np.array([0.01, 0.03, -0.02]))[0]
SHIFT = np.array([-0.1, 0.002, 0.001])


def info(**changes):
    """A CameraInfo message of ROS 2."""
    fields = {
        "width": 640,
        "height": 480,
        "distortion_model": "plumb_bob",
        "d": D[0],
        "k": K,
        "r": np.eye(3),
        "p": np.column_stack([K, np.zeros(3)]),
    }
    return {
        key: np.ravel(value).tolist() if isinstance(value, np.ndarray) else value
        for key, value in (fields | changes).items()
        if value is not None
    }


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else to_yaml(content))
    return path


def only_camera(path, lens="", **options):
    (camera,) = assemble_rig(read_calibration([path], **options), [MOUNT], lens=lens).values()
    return camera


def right_from_left(cameras):
    left, right = cameras
    return invert(right.ego_from_camera) @ left.ego_from_camera


def ost(distortion):
    def rows(matrix):
        return "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(matrix))

    return (
        "# oST version 5.0 parameters\n\n[image]\n\nwidth\n640\n\nheight\n480\n\n[narrow_stereo]\n"
        f"\ncamera matrix\n{rows(K)}\n\ndistortion\n{rows(distortion)}\n"
        f"\nrectification\n{rows(np.eye(3))}\n\nprojection\n{rows(K @ np.eye(3, 4))}\n"
    )


def test_an_ost_file_of_four_values_may_be_either_lens(tmp_path):
    path = write(tmp_path / "ost.txt", ost(FOUR))
    with pytest.raises(InputError, match="--lens"):
        only_camera(path)
    assert only_camera(path, "fisheye").lens.name == "fisheye"
    assert only_camera(write(path, ost(D))).lens.name == "radtan"


def test_the_lens_option_overrules_a_file_or_is_refused(tmp_path, caplog):
    mislabelled = write(tmp_path / "a.yaml", info(d=[-0.002, 0.04, -0.04, 0.006, 0]))
    assert only_camera(mislabelled).lens.name == "radtan"
    assert "--lens fisheye" in caplog.text
    lens = only_camera(mislabelled, "fisheye").lens
    assert (lens.name, lens.distortion) == ("fisheye", (-0.002, 0.04, -0.04, 0.006))
    with pytest.raises(InputError, match="conflicts"):
        only_camera(write(tmp_path / "b.yaml", info(d=[*FOUR, 0.1])), "fisheye")
    with pytest.raises(InputError, match="did you mean 'fisheye'"):
        only_camera(mislabelled, "fishey")


def test_plumb_bob_with_four_values_is_doubted(tmp_path, caplog):
    only_camera(write(tmp_path / "a.yaml", info()))
    assert "fisheye" not in caplog.text
    only_camera(write(tmp_path / "a.yaml", info(d=FOUR)))
    assert "four distortion values" in caplog.text


@pytest.mark.parametrize(
    "changes",
    [
        {"distortion_model": "equidistant", "d": [*FOUR, 0]},
        {"distortion_model": "Kannala Brandt4", "d": FOUR},
        {"distortion_model": None, "camera_model": "fisheye", "d": FOUR},
    ],
)
def test_the_ways_of_saying_fisheye(changes, tmp_path):
    lens = only_camera(write(tmp_path / "a.yaml", info(**changes))).lens
    assert (lens.name, lens.distortion) == ("fisheye", tuple(FOUR))


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_window_and_binning_move_each_pixel_as_the_sensor_does(seed, rectified):
    rng = np.random.default_rng(seed)
    offset = rng.integers(0, 100, 2)
    binning = rng.integers(1, 4, 2)
    roi = {"x_offset": offset[0], "y_offset": offset[1], "width": 360, "height": 240}
    whole = info(p=np.array([[450, 0, 310, -45], [0, 450, 250, 0], [0, 0, 1, 0]]), r=TURN)
    part = whole | {"roi": roi, "binning_x": binning[0], "binning_y": binning[1]}
    camera = camera_from_info(part, rectified)
    assert camera.size == tuple((360, 240) // binning)
    pixels = rng.uniform(0, camera.size, (20, 2))
    on_sensor = offset + pixels * binning + (binning - 1) / 2
    expected = camera_from_info(whole, rectified).rays(on_sensor)
    np.testing.assert_allclose(camera.rays(pixels), expected, atol=1e-6)


@pytest.mark.parametrize(("k_centre", "p_centre"), [(640, 640), (640, 320), (320, 320)])
def test_drivers_that_state_the_window_for_the_sensor(k_centre, p_centre):
    message = info(
        k=[500, 0, k_centre, 0, 500, 240, 0, 0, 1],
        p=[500, 0, p_centre, 0, 0, 500, 240, 0, 0, 0, 1, 0],
        roi={"x_offset": 320, "y_offset": 0, "width": 640, "height": 480},
    )
    for rectified in (False, True):
        assert camera_from_info(message, rectified).intrinsics[0, 2] == 320


def test_a_rectified_image_shows_points_where_opencv_puts_them():
    projection = np.array([[450.0, 0, 310, 0], [0, 450, 250, 0], [0, 0, 1, 0]])
    message = info(r=TURN, p=projection)
    pixels = np.random.default_rng(0).uniform(100, 400, (20, 2))
    expected = cv2.undistortPoints(pixels[:, None], K, D, R=TURN, P=projection)[:, 0]
    rays = camera_from_info(message, False).rays(pixels)
    found, _ = camera_from_info(message, True).project_rays(rays)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_what_drivers_leave_at_zero(tmp_path):
    message = info(r=np.zeros(9), p=np.zeros(12), d=[], distortion_model="")
    camera = only_camera(write(tmp_path / "a.yaml", message))
    np.testing.assert_allclose(camera.ego_from_camera, MOUNT)
    assert camera.lens.name == "pinhole"
    with pytest.raises(InputError, match="not calibrated"):
        camera_from_info(info(k=np.zeros(9)), False)
    with pytest.raises(InputError, match="no camera for rectified images"):
        camera_from_info(info(p=np.zeros(12)), True)
    with pytest.raises(InputError, match="`r` is not a rotation"):
        camera_from_info(info(r=np.ones(9)), False)


def test_echoed_messages(tmp_path):
    def echoed(stamp, **changes):
        return f"header:\n  seq: {stamp}\n{to_yaml(info(**changes)).decode()}---\n"

    path = tmp_path / "info.yaml"
    expected = only_camera(write(path, info()))
    for text in (echoed(1), echoed(1) + echoed(2), echoed(1) + echoed(2)[:-30]):
        assert only_camera(write(path, text)) == expected
        assert only_camera(write(path, text.replace("\n", "\r\n"))) == expected
    with pytest.raises(InputError, match="differ in `width`"):
        only_camera(write(path, echoed(1) + echoed(2, width=320)))


@pytest.mark.parametrize("tool", ["ROS", "OpenCV"])
def test_a_pair_is_raw_or_rectified_as_asked(tool, tmp_path, cli, caplog):
    r1, r2, p1, p2, *_ = cv2.stereoRectify(K, D, K, D, SIZE, TURN, SHIFT[:, None], flags=0)
    if tool == "ROS":
        files = [
            write(tmp_path / "left/left.yaml", info(r=r1, p=p1)),
            write(tmp_path / "right/right.yaml", info(r=r2, p=p2)),
        ]
    else:
        files = [
            store(tmp_path / "in.yml", M1=K, D1=D, M2=K, D2=D, width=640, height=480),
            store(tmp_path / "ex.yml", R=TURN, T=SHIFT, R1=r1, R2=r2, P1=p1, P2=p2),
        ]
    raw = StereoPair.load(files)
    np.testing.assert_allclose(right_from_left(raw.cameras), make_pose(TURN, SHIFT), atol=1e-6)
    assert "--rectified" in caplog.text

    out = tmp_path / "rig.yaml"
    assert cli("rig", *files, "--rectified", "--mount", "1,0,1.5", "--out", out)[0] == 0
    for cameras in (Rig.load(out).values(), StereoPair.load(files, rectified=True).aligned):
        expected = make_pose(np.eye(3), (-np.linalg.norm(SHIFT), 0, 0))
        np.testing.assert_allclose(right_from_left(cameras), expected, atol=1e-6)
        for camera, projection in zip(cameras, (p1, p2), strict=True):
            np.testing.assert_allclose(camera.intrinsics, projection[:, :3])
            assert camera.lens.name == "pinhole"


def test_a_fisheye_pair_of_the_ros_calibrator(tmp_path):
    matrices = [np.array([[f, 0, 320], [0, f, 240], [0, 0, 1]]) for f in (280.0, 290.0)]
    four = np.array([-0.02, 0.01, 0, 0])
    r1, r2, p1, p2, _ = cv2.fisheye.stereoRectify(
        matrices[0], four, matrices[1], four, SIZE, TURN, SHIFT, cv2.CALIB_ZERO_DISPARITY
    )
    files = []
    for name, k, r, p in zip("ab", matrices, (r1, r2), (p1, p2), strict=True):
        p[:, :3] = k @ r
        message = info(distortion_model="equidistant", d=four, k=k, r=r, p=p)
        files.append(write(tmp_path / f"{name}.yaml", message))
    pair = StereoPair.load(files)
    np.testing.assert_allclose(right_from_left(pair.cameras), make_pose(TURN, SHIFT), atol=1e-5)
    with pytest.raises(InputError, match="no camera for rectified images"):
        StereoPair.load(files, rectified=True)


def test_opencv_in_three_files(tmp_path):
    left = store(tmp_path / "cam_left.yml", K=K, D=D, width=640, height=480)
    right = store(tmp_path / "cam_right.yml", K=K, D=-D, width=640, height=480)
    motion = store(tmp_path / "extrinsic.yml", R=TURN, T=SHIFT, width=640, height=480)
    for files in ([left, right, motion], [motion, left, right]):
        rig = assemble_rig(read_calibration(files), [MOUNT])
        assert rig["right"].lens.distortion == tuple(-D[0])
        np.testing.assert_allclose(right_from_left(rig.values()), make_pose(TURN, SHIFT), atol=1e-9)
    with pytest.raises(InputError, match="left camera's file first"):
        read_calibration([right, left, motion])
    with pytest.raises(InputError, match=r"extrinsic\.yml: R and T join two cameras"):
        read_calibration([left, motion])


def test_autoware_under_a_comment(tmp_path):
    path = store(tmp_path / "a.yaml", CameraExtrinsicMat=np.eye(4), CameraMat=K, DistCoeff=D)
    camera = only_camera(write(path, f"# Front\n{path.read_text()}ImageSize: [ 640, 480 ]\n"))
    assert (camera.size, camera.lens.distortion) == (SIZE, tuple(D[0]))


def test_a_lens_that_folds_inside_the_picture_is_reported(tmp_path, caplog):
    only_camera(write(tmp_path / "a.yaml", info()))
    assert "folds" not in caplog.text
    only_camera(write(tmp_path / "a.yaml", info(d=[-0.1, 0, 0, 0, -1.5])))
    assert "of the pixels are not used" in caplog.text


def test_kitti_tracking_has_keys_without_colons(tmp_path):
    text = (
        "P0: 700 0 600 0 0 700 180 0 0 0 1 0  \nP1: 700 0 600 -350 0 700 180 0 0 0 1 0  \n"
        "R_rect 1 0 0 0 1 0 0 0 1  \nTr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0  \n"
    )
    path = write(tmp_path / "0000.txt", text)
    assert StereoPair.load(path, (1242, 375)).baseline == pytest.approx(0.5)
    with pytest.raises(InputError, match="leave out --raw"):
        read_calibration([path], raw=True)


def test_zed(tmp_path):
    text = "[STEREO]\nBaseline=120\nTY=0.2\nCV_HD=0.01\nRX_HD=0.002\nCV_VGA=0.5\n"
    for side in ("LEFT", "RIGHT"):
        text += f"[{side}_CAM_HD]\nfx=700\nfy=700\ncx=640\ncy=360\nk1=-0.17\nk2=0.03\n"
        text += f"[{side}_CAM_VGA]\nfx=350\nfy=350\ncx=336\ncy=188\nk1=-0.17\nk2=0.03\n"
    path = write(tmp_path / "SN1.conf", text)
    with pytest.raises(InputError, match="1280x720, 672x376"):
        read_calibration([path])
    cameras = StereoPair.load(path, (1280, 720)).cameras
    expected = make_pose(cv2.Rodrigues(np.array([0.002, 0.01, 0]))[0], (-0.12, 0.0002, 0))
    np.testing.assert_allclose(right_from_left(cameras), expected, atol=1e-9)
    assert (cameras[0].focal, cameras[0].lens.distortion) == (700, (-0.17, 0.03, 0, 0, 0))

    text += "[LEFT_DISTO]\nk1=1\nk2=2\nk3=3\nk4=4\nk5=5\nk6=6\np1=0.001\np2=0.002\n"
    text += "[RIGHT_DISTO]\nk1=0.1\nk2=0.2\nk3=0.3\nk4=0.4\n"
    left, right = StereoPair.load(write(path, text), (672, 376)).cameras
    assert left.lens.distortion == (1, 2, 0.001, 0.002, 3, 4, 5, 6)
    assert (right.focal, right.lens.name) == (350, "fisheye")


def test_vins(tmp_path):
    start = "%YAML:1.0\n---\nimage_width: 640\nimage_height: 480\nmodel_type: "
    pinhole = (
        "PINHOLE\ndistortion_parameters: {k1: -0.2, k2: 0.05, p1: 0.001, p2: 0.002}\n"
        "projection_parameters: {fx: 500, fy: 510, cx: 320, cy: 240}"
    )
    fisheye = (
        "KANNALA_BRANDT\nprojection_parameters: "
        "{k2: -0.2, k3: 0.05, k4: 0.001, k5: 0.002, mu: 500, mv: 510, u0: 320, v0: 240}"
    )
    for text, lens in [(pinhole, "radtan"), (fisheye, "fisheye")]:
        camera = only_camera(write(tmp_path / "cam.yaml", start + text))
        assert (camera.lens.name, camera.lens.distortion) == (lens, (-0.2, 0.05, 0.001, 0.002))
        np.testing.assert_array_equal(camera.intrinsics, K)
    with pytest.raises(InputError, match="VINS: the model 'MEI'"):
        only_camera(write(tmp_path / "cam.yaml", start + "MEI"))


def test_kalibrs_double_sphere(tmp_path):
    entry = {"camera_model": "ds", "distortion_model": "none", "resolution": SIZE}
    entry["intrinsics"] = [-0.2, 0.6, 500, 510, 320, 240]
    camera = only_camera(write(tmp_path / "chain.yaml", {"cam0": entry}))
    assert (camera.lens.name, camera.lens.distortion) == ("double_sphere", (-0.2, 0.6))
    np.testing.assert_array_equal(camera.intrinsics, K)


def test_woodscape(tmp_path):
    optics = {"k1": 340, "k2": -32, "k3": 48, "k4": -7, "aspect_ratio": 1.1, "model": "radial_poly"}
    optics |= {"width": 1280.0, "height": 966.0, "cx_offset": 4, "cy_offset": -3}
    mount = {"quaternion": [0.52, -0.52, 0.52, -0.52], "translation": [1, 0, 1.5]}
    text = json.dumps({"extrinsic": mount, "intrinsic": optics}, indent="\t")
    rig = assemble_rig(read_calibration([write(tmp_path / "00001_FV.json", text)]))
    one_radian_down = transform(MOUNT, np.array([[0, np.sin(1), np.cos(1)]]))
    expected = [[639.5 + 4, 482.5 - 3 + 1.1 * (340 - 32 + 48 - 7)]]
    np.testing.assert_allclose(rig["FV"].project(one_radian_down)[0], expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["original", "optimized"])
def test_the_real_woodscape_rig_looks_outward(shared, kind):
    files = sorted((shared / "data/fisheye/woodscape/calibrations" / kind).glob("*.json"))
    rig = assemble_rig(read_calibration(files))
    outward = {"FV": (1, 0), "MVL": (0, 1), "MVR": (0, -1), "RV": (-1, 0)}
    for name, camera in rig.items():
        assert camera.rotation[:2, 2] @ outward[name] > 0.2
    assert len(rig) == 4
    assert find_faults(rig) == []


def test_a_rig_keeps_its_masks(tmp_path, cli):
    hidden = np.zeros((480, 640), bool)
    hidden[400:] = True
    camera = only_camera(write(tmp_path / "a.yaml", info())).with_mask(hidden)
    Rig({"front": camera}).save(tmp_path / "rig.yaml")
    assert cli("rig", tmp_path / "rig.yaml", "--name", "a", "--out", tmp_path / "new.yaml")[0] == 0
    assert Rig.load(tmp_path / "new.yaml")["a"].mask == camera.mask
