"""The calibration files of other tools, each turned into cameras that may still lack a size, a unit or a mounting."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import IDENTITY, invert, is_rigid, make_pose
from bev.geometry.rig import Rig, checked_pose
from bev.io.documents import parse_yaml, read_text

EGO = "ego"
_LENS_NAMES = {
    **dict.fromkeys(["plumb_bob", "rational_polynomial", "radtan", "radial-tangential"], "radtan"),
    **dict.fromkeys(["equidistant", "equi", "fisheye"], "fisheye"),
    "none": "pinhole",
}


@dataclass
class Found:
    """A camera as a file gives it."""

    name: str
    intrinsics: Array
    size: Array | None = None
    lens: str = "pinhole"  # empty where the file does not say
    distortion: Array = field(default_factory=lambda: np.zeros(0))
    pose: Array = field(default_factory=lambda: IDENTITY)
    frame: str = (
        ""  # what `pose` is relative to: cameras that name the same one are fixed to each other
    )
    in_metres: bool = True  # otherwise the unit of `pose` is not stated


def read_calibration(paths: list[Path], raw: bool = False) -> list[Found]:
    """`raw` takes KITTI's unrectified cameras."""
    cameras: list[Found] = []
    opencv: list[tuple[Path, dict[str, Any]]] = []
    for path in paths:
        if path.suffix == ".mat":
            raise InputError(
                f"{path}: MATLAB files are not read; save the result of `stereoParametersToOpenCV` as YAML"
            )
        text = read_text(path)
        with concerning(path):
            try:
                document = _parse(text)
                if (found := _recognise(document, path, raw)) is not None:
                    cameras += found
                elif opencv and not document.keys() & opencv[-1][1].keys():
                    opencv[-1][1].update(
                        document
                    )  # OpenCV's stereo sample keeps the extrinsics in a second file
                else:
                    opencv.append((path, document))
            except InputError:
                raise
            except KeyError as error:
                raise InputError(f"the field {error} is missing") from None
            except (
                ValueError,
                TypeError,
                IndexError,
                AttributeError,
                ElementTree.ParseError,
            ) as error:
                raise InputError(f"a field is malformed ({error})") from None
    for path, document in opencv:
        with concerning(path):
            cameras += _opencv(document, path)
    return cameras


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("<"):
        return {
            node.tag: {part.tag: part.text for part in node} or node.text
            for node in ElementTree.fromstring(text.strip())
        }
    if "# oST" in text:
        return {"ost": text}
    if re.match(r"\s*cam0\s*=", text):
        return {
            key.strip(): value
            for key, _, value in (line.partition("=") for line in text.splitlines())
        }
    document = parse_yaml(re.sub(r"^\s*%YAML.*", "", text))
    if not isinstance(document, dict):
        raise InputError(
            "not a calibration file of OpenCV, ROS, Kalibr, EuRoC, KITTI, Middlebury or DDAD"
        )
    return document


def _recognise(document: dict[str, Any], path: Path, raw: bool) -> list[Found] | None:
    if "cameras" in document:
        return found_in(Rig.from_document(document))
    if "ost" in document:
        return _ros_ost(document["ost"], path)
    if "projection_matrix" in document or (
        "camera_matrix" in document and "distortion_model" in document
    ):
        return [_ros(document, path.stem, path)]
    if {"k", "d", "distortion_model"} <= (
        lower := {str(key).lower(): value for key, value in document.items()}
    ).keys():
        names = {
            "k": "camera_matrix",
            "d": "distortion_coefficients",
            "r": "rectification_matrix",
            "p": "projection_matrix",
        }
        return [_ros({names.get(key, key): value for key, value in lower.items()}, path.stem, path)]
    if "T_BS" in document:
        return [
            _kalibr_camera(
                path.resolve().parent.name, document, _numbers(document, "T_BS", 4, 4), "EuRoC"
            )
        ]
    if isinstance(document.get("cam0"), dict):
        return _kalibr(document, path)
    if "cam0" in document:
        return _middlebury(document, path)
    if "P_rect_00" in document or "P0" in document:
        return _kitti(document, path, raw)
    return _ddad(document) if "extrinsics" in document and "names" in document else None


def found_in(rig: Rig) -> list[Found]:
    return [
        Found(
            name,
            each.intrinsics,
            np.array(each.size),
            each.lens.name,
            np.array(each.lens.distortion),
            each.ego_from_camera,
            EGO,
        )
        for name, each in rig.items()
    ]


def _numbers(document: dict[str, Any], key: str, *shape: int) -> Array:
    """A matrix written as nested lists, as a `data` entry, or as text."""
    value = document[key]["data"] if isinstance(document[key], dict) else document[key]
    try:
        return np.array(
            re.sub(r"[\[\];]", " ", value).split() if isinstance(value, str) else value, np.float64
        ).reshape(shape or -1)
    except (ValueError, TypeError):
        raise InputError(
            f"`{key}` must be {' x '.join(map(str, shape)) or 'a list of'} numbers"
        ) from None


def _lens_name(document: dict[str, Any]) -> str:
    model = str(document["distortion_model"]).lower()
    if model not in _LENS_NAMES or document.get("camera_model", "pinhole") != "pinhole":
        named = model if model not in _LENS_NAMES else document["camera_model"]
        raise InputError(
            f"the model '{named}' is not supported; calibrate as pinhole with radtan or equidistant distortion"
        )
    return _LENS_NAMES[model]


def _image_size(document: dict[str, Any]) -> Array | None:
    for keys in (
        ("image_width", "image_height"),
        ("width", "height"),
        ("imageWidth", "imageHeight"),
    ):
        if all(key in document for key in keys):
            return np.concatenate([_numbers(document, key, 1) for key in keys])
    return next(
        (
            _numbers(document, key, 2)
            for key in ("resolution", "image_size", "imageSize")
            if key in document
        ),
        None,
    )


def _ros(document: dict[str, Any], name: str, path: Path) -> Found:
    distortion = _numbers(document, "distortion_coefficients")
    found = Found(
        name,
        _numbers(document, "camera_matrix", 3, 3),
        _image_size(document),
        _lens_name(document),
        distortion,
    )
    if "projection_matrix" in document:
        projection, rotation = (
            _numbers(document, "projection_matrix", 3, 4),
            _numbers(document, "rectification_matrix", 3, 3),
        )
        if projection[:, 3].any() or not np.allclose(rotation, np.eye(3)):
            # The two cameras of a stereo pair share their rectified frame and its focal length.
            found.pose = make_pose(rotation, -np.linalg.solve(projection[:, :3], projection[:, 3]))
        found.frame = f"{path.parent} {projection[:, :3].round(3).tolist()}"
    return found


def _ros_ost(text: str, path: Path) -> list[Found]:
    titles = {
        "camera matrix": "camera_matrix",
        "distortion": "distortion_coefficients",
        "width": "width",
        "height": "height",
    }
    titles |= {"rectification": "rectification_matrix", "projection": "projection_matrix"}
    cameras = []
    for part in text.split("[image]")[1:]:
        document = {
            titles[title]: body
            for title, body in re.findall(rf"({'|'.join(titles)})\s*\n([-+.\deE\s]+)", part)
        }
        name = re.findall(r"\[(?:.*/)?(.+)\]", part)[0]
        cameras.append(_ros({**document, "distortion_model": "plumb_bob"}, name, path))
    return cameras


def _kalibr_camera(name: str, entry: dict[str, Any], pose: Array, frame: str) -> Found:
    lens = _lens_name(entry)
    distortion = _numbers(
        entry, "distortion_coeffs" if "distortion_coeffs" in entry else "distortion_coefficients"
    )
    return Found(
        name,
        intrinsic_matrix(*_numbers(entry, "intrinsics", 4)),
        _image_size(entry),
        lens,
        distortion,
        pose,
        frame,
    )


def _kalibr(document: dict[str, Any], path: Path) -> list[Found]:
    cameras: list[Found] = []
    while entry := document.get(name := f"cam{len(cameras)}"):
        if cameras and "T_cn_cnm1" in entry:
            pose = cameras[-1].pose @ invert(_numbers(entry, "T_cn_cnm1", 4, 4))
        elif "T_imu_cam" in entry:
            pose = _numbers(entry, "T_imu_cam", 4, 4)
        else:
            pose = (
                invert(_numbers(entry, "T_cam_imu", 4, 4))
                if cameras or "T_cam_imu" in entry
                else IDENTITY
            )
        cameras.append(_kalibr_camera(name, entry, pose, str(path)))
    return cameras


def _kitti(document: dict[str, Any], path: Path, raw: bool) -> list[Found]:
    cameras = []
    for key in filter(re.compile(r"P(_rect_0)?\d").fullmatch, document):
        number = key.removeprefix("P").removeprefix("_rect_")
        if raw:
            pose = invert(
                make_pose(
                    _numbers(document, f"R_{number}", 3, 3), _numbers(document, f"T_{number}", 3)
                )
            )
            optics = _numbers(document, f"K_{number}", 3, 3), _numbers(document, f"S_{number}", 2)
            cameras.append(
                Found(
                    f"image_{number}",
                    *optics,
                    "radtan",
                    _numbers(document, f"D_{number}"),
                    pose,
                    str(path),
                )
            )
        else:
            projection = _numbers(document, key, 3, 4)
            pose = make_pose(np.eye(3), -np.linalg.solve(projection[:, :3], projection[:, 3]))
            size = (
                _numbers(document, f"S_rect_{number}", 2)
                if f"S_rect_{number}" in document
                else None
            )
            cameras.append(
                Found(f"image_{number}", projection[:, :3], size, pose=pose, frame=str(path))
            )
    return cameras


def _middlebury(document: dict[str, Any], path: Path) -> list[Found]:
    offsets = {"left": 0.0, "right": _numbers(document, "baseline", 1)[0] / 1000}
    return [
        Found(
            name,
            _numbers(document, key, 3, 3),
            _image_size(document),
            pose=make_pose(np.eye(3), (x, 0, 0)),
            frame=str(path),
        )
        for key, (name, x) in zip(("cam0", "cam1"), offsets.items(), strict=True)
    ]


def _ddad(document: dict[str, Any]) -> list[Found]:
    cameras = []
    for name, optics, mount in zip(
        document["names"], document["intrinsics"], document["extrinsics"], strict=True
    ):
        if float(optics["fx"]):  # the lidar is listed too
            translation = [float(mount["translation"][axis]) for axis in "xyz"]
            pose = checked_pose(
                translation, [float(mount["rotation"][f"q{axis}"]) for axis in "wxyz"]
            )
            intrinsics = intrinsic_matrix(*(float(optics[key]) for key in ("fx", "fy", "cx", "cy")))
            cameras.append(Found(name, intrinsics, pose=pose, frame=EGO))
    return cameras


def _opencv(document: dict[str, Any], path: Path) -> list[Found]:
    """FileStorage has no fixed names: camera matrices are known by their form, and distortions by their order."""
    values = {}
    for key in document:
        try:
            values[str(key)] = _numbers(document, key)
        except (InputError, KeyError):
            continue  # a date or a comment
    matrices = [
        v.reshape(3, 3)
        for v in values.values()
        if len(v) == 9 and v[[3, 6, 7, 8]].tolist() == [0, 0, 0, 1] and v[2]
    ]
    distortions = [
        v
        for key, v in values.items()
        if re.search(r"^d\d*$|^d[_lr]|dist", key.lower()) and len(v) >= 4
    ]
    if not 1 <= len(matrices) == len(distortions) <= 2:
        raise InputError(
            f"found {len(matrices)} camera matrices and {len(distortions)} distortion vectors; "
            "expected one or two of each, in a file of OpenCV, ROS, Kalibr, EuRoC, KITTI, Middlebury or DDAD"
        )
    is_fisheye = values.get("fisheye_model", np.zeros(1)).any()
    cameras = [
        Found(
            path.stem,
            matrix,
            _image_size(document),
            "fisheye" if is_fisheye else "radtan" * (len(terms) > 4),
            terms,
        )
        for matrix, terms in zip(matrices, distortions, strict=True)
    ]
    if len(cameras) == 2:
        right_from_left = _opencv_extrinsics(document, values, matrices)
        for camera, name, pose in zip(
            cameras, ("left", "right"), (IDENTITY, invert(right_from_left)), strict=True
        ):
            camera.name, camera.pose, camera.frame, camera.in_metres = name, pose, str(path), False
    return cameras


def _opencv_extrinsics(
    document: dict[str, Any], values: dict[str, Array], matrices: list[Array]
) -> Array:
    if {"R", "T"} <= values.keys():
        rotation = (
            cv2.Rodrigues(values["R"])[0]
            if len(values["R"]) == 3
            else _numbers(document, "R", 3, 3)
        )
        return make_pose(rotation, _numbers(document, "T", 3))
    # Or projections K [R | T] of the unrectified cameras.
    projections = [
        each.reshape(3, 4)
        for key, each in values.items()
        if "proj" in key.lower() and len(each) == 12
    ]
    poses = [
        np.vstack([np.linalg.solve(*each), IDENTITY[3]])
        for each in zip(matrices, projections, strict=False)
    ]
    if len(poses) != 2 or not all(map(is_rigid, poses)):
        raise InputError("two cameras, but no `R` and `T`; also name the file with the extrinsics")
    return poses[1] @ invert(poses[0])
