"""A network's tensors in a file: our safetensors, or another project's PyTorch checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from bev.errors import InputError
from bev.io.files import write_bytes


@dataclass(frozen=True)
class Checkpoint:
    """What a weights file holds.

    Attributes:
        tensors: By their names in the file.
        metadata: Our text entries. Another project's checkpoint has none.
        foreign: The entries beside another project's `state_dict`. None for a safetensors file.
    """

    tensors: dict[str, Tensor]
    metadata: dict[str, str]
    foreign: dict[str, Any] | None = None


def save_weights(
    path: Path, network: nn.Module, metadata: dict[str, str], half: bool = False
) -> None:
    """`half` stores the convolutions' kernels in 16 bits, which halves the file."""
    tensors = {}
    for name, tensor in network.state_dict().items():
        is_kernel = tensor.ndim >= 4
        dtype = torch.float16 if half and is_kernel else tensor.dtype
        # Copied, since safetensors refuses the shared memory of a module that is used twice.
        tensors[name] = tensor.detach().to("cpu", dtype, copy=True).contiguous()
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of a safetensors file."""
    try:
        with safetensors.safe_open(path, "pt") as stored:
            names = stored.keys()
            tensors = {name: stored.get_tensor(name).clone() for name in names}
            return tensors, stored.metadata() or {}
    except safetensors.SafetensorError as error:
        raise InputError(f"not a safetensors file, or a truncated one ({error})") from None


def read_foreign(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors of a PyTorch checkpoint and the entries beside them. No code in it is run."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged pickle can raise anything
        stored = None
    entries = stored if isinstance(stored, dict) else {}
    state = entries.get("state_dict", stored)
    if not _is_state_dict(state):
        raise InputError(
            "not a weights file: expected .safetensors, .onnx, "
            "or a PyTorch checkpoint of plain tensors"
        )
    tensors = {str(name).removeprefix("module."): tensor for name, tensor in state.items()}
    return tensors, entries


def _is_state_dict(state: object) -> bool:
    if not isinstance(state, dict) or not state:
        return False
    return all(isinstance(each, Tensor) for each in state.values())
