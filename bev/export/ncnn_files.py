"""Any network as ncnn files, for 32-bit ARM, which has no onnxruntime."""

import subprocess
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bev.arrays import Array
from bev.errors import InputError


def to_ncnn(module: nn.Module, inputs: list[Array], stem: Path) -> tuple[Array, Array]:
    """Write STEM.param and STEM.bin. Returns ncnn's output for `inputs`, and PyTorch's.

    Each input is (channels, rows, columns). An output of the wrong shape comes back as infinities.
    """
    pnnx = find_spec("pnnx")
    if pnnx is None or pnnx.origin is None or find_spec("ncnn") is None:
        raise InputError("exporting for ncnn needs two more packages: pip install ncnn pnnx")
    tensors = tuple(torch.from_numpy(each[None]) for each in inputs)
    param = stem.with_suffix(".param").absolute()
    weights = stem.with_suffix(".bin").absolute()
    shapes = ",".join(str(list(each.shape)).replace(" ", "") for each in tensors)
    options = [f"inputshape={shapes}", "fp16=0", f"ncnnparam={param}", f"ncnnbin={weights}"]
    command = [str(Path(pnnx.origin).with_name("pnnx")), "traced.pt", *options]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        expected = module.eval()(*tensors)[0].numpy()
        torch.jit.trace(module, tensors).save(f"{folder}/traced.pt")
        # Its status says little: it also reports success for graphs that ncnn cannot load.
        subprocess.run(command, cwd=folder, capture_output=True, check=False)

    actual = _run_in_float32(param, weights, inputs)
    if actual.shape != expected.shape:
        actual = np.full_like(expected, np.inf)
    return actual, expected


def _run_in_float32(param: Path, weights: Path, inputs: list[Array]) -> Array:
    import ncnn

    net = ncnn.Net()
    net.opt.use_fp16_storage = False
    net.opt.use_fp16_packed = False
    net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise InputError(
            f"ncnn cannot load the converted {param.stem} network; "
            "this backbone may have an operator that it lacks"
        )
    extractor = net.create_extractor()
    for index, each in enumerate(inputs):
        extractor.input(f"in{index}", ncnn.Mat(each).clone())
    return np.array(extractor.extract("out0")[1])
