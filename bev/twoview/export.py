"""Exporting the stereo or the flow network, checked against PyTorch before the file appears."""

import json
from pathlib import Path

import numpy as np

from bev.arrays import Size
from bev.errors import InputError
from bev.export.checks import Exported, require_agreement
from bev.flow.model import FlowModel
from bev.io.files import new_folder, write_bytes
from bev.stereo.disparity import StereoModel, search_range
from bev.timing import median_milliseconds
from bev.twoview.engine import ExportedPairEngine, rounded_up
from bev.twoview.examples import example_pair
from bev.twoview.export_graph import pair_ncnn, pair_onnx
from bev.twoview.torch_engine import TorchPairEngine

_TOLERANCE = 0.01  # pixels, on average: where two disparities tie, a rounding error picks the other


def export_pair(
    kind: str, weights: str, out: Path, size: Size, max_disparity: int | None = None
) -> Exported:
    if out.suffix not in (".onnx", ".ncnn") or not all(32 <= side <= 4096 for side in size):
        raise InputError(
            f"{out}: name the export .onnx, or .ncnn for 32-bit ARM, and give 32 to 4096 pixels a side"
        )
    engine = (StereoModel if kind == "stereo" else FlowModel).load(weights, "cpu").engine
    if not isinstance(engine, TorchPairEngine):
        raise InputError(f"{weights} is already exported; give the weights that it was made from")
    settings = (search_range(size, max_disparity),) if kind == "stereo" else ()
    images = example_pair(rounded_up(size, engine.network.multiple), kind == "stereo")
    metadata = {**engine.metadata, "size": json.dumps(images[0].shape[1::-1])}
    metadata |= {"max_disparity": str(settings[0] - 4)} if settings else {}
    expected = engine(images[0], images[1], *settings)
    if out.suffix == ".ncnn":
        with new_folder(out) as draft:
            errors = np.abs(pair_ncnn(engine.network, images, settings, draft / kind) - expected)
            require_agreement(errors.mean(), _TOLERANCE, out)
            write_bytes(draft / "metadata.json", json.dumps(metadata).encode())
        megabytes, milliseconds = sum(path.stat().st_size for path in out.iterdir()) / 1e6, None
    else:
        content = pair_onnx(engine.network, images, settings, metadata)
        exported = ExportedPairEngine(content, kind)
        errors = np.abs(exported(images[0], images[1]) - expected)
        require_agreement(errors.mean(), _TOLERANCE, out)
        write_bytes(out, content)
        megabytes, milliseconds = (
            len(content) / 1e6,
            median_milliseconds(lambda: exported(images[0], images[1]), 0.5),
        )
    return Exported(float(errors.max()), float(errors.mean()), megabytes, milliseconds)
