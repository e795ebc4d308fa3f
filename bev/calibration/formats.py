"""Reading the calibration files of other tools."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

from bev.arrays import Array
from bev.calibration.partial_camera import EGO, PartialCamera, cameras_of
from bev.errors import InputError, concerning
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import IDENTITY, invert, is_rigid, make_pose
from bev.geometry.rig import Rig, checked_pose
from bev.io.documents import parse_yaml, read_text

Document = dict[str, Any]

_FORMATS = "OpenCV, ROS, Kalibr, EuRoC, KITTI, Middlebury or DDAD"
_MALFORMED = (ValueError, TypeError, IndexError, AttributeError, ElementTree.ParseError)
_LENS_NAMES = {
    "plumb_bob": "radtan",
    "rational_polynomial": "radtan",
    "radtan": "radtan",
    "radial-tangential": "radtan",
    "equidistant": "fisheye",
    "equi": "fisheye",
    "fisheye": "fisheye",
    "none": "pinhole",
}
_SIDE_KEYS = [("image_width", "image_height"), ("width", "height"), ("imageWidth", "imageHeight")]
_SIZE_KEYS = ["resolution", "image_size", "imageSize"]
# The fields of a CameraInfo message, and the titles of an ost.txt, as ROS's YAML files name them.
_CAMERA_INFO_KEYS = {
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
}
_OST_KEYS = {
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "width": "width",
    "height": "height",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
_OST_SECTION = re.compile(rf"({'|'.join(_OST_KEYS)})\s*\n([-+.\deE\s]+)")
_KITTI_PROJECTION = re.compile(r"P(_rect_0)?\d")
_OPENCV_DISTORTION = re.compile(r"^d\d*$|^d[_lr]|dist")


def read_calibration(paths: list[Path], raw: bool = False) -> list[PartialCamera]:
    """The cameras in these files, whose formats are told from their contents.

    `raw` takes KITTI's unrectified cameras.
    """
    cameras: list[PartialCamera] = []
    opencv: list[tuple[Path, Document]] = []
    for path in paths:
        if path.suffix == ".mat":
            raise InputError(
                f"{path}: MATLAB files are not read; "
                "save the result of `stereoParametersToOpenCV` as YAML"
            )
        text = read_text(path)
        with concerning(path):
            try:
                document = _parse(text)
                recognised = _recognise(document, path, raw)
            except InputError:
                raise
            except KeyError as error:
                raise InputError(f"the field {error} is missing") from None
            except _MALFORMED as error:
                raise InputError(f"a field is malformed ({error})") from None
        if recognised is not None:
            cameras += recognised
        elif opencv and document.keys().isdisjoint(opencv[-1][1]):
            # OpenCV's stereo sample keeps the extrinsics in a second file.
            opencv[-1][1].update(document)
        else:
            opencv.append((path, document))

    for path, document in opencv:
        with concerning(path):
            cameras += _opencv(document, path)
    return cameras


def _parse(text: str) -> Document:
    if text.lstrip().startswith("<"):
        return {node.tag: _xml_value(node) for node in ElementTree.fromstring(text.strip())}
    if "# oST" in text:
        return {"ost": text}
    if re.match(r"\s*cam0\s*=", text):  # Middlebury
        lines = [line.partition("=") for line in text.splitlines()]
        return {key.strip(): value for key, _, value in lines}
    document = parse_yaml(re.sub(r"^\s*%YAML.*", "", text))
    if not isinstance(document, dict):
        raise InputError(f"not a calibration file of {_FORMATS}")
    return document


def _xml_value(node: ElementTree.Element) -> Any:
    return {part.tag: part.text for part in node} or node.text


def _recognise(document: Document, path: Path, raw: bool) -> list[PartialCamera] | None:
    """None for what can only be OpenCV's, which has no fixed keys."""
    if "cameras" in document:
        return cameras_of(Rig.from_document(document))
    if "ost" in document:
        return _ros_ost(document["ost"], path)
    if "projection_matrix" in document or {"camera_matrix", "distortion_model"} <= document.keys():
        return [_ros(document, path.stem, path)]
    lower_case = {str(key).lower(): value for key, value in document.items()}
    if {"k", "d", "distortion_model"} <= lower_case.keys():
        renamed = {_CAMERA_INFO_KEYS.get(key, key): value for key, value in lower_case.items()}
        return [_ros(renamed, path.stem, path)]
    if "T_BS" in document:
        body_from_camera = _numbers(document, "T_BS", 4, 4)
        return [_kalibr_camera(path.resolve().parent.name, document, body_from_camera, "EuRoC")]
    if isinstance(document.get("cam0"), dict):
        return _kalibr(document, path)
    if "cam0" in document:
        return _middlebury(document, path)
    if "P_rect_00" in document or "P0" in document:
        return _kitti(document, path, raw)
    if "extrinsics" in document and "names" in document:
        return _ddad(document)
    return None


def _numbers(document: Document, key: str, *shape: int) -> Array:
    """A matrix written as nested lists, as a `data` entry, or as text. Flat without a shape."""
    value = document[key]
    if isinstance(value, dict):
        value = value["data"]
    if isinstance(value, str):
        value = re.sub(r"[\[\];]", " ", value).split()
    try:
        return np.array(value, np.float64).reshape(shape or -1)
    except (ValueError, TypeError):
        expected = " x ".join(map(str, shape)) or "a list of"
        raise InputError(f"`{key}` must be {expected} numbers") from None


def _lens_name(document: Document) -> str:
    distortion_model = str(document["distortion_model"]).lower()
    camera_model = document.get("camera_model", "pinhole")
    if distortion_model in _LENS_NAMES and camera_model == "pinhole":
        return _LENS_NAMES[distortion_model]
    unsupported = camera_model if distortion_model in _LENS_NAMES else distortion_model
    raise InputError(
        f"the model '{unsupported}' is not supported; "
        "calibrate as pinhole with radtan or equidistant distortion"
    )


def _image_size(document: Document) -> Array | None:
    for width, height in _SIDE_KEYS:
        if width in document and height in document:
            return np.concatenate([_numbers(document, width, 1), _numbers(document, height, 1)])
    for key in _SIZE_KEYS:
        if key in document:
            return _numbers(document, key, 2)
    return None


def _centre_of(projection: Array) -> Array:
    """(3,) the camera's centre c, from P = K [I | -c]."""
    return -np.linalg.solve(projection[:, :3], projection[:, 3])


def _ros(document: Document, name: str, path: Path) -> PartialCamera:
    distortion = _numbers(document, "distortion_coefficients")
    intrinsics = _numbers(document, "camera_matrix", 3, 3)
    camera = PartialCamera(
        name, intrinsics, _image_size(document), _lens_name(document), distortion
    )
    if "projection_matrix" in document:
        projection = _numbers(document, "projection_matrix", 3, 4)
        rotation = _numbers(document, "rectification_matrix", 3, 3)
        if projection[:, 3].any() or not np.allclose(rotation, np.eye(3)):
            camera.pose = make_pose(rotation, _centre_of(projection))
        # The two cameras of a stereo pair share their rectified frame and its focal length.
        camera.frame = f"{path.parent} {projection[:, :3].round(3).tolist()}"
    return camera


def _ros_ost(text: str, path: Path) -> list[PartialCamera]:
    cameras = []
    for part in text.split("[image]")[1:]:
        document = {_OST_KEYS[title]: body for title, body in _OST_SECTION.findall(part)}
        document["distortion_model"] = "plumb_bob"
        name = re.findall(r"\[(?:.*/)?(.+)\]", part)[0]
        cameras.append(_ros(document, name, path))
    return cameras


def _kalibr_camera(name: str, entry: Document, pose: Array, frame: str) -> PartialCamera:
    lens = _lens_name(entry)
    key = "distortion_coeffs" if "distortion_coeffs" in entry else "distortion_coefficients"
    distortion = _numbers(entry, key)
    intrinsics = intrinsic_matrix(*_numbers(entry, "intrinsics", 4))
    return PartialCamera(name, intrinsics, _image_size(entry), lens, distortion, pose, frame)


def _kalibr(document: Document, path: Path) -> list[PartialCamera]:
    cameras: list[PartialCamera] = []
    while document.get(f"cam{len(cameras)}"):
        name = f"cam{len(cameras)}"
        entry = document[name]
        if cameras and "T_cn_cnm1" in entry:  # this camera from the one before
            pose = cameras[-1].pose @ invert(_numbers(entry, "T_cn_cnm1", 4, 4))
        elif "T_imu_cam" in entry:
            pose = _numbers(entry, "T_imu_cam", 4, 4)
        elif cameras or "T_cam_imu" in entry:
            pose = invert(_numbers(entry, "T_cam_imu", 4, 4))
        else:
            pose = IDENTITY
        cameras.append(_kalibr_camera(name, entry, pose, str(path)))
    return cameras


def _kitti(document: Document, path: Path, raw: bool) -> list[PartialCamera]:
    cameras = []
    for key in filter(_KITTI_PROJECTION.fullmatch, document):
        number = key.removeprefix("P").removeprefix("_rect_")
        if raw:
            cameras.append(_kitti_raw(document, number, path))
            continue
        projection = _numbers(document, key, 3, 4)
        pose = make_pose(np.eye(3), _centre_of(projection))
        size_key = f"S_rect_{number}"
        size = _numbers(document, size_key, 2) if size_key in document else None
        cameras.append(
            PartialCamera(f"image_{number}", projection[:, :3], size, pose=pose, frame=str(path))
        )
    return cameras


def _kitti_raw(document: Document, number: str, path: Path) -> PartialCamera:
    rotation = _numbers(document, f"R_{number}", 3, 3)
    translation = _numbers(document, f"T_{number}", 3)
    return PartialCamera(
        name=f"image_{number}",
        intrinsics=_numbers(document, f"K_{number}", 3, 3),
        size=_numbers(document, f"S_{number}", 2),
        lens="radtan",
        distortion=_numbers(document, f"D_{number}"),
        pose=invert(make_pose(rotation, translation)),
        frame=str(path),
    )


def _middlebury(document: Document, path: Path) -> list[PartialCamera]:
    baseline = _numbers(document, "baseline", 1)[0] / 1000  # from millimetres
    size = _image_size(document)
    cameras = []
    for key, name, x in [("cam0", "left", 0.0), ("cam1", "right", baseline)]:
        intrinsics = _numbers(document, key, 3, 3)
        pose = make_pose(np.eye(3), (x, 0, 0))
        cameras.append(PartialCamera(name, intrinsics, size, pose=pose, frame=str(path)))
    return cameras


def _ddad(document: Document) -> list[PartialCamera]:
    cameras = []
    sensors = zip(document["names"], document["intrinsics"], document["extrinsics"], strict=True)
    for name, optics, mount in sensors:
        if not float(optics["fx"]):  # the lidar is listed too
            continue
        translation = [float(mount["translation"][axis]) for axis in "xyz"]
        quaternion = [float(mount["rotation"][f"q{axis}"]) for axis in "wxyz"]
        pose = checked_pose(translation, quaternion)
        intrinsics = intrinsic_matrix(*(float(optics[key]) for key in ("fx", "fy", "cx", "cy")))
        cameras.append(PartialCamera(name, intrinsics, pose=pose, frame=EGO))
    return cameras


def _opencv(document: Document, path: Path) -> list[PartialCamera]:
    """FileStorage has no fixed names: matrices are known by their form, and paired by order."""
    values = {}
    for key in document:
        try:
            values[str(key)] = _numbers(document, key)
        except (InputError, KeyError):
            continue  # a date or a comment
    matrices = [value.reshape(3, 3) for value in values.values() if _is_camera_matrix(value)]
    distortions = [value for key, value in values.items() if _is_distortion(key, value)]
    if not 1 <= len(matrices) == len(distortions) <= 2:
        raise InputError(
            f"found {len(matrices)} camera matrices and {len(distortions)} distortion vectors; "
            f"expected one or two of each, in a file of {_FORMATS}"
        )

    cameras = []
    for matrix, distortion in zip(matrices, distortions, strict=True):
        lens = _opencv_lens(values, distortion)
        cameras.append(PartialCamera(path.stem, matrix, _image_size(document), lens, distortion))
    if len(cameras) == 2:
        left, right = cameras
        left.name = "left"
        right.name = "right"
        right.pose = invert(_opencv_right_from_left(document, values, matrices))
        for camera in cameras:
            camera.frame = str(path)
            camera.in_metres = False
    return cameras


def _is_camera_matrix(values: Array) -> bool:
    """Whether these are the nine values of a K, with a principal point."""
    return len(values) == 9 and values[[3, 6, 7, 8]].tolist() == [0, 0, 0, 1] and values[2] != 0


def _is_distortion(key: str, values: Array) -> bool:
    return len(values) >= 4 and bool(_OPENCV_DISTORTION.search(key.lower()))


def _opencv_lens(values: dict[str, Array], distortion: Array) -> str:
    if "fisheye_model" in values and values["fisheye_model"].any():
        return "fisheye"
    return "radtan" if len(distortion) > 4 else ""  # four values fit both models


def _opencv_right_from_left(
    document: Document, values: dict[str, Array], matrices: list[Array]
) -> Array:
    if {"R", "T"} <= values.keys():
        if len(values["R"]) == 3:
            rotation, _ = cv2.Rodrigues(values["R"])
        else:
            rotation = _numbers(document, "R", 3, 3)
        return make_pose(rotation, _numbers(document, "T", 3))

    # Or projections K [R | T] of the unrectified cameras.
    projections = [
        value.reshape(3, 4)
        for key, value in values.items()
        if "proj" in key.lower() and len(value) == 12
    ]
    poses = [
        np.vstack([np.linalg.solve(matrix, projection), IDENTITY[3]])
        for matrix, projection in zip(matrices, projections, strict=False)
    ]
    if len(poses) != 2 or not all(map(is_rigid, poses)):
        raise InputError("two cameras, but no `R` and `T`; also name the file with the extrinsics")
    return poses[1] @ invert(poses[0])
