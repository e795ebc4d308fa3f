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
    """Write STEM.param and STEM.bin, and return ncnn's and PyTorch's outputs for (channels, rows, columns) `inputs`."""
    converter = find_spec("pnnx")
    if converter is None or converter.origin is None or find_spec("ncnn") is None:
        raise InputError("exporting for ncnn needs two more packages: pip install ncnn pnnx")
    import ncnn

    tensors = tuple(torch.from_numpy(each[None]) for each in inputs)
    param, weights = stem.with_suffix(".param").absolute(), stem.with_suffix(".bin").absolute()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        expected = module.eval()(*tensors)[0].numpy()
        torch.jit.trace(module, tensors).save(f"{folder}/traced.pt")
        shapes = ",".join(str(list(each.shape)).replace(" ", "") for each in tensors)
        options = [f"inputshape={shapes}", "fp16=0", f"ncnnparam={param}", f"ncnnbin={weights}"]
        subprocess.run(
            [Path(converter.origin).with_name("pnnx"), "traced.pt", *options],
            cwd=folder,
            capture_output=True,
            check=False,
        )

    # The converter also reports success for graphs that ncnn cannot load.
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = (
        net.opt.use_bf16_storage
    ) = False
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise InputError(
            f"ncnn cannot load the converted {stem.name} network; this backbone may have an operator that it lacks"
        )
    extractor = net.create_extractor()
    for index, each in enumerate(inputs):
        extractor.input(f"in{index}", ncnn.Mat(each).clone())
    actual = np.array(extractor.extract("out0")[1])
    return actual if actual.shape == expected.shape else np.full_like(expected, np.inf), expected
