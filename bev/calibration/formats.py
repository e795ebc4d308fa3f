"""Telling the calibration files of other tools apart, by their contents."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bev.arrays import Size
from bev.calibration import benchmarks, kalibr, opencv, ros, zed
from bev.calibration.fields import FORMATS, Document, reading
from bev.calibration.partial_camera import PartialCamera, cameras_of
from bev.errors import InputError, concerning, notice
from bev.geometry.rig import Rig
from bev.io.documents import parse_yaml, read_text

_OST = re.compile(r"^\s*\[image\]", re.M)
_ZED = re.compile(r"^\s*\[LEFT_CAM_", re.M | re.I)
_MIDDLEBURY = re.compile(r"^\s*cam0\s*=", re.M)
_KITTI = re.compile(r"^P(_rect_0)?\d:?([ \t]+[-+.\d]\S*){12}", re.M)
_KITTI_KEY = re.compile(r"^(\w+):?[ \t]+", re.M)  # the tracking set has some without a colon
_YAML_DIRECTIVE = re.compile(r"^[ \t]*%YAML.*", re.M)  # OpenCV's is not valid YAML
_YAML_SEPARATOR = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.M)
_MESSAGE_HEADER = re.compile(r"^header:.*(\n[ \t].*)*", re.M)
# A key by which a format is known that is not read, and what to do instead.
_UNREAD = {
    "cam0_calib": "this VINS file only names those of its cameras; give these",
    "value0": "Basalt's files are not read; write its `ds` or `kb4` values in a rig file",
    "cameraData": "DepthAI's files are not read; give the camera_info of its ROS driver",
    "Camera.fx": "ORB-SLAM's settings are not read; write their values in a rig file",
    "Camera1.fx": "ORB-SLAM's settings are not read; write their values in a rig file",
}


def read_calibration(
    paths: list[Path], raw: bool = False, rectified: bool = False, size: Size | None = None
) -> list[PartialCamera]:
    """The cameras in these files, in their order.

    Args:
        raw: take the cameras of unrectified images. It is the default for all files but KITTI's.
        rectified: take those of rectified images, such as ROS's `image_rect`.
        size: the images', for a file that holds several modes.
    """
    if raw and rectified:
        raise InputError("give --raw or --rectified, not both")
    found: list[tuple[Path, PartialCamera]] = []
    infos = []
    storages = []
    for path in paths:
        if path.suffix == ".mat":
            raise InputError(
                f"{path}: MATLAB files are not read; "
                "save the result of `stereoParametersToOpenCV` as YAML"
            )
        text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
        with reading(path):
            if _OST.search(text):
                infos += ros.read_ost(text, path)
            elif (cameras := _read_text_format(text, path, raw, size)) is not None:
                found += [(path, camera) for camera in cameras]
            elif ros.is_camera_info(document := _parse(text)):
                infos.append(ros.read_info(document, path.stem, path))
            elif (cameras := _read_document(document, path, raw)) is not None:
                found += [(path, camera) for camera in cameras]
            else:
                storages.append(opencv.Storage(path, document))

    # These two formats spread a stereo pair over several files.
    found += zip([info.path for info in infos], ros.posed_cameras(infos), strict=True)
    for path, cameras in opencv.read_storages(storages).items():
        found += [(path, camera) for camera in cameras]
    found.sort(key=lambda entry: paths.index(entry[0]))

    if rectified:
        return [_rectified(path, camera) for path, camera in found]
    if not raw and any(camera.changes_when_rectified for _, camera in found):
        notice(
            "Taking the cameras of the raw images (image_raw). "
            "If yours are rectified (image_rect), give --rectified."
        )
    return [camera for _, camera in found]


def _rectified(path: Path, camera: PartialCamera) -> PartialCamera:
    with concerning(path):
        return camera.of_rectified_images()


def _read_text_format(
    text: str, path: Path, raw: bool, size: Size | None
) -> list[PartialCamera] | None:
    """None for YAML, JSON and XML."""
    if _ZED.search(text):
        return zed.read_zed(text, path, size)
    if _MIDDLEBURY.search(text):
        lines = [line.partition("=") for line in text.splitlines()]
        return benchmarks.read_middlebury({key.strip(): value for key, _, value in lines}, path)
    if _KITTI.search(text):
        document = parse_yaml(_KITTI_KEY.sub(r"\1: ", text).replace("\t", " "))
        return benchmarks.read_kitti(document, path, raw)
    return None


def _read_document(document: Document, path: Path, raw: bool) -> list[PartialCamera] | None:
    """None for what can only be OpenCV's, which has no fixed keys."""
    if "cameras" in document:
        return cameras_of(Rig.from_document(document, path.parent))
    if "T_BS" in document:
        return kalibr.read_euroc(document, path)
    if isinstance(document.get("cam0"), dict):
        return kalibr.read_kalibr(document, path)
    if "model_type" in document:
        return kalibr.read_vins(document, path)
    if "P_rect_00" in document or "P0" in document:
        return benchmarks.read_kitti(document, path, raw)
    if "extrinsics" in document and "names" in document:
        return benchmarks.read_ddad(document)
    if "extrinsic" in document and "cx_offset" in document.get("intrinsic", ()):
        return benchmarks.read_woodscape(document, path)
    for key, message in _UNREAD.items():
        if key in document:
            raise InputError(message)
    return None


def _parse(text: str) -> Document:
    if text.lstrip().startswith("<"):
        return {node.tag: _xml_value(node) for node in ElementTree.fromstring(text.strip())}

    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, which YAML forbids
        text = text.replace("\t", " ")

    # `topic echo` ends each message with a separator, and OpenCV appends to a file after one.
    document: dict[str, Any] = {}
    first_body = ""
    lines_before = 0
    for part in _YAML_SEPARATOR.split(_YAML_DIRECTIVE.sub("", text)):
        padding = "\n" * lines_before  # so that errors name the file's own lines
        lines_before += part.count("\n")
        body = _MESSAGE_HEADER.sub("", part).strip()
        if first_body.startswith(body):  # the same message again, whole or cut off
            continue
        entries = parse_yaml(padding + part)
        if entries is None:
            continue
        if not isinstance(entries, dict):
            raise InputError(f"not a calibration file of {FORMATS}")
        for key, value in entries.items():
            if document.setdefault(key, value) != value and key != "header":
                raise InputError(f"its messages differ in `{key}`; keep one in each file")
        first_body = first_body or body
    if not document:
        raise InputError(f"not a calibration file of {FORMATS}")
    return document


def _xml_value(node: ElementTree.Element) -> Any:
    return {part.tag: part.text for part in node} or node.text
