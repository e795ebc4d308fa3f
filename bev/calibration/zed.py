"""The factory calibration of a Stereolabs ZED, SN*.conf. It is of the unrectified images."""

import configparser
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.calibration.fields import Document, scalars
from bev.calibration.partial_camera import PartialCamera
from bev.errors import InputError, notice
from bev.geometry.camera import intrinsic_matrix
from bev.geometry.poses import invert, make_pose

# The size of one camera's image in each mode.
_MODES = {
    "2k": (2208, 1242),
    "fhd1200": (1920, 1200),
    "fhd": (1920, 1080),
    "hd": (1280, 720),
    "svga": (960, 600),
    "vga": (672, 376),
}
_RADTAN_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_FISHEYE_TERMS = ("k1", "k2", "k3", "k4")


def read_zed(text: str, path: Path, size: Size | None) -> list[PartialCamera]:
    """The two cameras, in the file's only mode or in the one whose images have this size."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string("\n".join(line.strip() for line in text.splitlines()), path.name)
    sections = {name.lower(): dict(parser[name]) for name in parser.sections()}
    mode = _mode(sections, size)

    cameras = []
    for side in ("left", "right"):
        optics = sections[f"{side}_cam_{mode}"]
        intrinsics = intrinsic_matrix(*scalars(optics, "fx", "fy", "cx", "cy"))
        # Newer files hold a fuller model for all modes, which Stereolabs' own software takes.
        lens, distortion = _lens(sections.get(f"{side}_disto", optics))
        cameras.append(
            PartialCamera(
                side, intrinsics, np.array(_MODES[mode]), lens, distortion, frame=str(path)
            )
        )
    cameras[1].pose = invert(_right_from_left(sections["stereo"], mode))
    notice(f"{path} is for unrectified images; for the ZED SDK's rectified ones, use camera_info.")
    return cameras


def _mode(sections: Document, size: Size | None) -> str:
    held = [mode for mode in _MODES if f"left_cam_{mode}" in sections]
    if not held:
        raise InputError(f"this ZED file holds none of the modes {', '.join(_MODES).upper()}")
    fitting = held if len(held) == 1 else [mode for mode in held if _MODES[mode] == size]
    if not fitting:
        sizes = ", ".join("{}x{}".format(*_MODES[mode]) for mode in held)
        raise InputError(f"this ZED file is for images of {sizes}; give `bev rig` one as --size")
    return fitting[0]


def _lens(terms: Document) -> tuple[str, Array]:
    if "k4" in terms and "k5" not in terms:
        return "fisheye", scalars(terms, *_FISHEYE_TERMS)
    names = _RADTAN_TERMS if "k5" in terms else _RADTAN_TERMS[:5]
    return "radtan", scalars({"p1": 0, "p2": 0, "k3": 0, **terms}, *names)


def _right_from_left(stereo: Document, mode: str) -> Array:
    def term(name: str) -> float:
        key = f"{name}_{mode}" if f"{name}_{mode}" in stereo else name
        return scalars(stereo, key)[0] if key in stereo else 0.0

    rotation, _ = cv2.Rodrigues(np.array([term("rx"), term("cv"), term("rz")]))
    millimetres = np.array([-scalars(stereo, "baseline")[0], term("ty"), term("tz")])
    return make_pose(rotation, millimetres / 1000)
