"""The network that a training run starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from torch import Tensor

from bev.errors import InputError, concerning, notice
from bev.io.model_files import find_weights
from bev.io.weights import transfer
from bev.liftsplat.checkpoints import open_network, read_checkpoint
from bev.liftsplat.config import Config, ModelConfig
from bev.liftsplat.network import LiftSplat
from bev.nn.backbones import full_name

_LEAST_SHARE = 0.1  # of the weights that are wanted; under it, the file is taken for a mistake
_CELLS_A_PIXEL = 4  # channels of `fast`'s head for each map


def with_padding_of(weights: str | Path, config: Config) -> Config:
    """The config for going on from `weights`, if any: those trained with `same` padding keep it, and their pixels."""
    if not weights or config.model.network != "lss" or not config.model.start_backbone:
        return config
    with concerning(path := find_weights(weights)):
        theirs = read_checkpoint(path)[1].config
    if not _is_same_backbone(theirs.model, config.model) or theirs.model.padding != "same":
        return config
    image = replace(config.image, interpolation=theirs.image.interpolation)
    return replace(config, image=image, model=replace(config.model, padding=theirs.model.padding))


def starting_network(config: Config, start: str | Path, resumes: bool) -> LiftSplat:
    """A new network, with what fits of the weights `start`. A run that resumes will load its own.

    A backbone comes whole from one place: from `start` if that has the same one, else from its pretrained weights.
    """
    if resumes or not start:
        return LiftSplat(config, config.model.pretrained and not resumes)
    with concerning(path := find_weights(start)):
        earlier, metadata = open_network(path)
    theirs = metadata.config.model
    misfit = InputError(
        f"{path}: its `{theirs.network}` network does not fit this config; use its preset"
    )
    if theirs.network != config.model.network:
        raise misfit
    keeps_backbone = config.model.start_backbone and _is_same_backbone(theirs, config.model)
    network = LiftSplat(config, config.model.pretrained and not keeps_backbone)
    share = transfer(
        network,
        _tensors_for(network, earlier),
        () if keeps_backbone else _backbone_prefixes(network),
    )
    if share < _LEAST_SHARE:
        raise misfit
    notice(
        f"Starting from {path}: {share:.0%} of the weights fit{'' if keeps_backbone else ', backbone aside'}."
    )
    if not keeps_backbone:
        notice(
            f"{config.model.backbone} starts from {'pretrained' if config.model.pretrained else 'random'} weights."
        )
    elif theirs.network == "lss" and theirs.padding != config.model.padding:
        notice(
            f"{path} has `{theirs.padding}` padding, and this run `{config.model.padding}`; see model.padding."
        )
    return network


def _is_same_backbone(theirs: ModelConfig, ours: ModelConfig) -> bool:
    if theirs.network == ours.network == "fast":
        return full_name(theirs.backbone) == full_name(ours.backbone)
    return theirs.backbone == ours.backbone


def _backbone_prefixes(network: LiftSplat) -> tuple[str, ...]:
    """Of the names of the backbone's tensors, and of the colour normalisation that goes with them."""
    parts = (network.encoder.backbone, network.normalise)
    return tuple(f"{name}." for name, module in network.named_modules() if module in parts)


def _tensors_for(network: LiftSplat, earlier: LiftSplat) -> dict[str, Tensor]:
    """The earlier tensors, with each output layer's rows moved to where this network has them."""
    tensors = earlier.state_dict()
    theirs = earlier.config
    ours = network.config
    if ours.model.network == "lss":
        if theirs.classes == ours.classes:
            return tensors
        return {name: each for name, each in tensors.items() if not name.startswith("decoder.head")}
    outputs: dict[str, Any] = {
        "decoder.head": (_map_names(theirs), _map_names(ours), _CELLS_A_PIXEL),
        "encoder.classify": (theirs.classes, ours.classes, 1),
        "encoder.depth": (
            theirs.model.depths.round(3).tolist(),
            ours.model.depths.round(3).tolist(),
            1,
        ),
    }
    for name, own in network.state_dict().items():
        layer = name.rpartition(".")[0]
        if layer in outputs and own.shape[1:] == tensors[name].shape[1:]:
            tensors[name] = _matched_rows(own, tensors[name], *outputs[layer])
    return tensors


def _map_names(config: Config) -> list[str]:
    return [*config.classes, "cost"] if config.loss.plan else list(config.classes)


def _matched_rows(
    own: Tensor, earlier: Tensor, theirs: Sequence[Any], ours: Sequence[Any], each: int
) -> Tensor:
    merged = own.clone()
    for row, name in enumerate(ours):
        if name in theirs:
            merged[row * each : (row + 1) * each] = earlier[theirs.index(name) * each :][:each]
    return merged
