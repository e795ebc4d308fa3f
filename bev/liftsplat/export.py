"""Exporting a model, and checking the export against PyTorch before its file appears."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.simulated import observe
from bev.datasets.splits import unscored_frames
from bev.errors import InputError, concerning
from bev.export.checks import Exported, require_agreement
from bev.geometry.rig import Rig
from bev.io.files import new_folder, write_bytes
from bev.io.model_files import find_weights
from bev.liftsplat.bench import example_images
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.export_ncnn import export_ncnn
from bev.liftsplat.export_onnx import export_onnx
from bev.liftsplat.int8_overlap import class_overlaps, require_overlap
from bev.liftsplat.model import Model, load
from bev.liftsplat.onnx_engine import OnnxEngine
from bev.liftsplat.torch_engine import TorchEngine
from bev.liftsplat.virtual_cameras import FrustumGeometry, ego_motion, view_images
from bev.nn.speed_up import rewrite_wide_layers
from bev.sim.world import World
from bev.structures.frame import Frame
from bev.timing import median_milliseconds

CALIBRATION_FRAMES = 24
_CALIBRATION_TOWNS = 8_000_000  # a seed that no scored data uses
_FLOAT_TOLERANCE = 2e-3  # the largest error of a probability
_INT8_TOLERANCE = 0.03  # the mean error
Example = tuple[Array, FrustumGeometry]


def export(
    weights: str,
    out: Path,
    rig: Rig | None = None,
    int8: bool = False,
    data: Dataset | None = None,
    views: int = 0,
    trust_rig: bool = False,
) -> Exported:
    """`out` is an .onnx file, or an .ncnn folder. `views` reserves room for a rig with more views than this one."""
    if out.suffix not in (".onnx", ".ncnn") or (int8 and out.suffix != ".onnx"):
        raise InputError(
            f"{out}: name the export .onnx, or .ncnn for 32-bit ARM; --int8 is for .onnx only"
        )
    if int8 and data is None and find_weights(weights) != find_weights("sim"):
        raise InputError(
            "--int8 needs frames like those that the model will see, to calibrate on; give --data"
        )
    model = load(weights, "cpu", trust_rig)
    if not isinstance(model.engine, TorchEngine):
        raise InputError(f"{weights} is already exported; give the weights that it was made from")
    metadata = replace(model.metadata, exported_for=rig or model.rig)
    frustums = model.place(metadata.default_rig, list(metadata.default_rig))
    frames = _frames(
        metadata.default_rig, data, CALIBRATION_FRAMES + 2 if int8 else 1, simulated=int8
    )
    examples = [_example(model, frame) for frame in frames]
    network = open_network(find_weights(weights))[0]
    network.fold()
    if out.suffix == ".ncnn":
        with new_folder(out) as draft:
            images = view_images(frustums.virtuals, example_images(metadata.default_rig))
            error = export_ncnn(network, metadata, frustums, images, draft)
            require_agreement(error, _FLOAT_TOLERANCE, out)
        return Exported(error, None, sum(path.stat().st_size for path in out.iterdir()) / 1e6, None)

    rewrite_wide_layers(network, winograd=not int8)
    views = max(views, len(frustums.virtuals), *(len(placed.virtuals) for _, placed in examples))
    # The errors are taken on frames that the calibration did not see, where there are enough.
    content = export_onnx(
        network, metadata, frustums, views, (examples[2:] or examples) if int8 else None
    )
    with concerning(out):
        engine = OnnxEngine(content)
    errors = np.concatenate([_errors(model, engine, *example) for example in examples[:2]])
    overlap = None
    if int8:
        maps = (
            (model.engine(*example, None).probs, engine(*example, None).probs)
            for example in examples
        )
        overlap = class_overlaps(model.classes, maps)
        with concerning(out):
            require_overlap(overlap)
    require_agreement(
        errors.mean() if int8 else errors.max(), _INT8_TOLERANCE if int8 else _FLOAT_TOLERANCE, out
    )
    write_bytes(out, content)
    milliseconds = median_milliseconds(lambda: engine(*examples[0], None), seconds=0.5)
    return Exported(
        float(errors.max()), float(errors.mean()), len(content) / 1e6, milliseconds, overlap
    )


def _frames(rig: Rig, data: Dataset | None, count: int, simulated: bool) -> list[Frame]:
    if data is not None:
        indices = unscored_frames(data)
        return [
            data.frame(index) for index in np.random.default_rng(0).permutation(indices)[:count]
        ]
    if simulated:
        return [observe(World((_CALIBRATION_TOWNS, town), 1), rig)[0] for town in range(count)]
    return [Frame("", example_images(rig), rig)]


def _example(model: Model, frame: Frame) -> Example:
    frustums = model.place(frame.rig, list(frame.images), ego_motion(frame, model.metadata.config))
    return view_images(frustums.virtuals, frame.images), frustums


def _errors(model: Model, engine: OnnxEngine, images: Array, frustums: FrustumGeometry) -> Array:
    pairs = zip(model.engine(images, frustums, None), engine(images, frustums, None), strict=True)
    return np.concatenate(
        [np.abs(ours - theirs).ravel() for ours, theirs in pairs if ours is not None]
    )
