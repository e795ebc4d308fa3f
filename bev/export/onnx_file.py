"""Any network as an ONNX graph of standard operators."""

import logging
import warnings
from collections.abc import Collection, Mapping, Sequence

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from bev.arrays import Array

OPSET = 18


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Array],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]],
) -> onnx.ModelProto:
    """Trace `module` on its positional `inputs`. `free_axes` may have any length at run time."""
    shapes = [dict.fromkeys(free_axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in inputs]
    for chatty in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            tuple(torch.from_numpy(value) for value in inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=tuple(shapes),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes a stack trace on every node: bulk, and the paths of the user's machine.
    graph = model.graph
    for entry in (
        graph,
        *graph.node,
        *graph.value_info,
        *graph.input,
        *graph.output,
        *graph.initializer,
    ):
        entry.ClearField("metadata_props")
    used = {name for node in graph.node for name in node.input}
    for unused in [entry for entry in graph.input if entry.name not in used]:
        graph.input.remove(unused)
    return model


def finish(
    model: onnx.ModelProto, defaults: Mapping[str, Array], metadata: Mapping[str, str]
) -> bytes:
    """Make inputs optional by giving them default values, and attach the metadata."""
    names: Collection[str] = {entry.name for entry in model.graph.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in defaults.items() if name in names
    )
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()
