"""A network's tensors in a safetensors file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from bev.errors import InputError
from bev.io.files import write_bytes
from bev.nn.images import Normalise


def save_weights(
    path: Path, network: nn.Module, metadata: dict[str, str], half: bool = False
) -> None:
    """`half` stores the convolutions' kernels in 16 bits, which halves the file."""
    tensors = {
        name: tensor.detach()
        .to("cpu", torch.float16 if half and tensor.ndim >= 4 else tensor.dtype)
        .contiguous()
        for name, tensor in network.state_dict().items()
    }
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as stored:
            names = stored.keys()
            return {
                name: stored.get_tensor(name).clone() for name in names
            }, stored.metadata() or {}
    except safetensors.SafetensorError as error:
        raise InputError(f"not a safetensors file, or a truncated one ({error})") from None


def read_foreign(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors of a PyTorch checkpoint and the entries beside them, read without running any code that it holds."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged pickle can raise anything
        stored = None
    beside = stored if isinstance(stored, dict) else {}
    stored = beside.get("state_dict", stored)
    if (
        not isinstance(stored, dict)
        or not stored
        or not all(isinstance(each, Tensor) for each in stored.values())
    ):
        raise InputError(
            "not a weights file: expected .safetensors, .onnx, or a PyTorch checkpoint of plain tensors"
        )
    return {str(name).removeprefix("module."): tensor for name, tensor in stored.items()}, beside


def restore(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load every tensor of the network, or refuse."""
    expected = network.state_dict()
    tensors = {**_implied(network), **tensors}
    for name in sorted({*expected, *tensors}):
        if (
            name not in expected
            or name not in tensors
            or expected[name].shape != tensors[name].shape
        ):
            raise InputError(f"the tensors do not fit the network, starting with '{name}'")
        if not tensors[name].isfinite().all():
            raise InputError(f"tensor '{name}' holds NaN or infinity")
    network.load_state_dict(tensors)


def _implied(network: nn.Module) -> dict[str, Tensor]:
    """What a file means by leaving a tensor out."""
    tensors: dict[str, Tensor] = {}
    for name, module in network.named_modules():
        if isinstance(module, Normalise):  # format version 1 used ImageNet's with every backbone
            tensors |= Normalise().state_dict(prefix=f"{name}.")
        elif (
            isinstance(module, nn.BatchNorm2d) and module.track_running_stats
        ):  # PyTorch counts since 0.4.1
            tensors[f"{name}.num_batches_tracked"] = torch.tensor(0)
    return tensors


def transfer(
    network: nn.Module, tensors: Mapping[str, Tensor], skipping: tuple[str, ...] = ()
) -> float:
    """Copy the tensors that fit by name and shape, but for the prefixes `skipping`. Return their share of the rest."""
    own = {
        name: each for name, each in network.state_dict().items() if not name.startswith(skipping)
    }
    fitting = {
        name: each
        for name, each in tensors.items()
        if name in own and own[name].shape == each.shape
    }
    network.load_state_dict(fitting, strict=False)
    return sum(each.numel() for each in fitting.values()) / sum(
        each.numel() for each in own.values()
    )
