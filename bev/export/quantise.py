"""8-bit convolutions for any exported graph."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import onnx
from onnxruntime import quantization

from bev.arrays import Array

# What may stand between two convolutions without leaving 8 bits.
_BETWEEN = {"Relu", "Add", "Concat", "Resize", "Slice"}


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Mapping[str, Array]], names: set[str]) -> None:
        self._feeds = ({name: feed[name] for name in names} for feed in feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(
    model: onnx.ModelProto, feeds: Iterable[Mapping[str, Array]], keep_float: Callable[[str], bool]
) -> onnx.ModelProto:
    """`feeds` are inputs to calibrate on. `keep_float` picks convolutions by the name of their kernel."""
    chosen, quantised_tensors = [], {entry.name for entry in model.graph.initializer}
    constants = set(quantised_tensors)
    for node in model.graph.node:
        inputs = set(filter(None, node.input))
        continues = (
            node.op_type in _BETWEEN and inputs <= quantised_tensors and not inputs <= constants
        )
        if continues or (node.op_type == "Conv" and not keep_float(node.input[1])):
            chosen.append(node.name)
            quantised_tensors.update(node.output)
    logging.disable(
        logging.WARNING
    )  # onnxruntime advises, on the root logger, steps that the exporter has done
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(model, source)
            quantization.quantize_static(
                source,
                result,
                _Reader(feeds, {entry.name for entry in model.graph.input}),
                op_types_to_quantize=["Conv", *_BETWEEN],
                nodes_to_quantize=chosen,
                per_channel=True,
                reduce_range=True,  # x86 without VNNI saturates on full 8-bit weights
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
            )
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)
