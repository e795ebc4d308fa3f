"""Any network as an ONNX graph of standard operators."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from bev.arrays import Array
from bev.quiet import quiet

OPSET = 18
_CHATTY_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Array],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]],
) -> onnx.ModelProto:
    """Trace `module` on its positional `inputs`. `free_axes` may have any length at run time."""
    shapes = [dict.fromkeys(free_axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in inputs]
    with ExitStack() as loggers, warnings.catch_warnings(), torch.no_grad():
        for name in _CHATTY_LOGGERS:
            loggers.enter_context(quiet(name))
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
    _drop_stack_traces(model.graph)
    _drop_unused_inputs(model.graph)
    return model


def _drop_stack_traces(graph: onnx.GraphProto) -> None:
    """The exporter notes one on every node: bulk, and the paths of the user's machine."""
    values = (*graph.value_info, *graph.input, *graph.output, *graph.initializer)
    for entry in (graph, *graph.node, *values):
        entry.ClearField("metadata_props")


def _drop_unused_inputs(graph: onnx.GraphProto) -> None:
    used: set[str] = set()
    for node in graph.node:
        used.update(node.input)
    for entry in list(graph.input):
        if entry.name not in used:
            graph.input.remove(entry)


def finish(
    model: onnx.ModelProto, defaults: Mapping[str, Array], metadata: Mapping[str, str]
) -> bytes:
    """Make inputs optional by giving them default values, and attach the metadata."""
    names = {entry.name for entry in model.graph.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in defaults.items() if name in names
    )
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()
