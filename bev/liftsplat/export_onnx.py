"""The bird's-eye-view network as one ONNX file."""

import json
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from bev.arrays import Array
from bev.export.onnx_file import finish, to_onnx
from bev.export.quantise import quantise
from bev.liftsplat.heads import Ego
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import ColumnTable, LiftSplat, Views
from bev.liftsplat.onnx_engine import frustum_inputs, padded_images
from bev.liftsplat.virtual_cameras import FrustumGeometry, VirtualCamera

_NO_EGO_STATE = np.full(3, np.nan, np.float32)
_FREE_AXES = {"slot_points": [1], "shared_slots": [0, 1]}  # their lengths depend on the rig


class _Graph(nn.Module):
    """The network's own `predict`, with plain tensors in and out."""

    def __init__(self, network: LiftSplat) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        images: Tensor,
        ray_features: Tensor,
        slot_points: Tensor,
        shared_slots: Tensor,
        cell_sources: Tensor,
        ego_state: Tensor,
    ) -> dict[str, Tensor]:
        table = ColumnTable(slot_points, shared_slots, cell_sources)
        return self.network.predict(Views(images, ray_features, table, Ego(ego_state[None])))


def export_onnx(
    network: LiftSplat,
    metadata: ModelMetadata,
    frustums: FrustumGeometry,
    views: int,
    calibration: Iterable[tuple[Array, FrustumGeometry]] | None,
) -> bytes:
    """The serialised model.

    Args:
        frustums: Those of the default rig, whose tables become the inputs' defaults.
        views: How many the graph has room for.
        calibration: View images and their frustums. With them, the convolutions are 8-bit.
    """

    def feed(images: Array, placed: FrustumGeometry) -> dict[str, Array]:
        inputs = {"images": padded_images(images, views), **frustum_inputs(placed, views)}
        return inputs | {"ego_state": _NO_EGO_STATE}

    width, height = metadata.image.size
    defaults = feed(np.zeros((views, height, width, 3), np.uint8), frustums)
    graph = _Graph(network)
    with torch.no_grad():
        output_names = list(graph(*map(torch.from_numpy, defaults.values())))
    # Tracing takes an axis of length 1 for a constant.
    traced = defaults | {
        "slot_points": np.pad(defaults["slot_points"], ((0, 0), (0, 1), (0, 0))),
        "shared_slots": np.pad(defaults["shared_slots"], (0, 1)),
    }
    model = to_onnx(graph, traced, output_names, _FREE_AXES)

    if calibration is not None:
        float_layers = tuple(f"network.lift.{name}" for name in network.lift.float_layers)
        feeds = (feed(*example) for example in calibration)
        model = quantise(model, feeds, lambda kernel: kernel.startswith(float_layers))

    entries = metadata.entries()
    entries["views"] = json.dumps([_describe(virtual) for virtual in frustums.virtuals])
    if network.shoot is not None:
        templates = network.shoot.templates.double().numpy().round(3)
        entries["templates"] = json.dumps(templates.tolist(), separators=(",", ":"))
    del defaults["images"]
    return finish(model, defaults, entries)


def _describe(virtual: VirtualCamera) -> dict[str, object]:
    """Enough for OpenCV alone to form the view."""
    camera = virtual.view.camera
    return {
        "camera": virtual.name,
        "intrinsics": camera.intrinsics.tolist(),
        "rotation": camera.rotation.tolist(),
    }
