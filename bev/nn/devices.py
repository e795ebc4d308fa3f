"""Where a network runs."""

import torch

from bev.errors import InputError
from bev.ranks import local_rank


def pick_device(name: str | None = None) -> torch.device:
    """The named device; by default a GPU, if there is one.

    Under torchrun, `cuda` is the process's own.
    """
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"'{name}' is not a device; write cpu, cuda or cuda:1") from None
    if device.type != "cuda":
        return device
    index = local_rank() if device.index is None else device.index
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if index >= count:
        found = f"only {count}" if count else "no"
        raise InputError(f"the device is cuda:{index}, but PyTorch finds {found} GPU")
    return torch.device("cuda", index)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
