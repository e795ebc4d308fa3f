import logging
import time

import numpy as np
import pytest
from torch import nn

from bev import InputError
from bev.export.checks import Tolerance, write_ncnn, write_onnx
from bev.export.onnx_file import to_onnx
from bev.export.quantise import quantise


@pytest.mark.parametrize("errors", [[0, 0.3], [0, np.nan]])
def test_an_export_that_disagrees_is_not_written(tmp_path, errors):
    def convert(folder):
        (folder / "network.bin").write_bytes(b"weights")
        return np.array(errors)

    with pytest.raises(InputError, match="was not written"):
        write_onnx(tmp_path / "a.onnx", b"graph", np.array(errors), Tolerance(0.2), list)
    with pytest.raises(InputError, match="was not written"):
        write_ncnn(tmp_path / "a.ncnn", convert, Tolerance(0.2))
    assert not list(tmp_path.iterdir())


def test_a_tolerance_can_hold_on_average(tmp_path):
    errors = np.array([0, 0.3])
    tolerance = Tolerance(0.2, on_average=True)
    done = write_onnx(tmp_path / "a.onnx", b"graph", errors, tolerance, lambda: time.sleep(0.1))
    assert done.milliseconds >= 100
    assert (done.largest_error, done.mean_error) == (0.3, 0.15)
    assert (tmp_path / "a.onnx").read_bytes() == b"graph"


def test_exporting_leaves_the_hosts_logging_alone(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root.manager, "disable", logging.DEBUG)
    loggers = [logging.getLogger(name) for name in ("", "torch.onnx", "onnxscript")]
    levels = [logger.level for logger in loggers]
    inputs = {"x": np.random.default_rng(0).random((1, 3, 8, 8), np.float32)}
    graph = to_onnx(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), inputs, ["y"], {})
    quantised = quantise(graph, [inputs], lambda _: False)
    assert "QuantizeLinear" in {node.op_type for node in quantised.graph.node}
    assert [logger.level for logger in loggers] == levels
    assert not logging.root.handlers
    assert logging.root.manager.disable == logging.DEBUG
