"""The network that a training run starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from bev.errors import InputError, concerning, notice
from bev.liftsplat.checkpoints import open_network
from bev.liftsplat.network import LiftSplat
from bev.nn.weights import transfer
from bev.runtime.config import Config
from bev.runtime.model import find_weights


def starting_network(config: Config, start: str | Path, resumes: bool) -> LiftSplat:
    """A new network, with what fits of the weights `start`. A run that resumes will load its own."""
    network = LiftSplat(config, config.model.pretrained and not resumes and not (start and config.model.start_backbone))
    if start and not resumes:
        _start_from(network, find_weights(start))
    return network


def _start_from(network: LiftSplat, path: Path) -> None:
    with concerning(path):
        earlier, card = open_network(path)
    tensors, config = earlier.state_dict(), network.config
    if config.model.network == card.config.model.network == "fast":
        # Keep the outputs that both have: a map of the head is four channels, one for each cell of its pixel.
        theirs, ours = ([*each.classes, *["cost"] * (each.loss.plan > 0)] for each in (card.config, config))
        outputs: dict[str, Any] = {
            "decoder.head": (theirs, ours, 4),
            "encoder.classify": (card.classes, config.classes, 1),
        }
        outputs["encoder.depth"] = (*(each.model.depths.round(3).tolist() for each in (card.config, config)), 1)
        for name, own in network.state_dict().items():
            if (layer := name.rpartition(".")[0]) in outputs and own.shape[1:] == tensors[name].shape[1:]:
                tensors[name] = _matched_rows(own, tensors[name], *outputs[layer])
    elif card.classes != config.classes:
        tensors = {name: each for name, each in tensors.items() if not name.startswith("decoder.head")}
    share = transfer(network, tensors, skipping=() if config.model.start_backbone else ("encoder.unet.encoder",))
    if share < 0.1:
        raise InputError(f"{path}: its `{card.config.model.network}` network does not fit this config; use its preset")
    notice(f"Starting from {path}: {share:.0%} of the weights fit.")


def _matched_rows(own: Tensor, earlier: Tensor, theirs: Sequence[Any], ours: Sequence[Any], each: int) -> Tensor:
    merged = own.clone()
    for row, name in enumerate(ours):
        if name in theirs:
            merged[row * each : (row + 1) * each] = earlier[theirs.index(name) * each :][:each]
    return merged
