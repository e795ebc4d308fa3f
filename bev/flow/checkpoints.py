"""Opening our FlowNet weights, and checkpoints of ClementPinard/FlowNetPytorch."""

from pathlib import Path
from typing import Any

from torch import Tensor

from bev.errors import InputError
from bev.flow.config import FlowConfig, FlowNetConfig
from bev.flow.metadata import architecture_of, flow_metadata
from bev.flow.network import FlowNet
from bev.io.documents import convert
from bev.io.model_files import open_weights
from bev.io.weights import Checkpoint
from bev.nn.weights import rebuild

_OUR_NAMES = {
    "conv1": "quarter.0",
    "conv2": "quarter.1",
    "conv3": "eighth",
    "conv_redir": "redirect",
    "conv3_1": "contract.0",
    "predict_flow2": "head",
    **{f"conv{level}": f"contract.{level - 3}.0" for level in (4, 5, 6)},
    **{f"conv{level}_1": f"contract.{level - 3}.1" for level in (4, 5, 6)},
    **{f"predict_flow{6 - index}": f"expand.{index}.predict" for index in range(4)},
    **{f"deconv{5 - index}": f"expand.{index}.features" for index in range(4)},
    **{f"upsampled_flow{6 - index}_to_{5 - index}": f"expand.{index}.carry" for index in range(4)},
}
# RGB. Its released weights were trained with this, and its run_inference.py uses it for every
# checkpoint. Its training script has had the reverse since January 2020 (commit 53248d1).
_RELEASED_MEAN = (0.411, 0.432, 0.45)


def open_flownet(weights: str | Path) -> tuple[FlowNet, dict[str, str]]:
    """The network, in evaluation mode, and its metadata."""
    return open_weights(weights, flownet_of)


def flownet_of(checkpoint: Checkpoint) -> tuple[FlowNet, dict[str, str]]:
    """As `open_flownet`, from a file that is already read."""
    if checkpoint.foreign is None:
        tensors = checkpoint.tensors
        metadata = checkpoint.metadata
    else:
        tensors = _renamed(checkpoint.tensors)
        theirs = _their_network(checkpoint.tensors, checkpoint.foreign)
        metadata = flow_metadata("a checkpoint of FlowNetPytorch", FlowConfig(), theirs)
    architecture = architecture_of(metadata)
    return rebuild(lambda: FlowNet(architecture), tensors), metadata


def _renamed(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in stored.items():
        layer, _, rest = name.partition(".")
        if layer not in _OUR_NAMES:
            raise InputError("a PyTorch checkpoint, but not one of FlowNetPytorch")
        if layer.startswith("deconv"):
            rest = rest.removeprefix("0.")
        tensors[f"{_OUR_NAMES[layer]}.{rest}"] = tensor
    return tensors


def _their_network(stored: dict[str, Tensor], beside: dict[str, Any]) -> FlowNetConfig:
    settings = {
        "network": "C" if "conv_redir.0.weight" in stored else "S",
        "width": 1,
        "batch_norm": "conv1.1.weight" in stored,
        "reach": 20,
        "stride": 2,
        "cosine": False,
        "unit": beside.get("div_flow", 20),
        "pyramid": False,
        "mean": beside.get("mean", _RELEASED_MEAN),
    }
    return convert(settings, FlowNetConfig)
