"""Exporting a model, and checking the export against PyTorch before its file appears."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.datasets.dataset import Dataset
from bev.datasets.opening import open_dataset
from bev.datasets.simulated import observe
from bev.datasets.splits import unscored_frames
from bev.errors import InputError, concerning
from bev.export.checks import Exported, Tolerance, require_export_name, write_ncnn, write_onnx
from bev.geometry.rig import Rig
from bev.liftsplat.bench import example_images
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.engine import Engine
from bev.liftsplat.export_ncnn import export_ncnn
from bev.liftsplat.export_onnx import export_onnx
from bev.liftsplat.int8_overlap import class_overlaps, require_overlap
from bev.liftsplat.model import Model
from bev.liftsplat.onnx_engine import OnnxEngine
from bev.liftsplat.parts import Parts, rewrite_for_inference
from bev.liftsplat.torch_engine import TorchEngine
from bev.liftsplat.virtual_cameras import FrustumGeometry, ego_motion, view_images
from bev.sim.world import World
from bev.structures.frame import Frame

CALIBRATION_FRAMES = 24
_CHECKED_FRAMES = 2  # beside those, so that the errors are of frames that calibration did not see
_CALIBRATION_TOWNS = 8_000_000  # a seed that no scored data uses
_FLOAT_TOLERANCE = Tolerance(2e-3)  # of a probability
_INT8_TOLERANCE = Tolerance(0.03, on_average=True)
Example = tuple[Array, FrustumGeometry]


def export(
    weights: str | Path,
    out: str | Path,
    rig: Rig | None = None,
    int8: bool = False,
    data: Dataset | str | Path | None = None,
    views: int = 0,
    trust_rig: bool = False,
    parts: Parts | str | None = None,
) -> Exported:
    """Write a model for another runtime, if it agrees with PyTorch.

    Args:
        out: An .onnx file, or an .ncnn folder.
        rig: The export's default; by default the training rig.
        int8: 8-bit convolutions, calibrated on `data`.
        views: Room for a rig with more views than this one.
        parts: Those of your own that the weights were trained with. The export needs none.
    """
    out = Path(out)
    require_export_name(out)
    if int8 and out.suffix != ".onnx":
        raise InputError(f"{out}: --int8 is for .onnx only")
    network, metadata = open_network(weights, parts)
    if int8 and data is None and not metadata.simulated_only:
        raise InputError(
            "--int8 needs frames like those that the model will see, to calibrate on; give --data"
        )
    model = Model(metadata, TorchEngine(deepcopy(network), metadata, "cpu"), trust_rig)
    rig = rig or model.rig
    metadata = replace(metadata, exported_for=rig)
    frustums = model.place(rig, list(rig))

    if out.suffix == ".ncnn":
        rewrite_for_inference(network, metadata, wide_layers=False)
        images = view_images(frustums.virtuals, example_images(rig))
        convert = partial(export_ncnn, network, metadata, frustums, images)
        return write_ncnn(out, convert, _FLOAT_TOLERANCE)

    dataset = data if data is None or isinstance(data, Dataset) else open_dataset(data)
    examples = [_example(model, frame) for frame in _frames(rig, dataset, int8)]
    views = max(views, len(frustums.virtuals), *(len(images) for images, _ in examples))
    calibration = (examples[_CHECKED_FRAMES:] or examples) if int8 else None
    rewrite_for_inference(network, metadata, wide_layers=True, winograd=not int8)
    content = export_onnx(network, metadata, frustums, views, calibration)

    overlap = None
    with concerning(out):
        engine = OnnxEngine(content)
        if int8:
            pairs = ((_probs(model.engine, each), _probs(engine, each)) for each in examples)
            overlap = class_overlaps(model.classes, pairs)
            require_overlap(overlap)
    errors = [_errors(model.engine, engine, example) for example in examples[:_CHECKED_FRAMES]]
    tolerance = _INT8_TOLERANCE if int8 else _FLOAT_TOLERANCE
    run = partial(engine, *examples[0], None)
    return replace(
        write_onnx(out, content, np.concatenate(errors), tolerance, run), overlap=overlap
    )


def _frames(rig: Rig, dataset: Dataset | None, int8: bool) -> list[Frame]:
    count = CALIBRATION_FRAMES + _CHECKED_FRAMES if int8 else 1
    if dataset is not None:
        indices = np.random.default_rng(0).permutation(unscored_frames(dataset))
        return [dataset.frame(index) for index in indices[:count]]
    if int8:
        towns = (World((_CALIBRATION_TOWNS, town), 1) for town in range(count))
        return [observe(town, rig)[0] for town in towns]
    return [Frame("", example_images(rig), rig)]


def _example(model: Model, frame: Frame) -> Example:
    frustums = model.place(frame.rig, list(frame.images), ego_motion(frame, model.metadata))
    return view_images(frustums.virtuals, frame.images), frustums


def _probs(engine: Engine, example: Example) -> Array:
    return engine(*example, None)["probs"]


def _errors(reference: Engine, exported: Engine, example: Example) -> Array:
    """Of every output, flat. One that exceeds 1, as a user's head's may, is scaled down to that."""
    actual = exported(*example, None)
    errors = []
    for name, expected in reference(*example, None).items():
        expected = expected.astype(np.float32)
        errors.append(np.abs(actual[name] - expected).ravel() / max(np.abs(expected).max(), 1))
    return np.concatenate(errors)
