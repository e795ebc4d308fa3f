"""8-bit convolutions for any exported graph."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnxruntime import quantization

from bev.arrays import Array
from bev.quiet import quiet

# What may stand between two convolutions without leaving 8 bits.
_BETWEEN = {"Relu", "Add", "Concat", "Resize", "Slice"}


def quantise(
    model: onnx.ModelProto, feeds: Iterable[Mapping[str, Array]], keep_float: Callable[[str], bool]
) -> onnx.ModelProto:
    """Static quantisation, with a scale for each channel of a kernel.

    Args:
        feeds: Inputs to calibrate the activations' ranges on.
        keep_float: Picks the convolutions to leave alone, by the name of their kernel.
    """
    with tempfile.TemporaryDirectory() as folder, _quiet_root_logger():
        source = Path(folder, "float.onnx")
        result = Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            _Reader(feeds, {entry.name for entry in model.graph.input}),
            op_types_to_quantize=["Conv", *_BETWEEN],
            nodes_to_quantize=_nodes_to_quantise(model.graph, keep_float),
            per_channel=True,
            reduce_range=True,  # x86 without VNNI saturates on full 8-bit weights
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True},
        )
        return onnx.load(result)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Mapping[str, Array]], names: set[str]) -> None:
        self._feeds = iter(feeds)
        self._names = names

    def get_next(self) -> dict[str, Array] | None:
        feed = next(self._feeds, None)
        return None if feed is None else {name: feed[name] for name in self._names}


def _nodes_to_quantise(graph: onnx.GraphProto, keep_float: Callable[[str], bool]) -> list[str]:
    """The convolutions, and the nodes that only pass their 8-bit outputs on."""
    constants = {entry.name for entry in graph.initializer}
    quantised: set[str] = set()
    chosen = []
    for node in graph.node:
        computed_inputs = set(filter(None, node.input)) - constants
        passes_on = node.op_type in _BETWEEN and computed_inputs and computed_inputs <= quantised
        if passes_on or (node.op_type == "Conv" and not keep_float(node.input[1])):
            chosen.append(node.name)
            quantised.update(node.output)
    return chosen


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """onnxruntime advises steps that the exporter has done, through `logging.warning`.

    That call gives a root logger without handlers one for good, and the host's own
    `logging.basicConfig` would then do nothing. So it has a stand-in meanwhile.
    """
    stand_in = logging.NullHandler()
    logging.root.addHandler(stand_in)
    try:
        with quiet(""):
            yield
    finally:
        logging.root.removeHandler(stand_in)
