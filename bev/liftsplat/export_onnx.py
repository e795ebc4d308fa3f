"""The bird's-eye-view network as one ONNX file."""

import json
from collections.abc import Iterable

import numpy as np
from torch import Tensor, nn

from bev.arrays import Array
from bev.export.onnx_file import finish, to_onnx
from bev.export.quantise import quantise
from bev.liftsplat.column_splat import column_splat
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.onnx_engine import frustum_inputs, padded_images
from bev.liftsplat.virtual_cameras import FrustumGeometry

_NO_EGO_STATE = np.full(3, np.nan, np.float32)
# Cheap layers whose outputs span too wide a range for 8 bits.
_FLOAT_LAYERS = (
    "encoder.embed_ray",
    "encoder.depth",
    "encoder.surface",
    "encoder.head",
    "encoder.trunk",
)


class _Graph(nn.Module):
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
    ) -> tuple[Tensor, ...]:
        network = self.network
        lifted = network.lift(images, ray_features)
        pillars = column_splat(
            network.encoder.point_weights(lifted.depth_logits, axis=3),
            lifted.features,
            slot_points,
            shared_slots,
            cell_sources,
        )
        maps = network.decode(pillars)
        if network.shoot is None:
            return (maps.logits[0].sigmoid(),)
        return (
            maps.logits[0].sigmoid(),
            maps.cost[0, 0],
            network.shoot(maps.cost, ego_state[None])[0],
        )


def export_onnx(
    network: LiftSplat,
    metadata: ModelMetadata,
    frustums: FrustumGeometry,
    views: int,
    calibration: Iterable[tuple[Array, FrustumGeometry]] | None,
) -> bytes:
    """`placement` gives the default tables. With `calibration`, view images and their placements, it is 8-bit."""

    def feed(images: Array, placed: FrustumGeometry) -> dict[str, Array]:
        return {
            "images": padded_images(images, views),
            **frustum_inputs(placed, views),
            "ego_state": _NO_EGO_STATE,
        }

    width, height = metadata.config.image.size
    defaults = feed(np.zeros((views, height, width, 3), np.uint8), frustums)
    # Tracing takes an axis of length 1 for a constant.
    traced = {**defaults, "shared_slots": np.pad(defaults["shared_slots"], (0, 1))}
    traced["slot_points"] = np.pad(defaults["slot_points"], ((0, 0), (0, 1), (0, 0)))
    outputs = ["probs"] if network.shoot is None else ["probs", "cost", "template_scores"]
    model = to_onnx(_Graph(network), traced, outputs, {"slot_points": [1], "shared_slots": [0, 1]})
    if calibration is not None:
        feeds = (feed(*example) for example in calibration)
        model = quantise(
            model, feeds, lambda kernel: kernel.removeprefix("network.").startswith(_FLOAT_LAYERS)
        )

    virtuals = [
        {
            "camera": s.name,
            "intrinsics": s.view.camera.intrinsics.tolist(),
            "rotation": s.view.camera.rotation.tolist(),
        }
        for s in frustums.virtuals
    ]
    entries = {**metadata.entries(), "views": json.dumps(virtuals)}
    if network.shoot is not None:
        entries["templates"] = json.dumps(
            network.shoot.templates.double().numpy().round(3).tolist(), separators=(",", ":")
        )
    del defaults["images"]
    return finish(model, defaults, entries)
