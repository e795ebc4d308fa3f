"""Lidar scans: nuScenes' and T4's rows of float32, and PCD files."""

from pathlib import Path

import msgspec
import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.documents import read_json

_USUAL_FEATURES = 5  # x, y, z, intensity, ring
_PCD_KINDS = {"F": "f", "I": "i", "U": "u"}


class _ScanInfo(msgspec.Struct):
    num_pts_feats: int = _USUAL_FEATURES


def read_scan(path: Path, info: Path | None = None) -> Array:
    """(n, 3) finite points in the sensor's frame.

    `info` is T4's file that says how many numbers a point has.
    """
    points = _read_pcd(path) if path.suffix.lower() == ".pcd" else _read_floats(path, info)
    return points[np.isfinite(points).all(axis=1)]


def _read_floats(path: Path, info: Path | None) -> Array:
    """A file that is cut off, as one of Lyft's is, gives the points that are whole."""
    numbers = np.fromfile(path, "<f4")
    if info and info.is_file():
        features = read_json(info, _ScanInfo).num_pts_feats
        if features < 3:
            raise InputError(
                f"{info}: num_pts_feats is {features}, but a point has at least x, y and z"
            )
        return _whole_rows(numbers, features)[:, :3]
    rows = _whole_rows(numbers, _USUAL_FEATURES)
    # Where the layout is in doubt, the ring tells: it is a whole number, and a coordinate is not.
    in_doubt = info is not None or rows.size != numbers.size
    if in_doubt and (rows[:, -1] != rows[:, -1].round()).any():
        fix = f"restore {info}, which gives its layout" if info else "convert or copy it again"
        raise InputError(
            f"{path}: not five float32 numbers a point (x, y, z, intensity, ring); {fix}"
        )
    return rows[:, :3]


def _whole_rows(numbers: Array, width: int) -> Array:
    return numbers[: len(numbers) // width * width].reshape(-1, width)


def _read_pcd(path: Path) -> Array:
    header: dict[str, list[str]] = {}
    with path.open("rb") as stream:
        for line in stream:
            key, *values = line.decode(errors="replace").split() or [""]
            header[key] = values
            if key == "DATA":
                break
        body = stream.read()
    if header.get("DATA") not in (["binary"], ["ascii"]):
        raise InputError(
            f"{path}: not a PCD file with DATA binary or ascii; save it so, without compression"
        )
    try:
        return _pcd_points(header, body)
    except (KeyError, ValueError, TypeError, IndexError):
        raise InputError(
            f"{path}: the PCD header does not describe its x, y and z; convert it again"
        ) from None


def _pcd_points(header: dict[str, list[str]], body: bytes) -> Array:
    names = header["FIELDS"]
    counts = [int(count) for count in header["COUNT"]] if "COUNT" in header else [1] * len(names)
    axes = [names.index(axis) for axis in "xyz"]
    if header["DATA"] == ["ascii"]:
        first_columns = np.cumsum(counts) - counts
        return _whole_rows(np.array(body.split(), np.float32), sum(counts))[:, first_columns[axes]]
    kinds = zip(header["TYPE"], header["SIZE"], strict=True)
    formats = [f"<{_PCD_KINDS[kind]}{size}" for kind, size in kinds]
    # Fields go by number, because padding is named `_` each time.
    fields = [(f"f{field}", formats[field], (count,)) for field, count in enumerate(counts)]
    layout = np.dtype(fields)
    whole_points = min(int(header["POINTS"][0]), len(body) // layout.itemsize)
    points = np.frombuffer(body, layout, whole_points)
    return np.hstack([points[f"f{axis}"] for axis in axes])
