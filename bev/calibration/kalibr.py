"""The files of visual-inertial tools: Kalibr's camera chains, EuRoC's sensors, and VINS's."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.calibration.fields import (
    Document,
    image_size,
    lens_name,
    numbers,
    plain,
    scalars,
    unsupported,
)
from bev.calibration.partial_camera import PartialCamera
from bev.errors import concerning
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import IDENTITY, invert


def read_kalibr(document: Document, path: Path) -> list[PartialCamera]:
    """cam0, cam1 and so on, each posed by the one before it or by the IMU."""
    cameras: list[PartialCamera] = []
    while document.get(f"cam{len(cameras)}"):
        name = f"cam{len(cameras)}"
        entry = document[name]
        if cameras and "T_cn_cnm1" in entry:  # this camera from the one before
            pose = cameras[-1].pose @ invert(numbers(entry, "T_cn_cnm1", 4, 4))
        elif "T_imu_cam" in entry:
            pose = numbers(entry, "T_imu_cam", 4, 4)
        elif cameras or "T_cam_imu" in entry:
            pose = invert(numbers(entry, "T_cam_imu", 4, 4))
        else:
            pose = IDENTITY
        with concerning(f"Kalibr's {name}"):
            cameras.append(_camera(name, entry, pose, str(path)))
    return cameras


def read_euroc(document: Document, path: Path) -> list[PartialCamera]:
    """One sensor.yaml, named by its folder."""
    body_from_camera = numbers(document, "T_BS", 4, 4)
    return [_camera(path.resolve().parent.name, document, body_from_camera, "EuRoC")]


def read_vins(document: Document, path: Path) -> list[PartialCamera]:
    """One camera in camodocal's format, which VINS uses."""
    model = plain(document["model_type"])
    optics = document.get("projection_parameters", {})
    with concerning("VINS"):
        if model == "kannalabrandt":
            lens = "fisheye"
            intrinsics = scalars(optics, "mu", "mv", "u0", "v0")
            distortion = scalars(optics, "k2", "k3", "k4", "k5")
        elif model in ("pinhole", "pinholefull"):
            lens = "radtan"
            intrinsics = scalars(optics, "fx", "fy", "cx", "cy")
            terms = document["distortion_parameters"]
            distortion = scalars(terms, "k1", "k2", "p1", "p2")
            if model == "pinholefull":
                distortion = np.append(distortion, scalars(terms, "k3", "k4", "k5", "k6"))
        else:
            raise unsupported(document["model_type"])
    matrix = intrinsic_matrix(*intrinsics)
    return [PartialCamera(path.stem, matrix, image_size(document), lens, distortion)]


def _camera(name: str, entry: Document, pose: Array, frame: str) -> PartialCamera:
    model = entry.get("camera_model", "pinhole")
    if model == "ds":
        lens = "double_sphere"
        distortion, intrinsics = np.split(numbers(entry, "intrinsics", 6), [2])  # xi, alpha first
    elif model == "pinhole":
        lens = lens_name(entry["distortion_model"])
        key = "distortion_coeffs" if "distortion_coeffs" in entry else "distortion_coefficients"
        distortion = numbers(entry, key)
        intrinsics = numbers(entry, "intrinsics", 4)
    else:
        raise unsupported(model)
    matrix = intrinsic_matrix(*intrinsics)
    return PartialCamera(name, matrix, image_size(entry), lens, distortion, pose, frame)
