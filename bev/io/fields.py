"""Files of flow, disparity and depth. In memory they are float32, with NaN where a value is unknown."""

import re
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import MAX_IMAGE_SIDE, Array
from bev.errors import InputError, concerning
from bev.io.files import write_bytes
from bev.io.images import MAX_IMAGE_BYTES, decode, read_encoded

_FLO_MARK = b"PIEH"
_PFM_HEADER = re.compile(rb"Pf\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[\d.eE+-]+[ \t]*\r?\n")
_KITTI_ZERO, _KITTI_FLOW_STEPS = 32768, 64


def read_flow(path: Path) -> Array:
    """(rows, columns, 2), from a Middlebury .flo or a KITTI .png."""
    with concerning(path):
        if path.suffix.lower() == ".flo":
            content = _content(path)
            if not content.startswith(_FLO_MARK) or len(content) < 12:
                raise InputError("not a .flo file: it does not start with PIEH")
            width, height = np.frombuffer(content, "<i4", 2, 4).tolist()
            flow = _floats(content[12:], "<f4", (height, width, 2))
            flow[~(np.maximum(np.abs(flow[..., 0]), np.abs(flow[..., 1])) < 1e9)] = np.nan
            return flow
        stored = _integers(path)
        if stored.dtype != np.uint16 or stored.shape[2:] != (3,):
            raise InputError(
                "not a flow file: expected a .flo, or KITTI's 16-bit PNG of three channels"
            )
        flow = (stored[..., :0:-1].astype(np.float32) - _KITTI_ZERO) / _KITTI_FLOW_STEPS
        flow[stored[..., 0] == 0] = np.nan
        return flow


def write_flow(path: Path, flow: Array) -> None:
    known = np.isfinite(flow).all(axis=2, keepdims=True)
    if path.suffix.lower() == ".flo":
        size = np.array(flow.shape[1::-1], "<i4")
        write_bytes(
            path, _FLO_MARK + size.tobytes() + np.where(known, flow, 1e10).astype("<f4").tobytes()
        )
    elif path.suffix.lower() == ".png":
        steps = np.where(known, flow[..., ::-1] * _KITTI_FLOW_STEPS, 0).round() + _KITTI_ZERO
        _write_integers(path, np.dstack([known, steps]), "flow of 512 pixels or more; write a .flo")
    else:
        raise InputError(f"{path}: name the flow .flo, or .png for KITTI's format")


def read_scalars(path: Path, steps: float = 256.0) -> Array:
    """(rows, columns) of disparity or depth: a .pfm, or an image with `steps` to the unit and 0 for unknown."""
    with concerning(path):
        if path.suffix.lower() == ".pfm":
            if not (header := _PFM_HEADER.match(content := _content(path))):
                raise InputError("not a .pfm file of one channel")
            # Only the sign of the header's scale counts: it gives the byte order.
            shape, order = (int(header[2]), int(header[1])), "<f4" if header[3] else ">f4"
            values = _floats(content[header.end() :], order, shape)[::-1]
            return np.where(np.isfinite(values), values, np.float32(np.nan))
        stored = _integers(path)
        if stored.ndim == 3 and (stored[..., :3] != stored[..., :1]).any():
            raise InputError("this is a colour picture, not a map of disparity or depth")
        if stored.dtype == np.uint8 and steps >= 256:
            raise InputError("expected a 16-bit PNG, and this one has 8 bits")
        stored = stored[..., 0] if stored.ndim == 3 else stored
        return np.where(stored > 0, stored / steps, np.nan).astype(np.float32)


def write_scalars(path: Path, values: Array) -> None:
    known = np.isfinite(values)
    if path.suffix.lower() == ".pfm":
        header = f"Pf\n{values.shape[1]} {values.shape[0]}\n-1\n".encode()
        write_bytes(path, header + np.where(known, values, np.inf)[::-1].astype("<f4").tobytes())
    elif path.suffix.lower() == ".png":
        _write_integers(
            path,
            np.where(known, (values * 256).round().clip(1), 0),
            "values of 256 or more; write a .pfm",
        )
    else:
        raise InputError(f"{path}: name it .pfm, or .png for KITTI's format")


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise InputError("no such file")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise InputError(f"over the limit of {MAX_IMAGE_BYTES >> 20} MB")
    return path.read_bytes()


def _floats(content: bytes, order: str, shape: tuple[int, ...]) -> Array:
    if not all(0 < side <= MAX_IMAGE_SIDE for side in shape) or len(content) != 4 * np.prod(shape):
        raise InputError(
            f"truncated or damaged: its header says {shape[1]} x {shape[0]}, which its length does not fit"
        )
    return np.frombuffer(content, order).reshape(shape).astype(np.float32)


def _integers(path: Path) -> Array:
    return decode(read_encoded(path), cv2.IMREAD_UNCHANGED)


def _write_integers(path: Path, values: Array, what_overflows: str) -> None:
    if values.min() < 0 or values.max() > 65535:
        raise InputError(f"{path}: KITTI's PNG cannot hold {what_overflows}")
    write_bytes(path, cv2.imencode(".png", values.astype(np.uint16))[1].tobytes())
