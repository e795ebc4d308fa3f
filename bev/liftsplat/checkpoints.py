"""Opening our weights files, and checkpoints of the original Lift-Splat-Shoot code."""

from pathlib import Path
from typing import get_args

import torch
from msgspec.structs import replace
from torch import Tensor

from bev.errors import InputError, unknown
from bev.geometry.grid import Grid
from bev.geometry.stock_rigs import nuscenes_rig
from bev.io.weights import read_foreign, read_weights, restore
from bev.liftsplat.config import Padding, load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LiftSplat

# Prefixes of the original's tensor names, and ours. The first match counts; None drops the tensor.
_OUR_NAMES = {
    "camencode.trunk._conv_head": None,
    "camencode.trunk._bn1": None,
    "camencode.trunk._fc": None,
    "camencode.trunk": "encoder.trunk",
    "camencode.up1.conv.3": "encoder.refine.0",
    "camencode.up1.conv.4": "encoder.refine.1",
    "camencode.up1.conv": "encoder.join.block",
    "camencode.depthnet": "encoder.head",
    "bevencode.conv1": "decoder.stem.0",
    "bevencode.bn1": "decoder.stem.1",
    "bevencode.up1.conv.3": "decoder.refine.0",
    "bevencode.up1.conv.4": "decoder.refine.1",
    "bevencode.up1.conv": "decoder.join.block",
    "bevencode.up2.1": "decoder.enlarge.block.0",
    "bevencode.up2.2": "decoder.enlarge.block.1",
    "bevencode.up2.4": "decoder.head",
    "bevencode": "decoder",
}


def open_network(path: Path) -> tuple[LiftSplat, ModelMetadata]:
    """The network of a weights file, on the CPU and in evaluation mode."""
    tensors, metadata = read_checkpoint(path)
    with torch.random.fork_rng(
        devices=[]
    ):  # the initial values are overwritten; the caller's generator stays
        network = LiftSplat(metadata.config)
    restore(network, tensors)
    return network.eval(), metadata


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], ModelMetadata]:
    """The tensors under our names, and their metadata.

    Nothing in a checkpoint of the original code tells its padding. It gets that of the efficientnet-pytorch
    that the code pins, unless it has an entry `padding` beside its `state_dict`.
    """
    if path.suffix.lower() == ".safetensors":
        tensors, metadata = read_weights(path)
        return tensors, ModelMetadata.from_entries(metadata)
    stored, beside = read_foreign(path)
    padding = beside.get("padding", "symmetric")
    if padding not in get_args(Padding):
        raise unknown("padding", str(padding), get_args(Padding))
    return _from_original(stored, padding)


def _from_original(
    stored: dict[str, Tensor], padding: Padding
) -> tuple[dict[str, Tensor], ModelMetadata]:
    if not {"dx", "bx", "nx", "frustum", "bevencode.up2.4.bias"} <= stored.keys():
        raise InputError("a PyTorch checkpoint, but not one of the original Lift-Splat-Shoot code")
    steps, centres, counts = (stored[name].tolist() for name in ("dx", "bx", "nx"))
    if steps[0] != steps[1] or counts[2] != 1 or len(stored["bevencode.up2.4.bias"]) != 1:
        raise InputError(
            "only checkpoints with square cells, one height level and one class can be read"
        )
    x, y, z = (
        (round(centre - step / 2, 4), round(centre + step * (count - 0.5), 4))
        for step, centre, count in zip(steps, centres, counts, strict=True)
    )
    frustum, preset = stored["frustum"], load_config("lss")
    last_column, last_row, farthest = frustum[-1, -1, -1].tolist()
    config = replace(
        preset,
        classes=("vehicle",),
        grid=Grid(x, y, z, round(steps[0], 6)),
        image=replace(preset.image, size=(round(last_column) + 1, round(last_row) + 1)),
        model=replace(
            preset.model,
            depth=(float(frustum[0, 0, 0, 2]), farthest),
            bins=len(frustum),
            padding=padding,
        ),
    )
    tensors = {}
    for name, tensor in stored.items():
        prefix = next((prefix for prefix in _OUR_NAMES if name.startswith(prefix + ".")), "")
        if ours := _OUR_NAMES.get(prefix):
            tensors[ours + name.removeprefix(prefix)] = tensor
    return tensors, ModelMetadata(
        config, nuscenes_rig(), "a checkpoint of the original Lift-Splat-Shoot code"
    )
