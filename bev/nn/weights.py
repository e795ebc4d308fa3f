"""Putting stored tensors into a network's modules."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from bev.errors import InputError
from bev.nn.images import Normalise

Network = TypeVar("Network", bound=nn.Module)


def rebuild(construct: Callable[[], Network], tensors: Mapping[str, Tensor]) -> Network:
    """A new network with these tensors, in evaluation mode. The caller's generator stays put."""
    with torch.random.fork_rng(devices=[]):
        network = construct()
    restore(network, tensors)
    return network.eval()


def restore(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load every tensor of the network, or refuse."""
    expected = network.state_dict()
    tensors = {**_implied(network), **tensors}
    for name in sorted({*expected, *tensors}):
        is_in_both = name in expected and name in tensors
        if not is_in_both or expected[name].shape != tensors[name].shape:
            raise InputError(f"the tensors do not fit the network, starting with '{name}'")
        if not tensors[name].isfinite().all():
            raise InputError(f"tensor '{name}' holds NaN or infinity")
    network.load_state_dict(tensors)


def transfer(
    network: nn.Module, tensors: Mapping[str, Tensor], skipping: tuple[str, ...] = ()
) -> float:
    """Copy the tensors that fit by name and shape, but for those under the prefixes `skipping`.

    Returns the share of the network's other values that was copied.
    """
    state = network.state_dict()
    wanted = {name: each for name, each in state.items() if not name.startswith(skipping)}
    fitting = {
        name: each
        for name, each in tensors.items()
        if name in wanted and wanted[name].shape == each.shape
    }
    network.load_state_dict(fitting, strict=False)
    copied = sum(each.numel() for each in fitting.values())
    return copied / sum(each.numel() for each in wanted.values())


def _implied(network: nn.Module) -> dict[str, Tensor]:
    """What a file means by leaving a tensor out."""
    tensors: dict[str, Tensor] = {}
    for name, module in network.named_modules():
        if isinstance(module, Normalise):
            # Format version 1 used ImageNet's statistics with every backbone.
            tensors |= Normalise().state_dict(prefix=f"{name}.")
        elif isinstance(module, nn.BatchNorm2d) and module.track_running_stats:
            # PyTorch has counted batches only since 0.4.1.
            tensors[f"{name}.num_batches_tracked"] = torch.tensor(0)
    return tensors
