"""The network that a training run starts from."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from torch import Tensor

from bev.errors import InputError, notice
from bev.io.model_files import find_weights, open_weights
from bev.liftsplat.checkpoints import contents_of
from bev.liftsplat.config import Config, ModelConfig
from bev.liftsplat.decode import CELLS_A_PIXEL, FastDecoder
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.parts import OUR_PARTS, Parts, build_network
from bev.nn.backbones import full_name
from bev.nn.weights import transfer

_LEAST_SHARE = 0.1  # of the weights that are wanted; under it, the file is taken for a mistake


def with_padding_of(weights: str | Path, config: Config) -> Config:
    """The config for going on from `weights`, if any. Those with `same` padding keep it."""
    if not weights or not config.model.start_backbone or config.model.padding == "same":
        return config
    theirs = open_weights(weights, contents_of)[1].config
    if not _is_same_backbone(theirs.model, config.model) or theirs.model.padding != "same":
        return config
    image = replace(config.image, interpolation=theirs.image.interpolation)
    return replace(config, image=image, model=replace(config.model, padding="same"))


def starting_network(
    metadata: ModelMetadata, start: str | Path, resumes: bool, parts: Parts = OUR_PARTS
) -> LiftSplat:
    """A new network, with what fits of the weights `start`. A run that resumes loads its own.

    A backbone comes whole from one place: from `start` if that has the same one, else from its
    pretrained weights.
    """
    model = metadata.config.model
    if resumes or not start:
        return build_network(metadata, parts, model.pretrained and not resumes)
    path = find_weights(start)
    tensors, earlier = open_weights(path, contents_of)
    theirs = earlier.config.model
    misfit = InputError(
        f"{path}: its `{theirs.network}` network does not fit this config; use its preset"
    )
    if theirs.network != model.network:
        raise misfit

    has_same_lift = bool(parts.lift) == ("lift" in earlier.own_parts)
    keeps_backbone = model.start_backbone and has_same_lift and _is_same_backbone(theirs, model)
    network = build_network(metadata, parts, model.pretrained and not keeps_backbone)
    skipped = () if keeps_backbone else _backbone_prefixes(network)
    share = transfer(network, _rearranged(tensors, earlier, network, metadata), skipped)
    if not share or (share < _LEAST_SHARE and not parts.names):
        raise misfit

    aside = "" if keeps_backbone else ", backbone aside"
    notice(f"Starting from {path}: {math.floor(100 * share)}% of the weights fit{aside}.")
    if not keeps_backbone and not parts.lift:
        source = "pretrained" if model.pretrained else "random"
        notice(f"{model.backbone} starts from {source} weights.")
    elif keeps_backbone and theirs.padding != model.padding:
        notice(
            f"{path} has `{theirs.padding}` padding, and this run `{model.padding}`; "
            "see model.padding."
        )
    return network


def _is_same_backbone(theirs: ModelConfig, ours: ModelConfig) -> bool:
    if theirs.backbone == ours.backbone:
        return True
    are_timms = theirs.network == ours.network == "fast"
    return are_timms and full_name(theirs.backbone) == full_name(ours.backbone)


def _backbone_prefixes(network: LiftSplat) -> tuple[str, ...]:
    """Of the backbone's tensors, and of the colour normalisation that goes with them."""
    modules = (getattr(network.lift, "backbone", None), network.normalise)
    return tuple(f"{name}." for name, module in network.named_modules() if module in modules)


def _rearranged(
    tensors: dict[str, Tensor], theirs: ModelMetadata, network: LiftSplat, ours: ModelMetadata
) -> dict[str, Tensor]:
    """The earlier tensors, with each output layer's rows moved to where this network has them."""
    rows_a_map = CELLS_A_PIXEL if isinstance(network.decoder, FastDecoder) else 1
    # For each output layer: what its rows meant, what they mean now, and the rows of each.
    layers: dict[str, Any] = {
        "decoder.head": (_map_names(theirs), _map_names(ours), rows_a_map),
        "lift.classify": (theirs.classes, ours.classes, 1),
        "lift.depth": (_bin_depths(theirs), _bin_depths(ours), 1),
    }
    rearranged = dict(tensors)
    for name, own in network.state_dict().items():
        layer = name.rpartition(".")[0]
        if layer not in layers or name not in tensors or own.shape[1:] != tensors[name].shape[1:]:
            continue
        has_same_heads = theirs.own_parts == ours.own_parts and own.shape == tensors[name].shape
        start = tensors[name] if has_same_heads and layers[layer][0] == layers[layer][1] else own
        rearranged[name] = _matched_rows(start, tensors[name], *layers[layer])
    return rearranged


def _map_names(metadata: ModelMetadata) -> list[str]:
    return [*metadata.classes, "cost"] if metadata.learned.templates else list(metadata.classes)


def _bin_depths(metadata: ModelMetadata) -> list[float]:
    return metadata.config.model.depths.round(3).tolist()


def _matched_rows(
    own: Tensor, earlier: Tensor, theirs: Sequence[Any], ours: Sequence[Any], rows: int
) -> Tensor:
    merged = own.clone()
    for place, meaning in enumerate(ours):
        if meaning in theirs:
            first = theirs.index(meaning) * rows
            merged[place * rows : (place + 1) * rows] = earlier[first : first + rows]
    return merged
