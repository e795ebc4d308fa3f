"""Exporting a network of two images, for one image size, as ONNX or ncnn."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from bev.arrays import Array, Size, size_of
from bev.errors import InputError
from bev.export.checks import Exported, Tolerance, require_export_name, write_ncnn, write_onnx
from bev.export.ncnn_files import to_ncnn
from bev.export.onnx_file import finish, to_onnx
from bev.io.files import write_bytes
from bev.nn.images import as_planes
from bev.twoview.engine import ExportedPairEngine, rounded_up
from bev.twoview.examples import example_pair
from bev.twoview.torch_engine import TorchPairEngine

# In pixels, and on average: where two disparities tie, a rounding error picks the other.
_TOLERANCE = Tolerance(0.01, on_average=True)
_SMALLEST_SIDE = 32
_LARGEST_SIDE = 4096


def require_exportable(out: Path, size: Size) -> None:
    """Refuse a wrong name or size, before any weights are read."""
    require_export_name(out)
    if not all(_SMALLEST_SIDE <= side <= _LARGEST_SIDE for side in size):
        raise InputError(f"{out}: give {_SMALLEST_SIDE} to {_LARGEST_SIDE} pixels a side")


def export_pair(
    engine: TorchPairEngine,
    out: Path,
    size: Size,
    settings: tuple[int, ...] = (),
    entries: Mapping[str, str] | None = None,
    rectified: bool = False,
) -> Exported:
    """Export the engine's network, checked against PyTorch on a generated pair.

    Args:
        size: The largest image that the export will take.
        settings: The network's arguments after the two images. They are built in.
        entries: More metadata.
        rectified: Check on a stereo pair, not on one with free motion.
    """
    first, second = example_pair(rounded_up(size, engine.network.multiple), rectified)
    metadata = {**engine.metadata, "size": json.dumps(size_of(first)), **(entries or {})}
    kind = metadata["kind"]
    expected = engine(first, second, *settings)

    def convert(folder: Path) -> Array:
        planes = [
            np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) for image in (first, second)
        ]
        actual, _ = to_ncnn(_FromPlanes(engine.network, settings), planes, folder / kind)
        write_bytes(folder / "metadata.json", json.dumps(metadata).encode())
        return np.abs(actual - expected)

    if out.suffix == ".ncnn":
        return write_ncnn(out, convert, _TOLERANCE)

    inputs = {"first": first, "second": second}
    graph = to_onnx(_FromPixels(engine.network, settings), inputs, [kind], free_axes={})
    content = finish(graph, {}, metadata)
    exported = ExportedPairEngine(content, kind)
    errors = np.abs(exported(first, second) - expected)
    return write_onnx(out, content, errors, _TOLERANCE, lambda: exported(first, second))


class _FromPlanes(nn.Module):
    """Two (1, 3, height, width) float images -> (1, 2, height, width)."""

    def __init__(self, network: Any, settings: tuple[int, ...]) -> None:
        super().__init__()
        self.network = network
        self._settings = settings

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.network.predict(first, second, *self._settings)


class _FromPixels(_FromPlanes):
    """Two (height, width, 3) uint8 images -> (2, height, width)."""

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return super().forward(as_planes(first[None]), as_planes(second[None]))[0]
