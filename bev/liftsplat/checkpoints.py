"""Opening our weights files, and checkpoints of the original Lift-Splat-Shoot code."""

from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from msgspec.structs import replace
from torch import Tensor

from bev.errors import InputError, unknown
from bev.geometry.grid import Grid
from bev.geometry.stock_rigs import nuscenes_rig
from bev.io.model_files import open_weights
from bev.io.weights import Checkpoint
from bev.liftsplat.config import Padding, load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.parts import LOSS, Parts, build_network
from bev.nn.images import Normalise
from bev.nn.weights import rebuild

# Prefixes of format version 1's tensor names, and today's.
_SINCE_VERSION_1 = {"encoder": "lift", "shoot": "heads.plan.shoot"}

# Prefixes of the original's tensor names, and ours. The first match counts; None drops the tensor.
_OUR_NAMES = {
    "camencode.trunk._conv_head": None,
    "camencode.trunk._bn1": None,
    "camencode.trunk._fc": None,
    "camencode.trunk": "lift.trunk",
    "camencode.up1.conv.3": "lift.refine.0",
    "camencode.up1.conv.4": "lift.refine.1",
    "camencode.up1.conv": "lift.join.block",
    "camencode.depthnet": "lift.head",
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


def open_network(
    weights: str | Path, parts: Parts | str | None = None
) -> tuple[LiftSplat, ModelMetadata]:
    """The network of a weights file, on the CPU and in evaluation mode."""
    return open_weights(weights, lambda checkpoint: network_of(checkpoint, parts))


def network_of(
    checkpoint: Checkpoint, parts: Parts | str | None = None
) -> tuple[LiftSplat, ModelMetadata]:
    """As `open_network`. Parts that the weights were not trained with are passed over."""
    tensors, metadata = contents_of(checkpoint)
    given = Parts.of(parts).only(metadata.own_parts)
    if missing := [name for name in metadata.own_parts if name not in (*given.names, LOSS)]:
        raise InputError(
            f"these weights were trained with your own {' and '.join(missing)}, and a weights file "
            "holds no code; name it with --parts FILE.py:NAME (in Python, `parts=`)"
        )
    return rebuild(lambda: build_network(metadata, given), tensors), metadata


def contents_of(checkpoint: Checkpoint) -> tuple[dict[str, Tensor], ModelMetadata]:
    """The tensors under today's names, and their metadata.

    Nothing in a checkpoint of the original code tells its padding. It gets that of the
    efficientnet-pytorch that the code pins, unless it has an entry `padding` beside `state_dict`.
    """
    if checkpoint.foreign is None:
        return migrated(checkpoint.tensors), ModelMetadata.from_entries(checkpoint.metadata)
    padding = checkpoint.foreign.get("padding", "symmetric")
    if padding not in get_args(Padding):
        raise unknown("padding", str(padding), get_args(Padding))
    metadata = _describe_original(checkpoint.tensors, padding)
    return migrated(_renamed(checkpoint.tensors, _OUR_NAMES, keep_others=False)), metadata


def migrated(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Version 1's tensors as today's. It normalised by ImageNet's statistics, and stored none."""
    imagenet = Normalise().state_dict(prefix="normalise.")
    return imagenet | _renamed(tensors, _SINCE_VERSION_1, keep_others=True)


def _renamed(
    tensors: Mapping[str, Tensor], prefixes: Mapping[str, str | None], keep_others: bool
) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        old = next((prefix for prefix in prefixes if name.startswith(f"{prefix}.")), None)
        if old is None:
            if keep_others:
                renamed[name] = tensor
        elif new := prefixes[old]:
            renamed[new + name.removeprefix(old)] = tensor
    return renamed


def _describe_original(stored: Mapping[str, Tensor], padding: Padding) -> ModelMetadata:
    """The `lss` preset, with the grid and the frustum that the checkpoint's buffers give."""
    if not {"dx", "bx", "nx", "frustum", "bevencode.up2.4.bias"} <= stored.keys():
        raise InputError("a PyTorch checkpoint, but not one of the original Lift-Splat-Shoot code")
    steps = stored["dx"].tolist()
    first_centres = stored["bx"].tolist()
    counts = stored["nx"].tolist()
    if steps[0] != steps[1] or counts[2] != 1 or len(stored["bevencode.up2.4.bias"]) != 1:
        raise InputError(
            "only checkpoints with square cells, one height level and one class can be read"
        )
    x, y, z = (
        (round(centre - step / 2, 4), round(centre + step * (count - 0.5), 4))
        for step, centre, count in zip(steps, first_centres, counts, strict=True)
    )
    frustum = stored["frustum"]  # (bins, rows, columns, 3): u, v and depth
    last_u, last_v, farthest = frustum[-1, -1, -1].tolist()
    nearest = float(frustum[0, 0, 0, 2])
    preset = load_config("lss")
    config = replace(
        preset,
        classes=("vehicle",),
        grid=Grid(x, y, z, round(steps[0], 6)),
        image=replace(preset.image, size=(round(last_u) + 1, round(last_v) + 1)),
        model=replace(preset.model, depth=(nearest, farthest), bins=len(frustum), padding=padding),
    )
    trained_on = "a checkpoint of the original Lift-Splat-Shoot code"
    return ModelMetadata(config, nuscenes_rig(), trained_on)
