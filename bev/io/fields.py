"""Files of flow, disparity and depth. In memory they are float32, with NaN for unknown."""

import re
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import MAX_IMAGE_SIDE, Array, size_of
from bev.errors import InputError, concerning
from bev.io.files import write_bytes
from bev.io.images import MAX_IMAGE_BYTES, decode, read_encoded

# Middlebury's .flo: this mark, the width and the height as int32, then (u, v) as float32.
_FLO_MARK = b"PIEH"
_FLO_HEADER_BYTES = 12
_FLO_LARGEST = 1e9  # any more means unknown
_FLO_UNKNOWN = 1e10

# Only the sign of the scale counts: a minus means little-endian. Rows run from the bottom up.
_PFM_HEADER = re.compile(
    rb"P(?P<kind>[fF])\s+(?P<width>\d{1,9})\s+(?P<height>\d{1,9})\s+"
    rb"(?P<minus>-?)[\d.eE+-]+[ \t]*\r?\n"
)

# KITTI's 16-bit PNGs. Flow is (u, v, known) in RGB, which OpenCV holds in reverse.
_KITTI_FLOW_ZERO = 32768
_KITTI_FLOW_STEPS = 64  # to a pixel
_KITTI_SCALAR_STEPS = 256.0  # to a pixel of disparity, or a metre of depth


def read_flow(path: Path) -> Array:
    """(rows, columns, 2) pixels, from a Middlebury .flo, a KITTI .png or a FlyingThings3D .pfm."""
    with concerning(path):
        if path.suffix.lower() == ".pfm":
            return _read_pfm_flow(path)
        return _read_flo(path) if path.suffix.lower() == ".flo" else _read_kitti_flow(path)


def write_flow(path: Path, flow: Array) -> None:
    """Write (rows, columns, 2) pixels as a .flo or a .png, by the suffix."""
    known = np.isfinite(flow).all(axis=2, keepdims=True)
    if path.suffix.lower() == ".flo":
        size = np.array(size_of(flow), "<i4")
        values = np.where(known, flow, _FLO_UNKNOWN).astype("<f4")
        write_bytes(path, _FLO_MARK + size.tobytes() + values.tobytes())
    elif path.suffix.lower() == ".png":
        steps = np.where(known, flow[..., ::-1] * _KITTI_FLOW_STEPS, 0).round() + _KITTI_FLOW_ZERO
        _write_integers(path, np.dstack([known, steps]), "flow of 512 pixels or more; write a .flo")
    else:
        raise InputError(f"{path}: name the flow .flo, or .png for KITTI's format")


def read_scalars(path: Path, steps: float = _KITTI_SCALAR_STEPS) -> Array:
    """(rows, columns) of disparity or depth.

    The file is a .pfm, or an image with `steps` to the unit and 0 for unknown.
    """
    with concerning(path):
        if path.suffix.lower() == ".pfm":
            values = _read_pfm(path)
            if values.ndim == 3:
                raise InputError("not a .pfm file of one channel: it has three, as flow does")
            return values
        stored = _integers(path)
        if stored.ndim == 3:
            if (stored[..., :3] != stored[..., :1]).any():
                raise InputError("this is a colour picture, not a map of disparity or depth")
            stored = stored[..., 0]
        if stored.dtype == np.uint8 and steps >= _KITTI_SCALAR_STEPS:
            raise InputError("expected a 16-bit PNG, and this one has 8 bits")
        return np.where(stored > 0, stored / steps, np.nan).astype(np.float32)


def write_scalars(path: Path, values: Array) -> None:
    """Write (rows, columns) of disparity or depth as a .pfm or a .png, by the suffix."""
    known = np.isfinite(values)
    if path.suffix.lower() == ".pfm":
        header = f"Pf\n{values.shape[1]} {values.shape[0]}\n-1\n".encode()
        write_bytes(path, header + np.where(known, values, np.inf)[::-1].astype("<f4").tobytes())
    elif path.suffix.lower() == ".png":
        steps = (values * _KITTI_SCALAR_STEPS).round().clip(1)  # 0 would mean unknown
        _write_integers(path, np.where(known, steps, 0), "values of 256 or more; write a .pfm")
    else:
        raise InputError(f"{path}: name it .pfm, or .png for KITTI's format")


def _read_flo(path: Path) -> Array:
    content = _content(path)
    if not content.startswith(_FLO_MARK) or len(content) < _FLO_HEADER_BYTES:
        raise InputError("not a .flo file: it does not start with PIEH")
    width, height = np.frombuffer(content, "<i4", count=2, offset=len(_FLO_MARK)).tolist()
    flow = _floats(content[_FLO_HEADER_BYTES:], "<f4", (height, width, 2))
    known = np.maximum(np.abs(flow[..., 0]), np.abs(flow[..., 1])) < _FLO_LARGEST
    flow[~known] = np.nan
    return flow


def _read_kitti_flow(path: Path) -> Array:
    stored = _integers(path)
    if stored.dtype != np.uint16 or stored.shape[2:] != (3,):
        raise InputError(
            "not a flow file: expected a .flo, a .pfm, or KITTI's 16-bit PNG of three channels"
        )
    u_and_v = stored[..., :0:-1]
    flow = (u_and_v.astype(np.float32) - _KITTI_FLOW_ZERO) / _KITTI_FLOW_STEPS
    flow[stored[..., 0] == 0] = np.nan
    return flow


def _read_pfm_flow(path: Path) -> Array:
    stored = _read_pfm(path)
    if stored.ndim == 2:
        raise InputError("not a flow file: this .pfm has one channel, as disparity does")
    flow = stored[..., :2].copy()  # the third channel is unused
    flow[np.isnan(flow).any(axis=2)] = np.nan
    return flow


def _read_pfm(path: Path) -> Array:
    """(rows, columns), or (rows, columns, 3)."""
    content = _content(path)
    header = _PFM_HEADER.match(content)
    if not header:
        raise InputError("not a .pfm file: it does not start with Pf or PF, and a size")
    channels = (3,) if header["kind"] == b"F" else ()
    shape = (int(header["height"]), int(header["width"]), *channels)
    dtype = "<f4" if header["minus"] else ">f4"
    values = _floats(content[header.end() :], dtype, shape)[::-1]
    return np.where(np.isfinite(values), values, np.float32(np.nan))


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise InputError("no such file")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise InputError(f"over the limit of {MAX_IMAGE_BYTES >> 20} MB")
    return path.read_bytes()


def _floats(content: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    if not all(0 < side <= MAX_IMAGE_SIDE for side in shape) or len(content) != 4 * np.prod(shape):
        raise InputError(
            f"truncated or damaged: its header says {shape[1]} x {shape[0]}, "
            "which its length does not fit"
        )
    return np.frombuffer(content, dtype).reshape(shape).astype(np.float32)


def _integers(path: Path) -> Array:
    return decode(read_encoded(path), cv2.IMREAD_UNCHANGED)


def _write_integers(path: Path, values: Array, what_overflows: str) -> None:
    if values.min() < 0 or values.max() > np.iinfo(np.uint16).max:
        raise InputError(f"{path}: KITTI's PNG cannot hold {what_overflows}")
    write_bytes(path, cv2.imencode(".png", values.astype(np.uint16))[1].tobytes())
