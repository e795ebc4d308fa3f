"""The bird's-eye-view network for one fixed rig: two ncnn networks, and the tables that join them.

ncnn has neither batches nor a gather, so the splat runs in NumPy; tools/ncnn_example.py shows how.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bev.arrays import Array
from bev.export.ncnn_files import to_ncnn
from bev.geometry.views import INTERPOLATIONS
from bev.io.files import write_arrays
from bev.liftsplat.columns import ColumnTables
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.virtual_cameras import FrustumGeometry


class _Lift(nn.Module):
    def __init__(self, network: LiftSplat) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, ray_features: Tensor | None = None) -> Tensor:
        normalise = self.network.normalise
        depth, features, _ = self.network.encoder(
            image * normalise.gain[None, :, None, None] + normalise.offset[None, :, None, None],
            ray_features,
        )
        return torch.cat([self.network.encoder.point_weights(depth, axis=1), features], dim=1)


def export_ncnn(
    network: LiftSplat,
    metadata: ModelMetadata,
    frustums: FrustumGeometry,
    images: Array,
    folder: Path,
) -> float:
    """Return the larger relative error of the two networks on these view images."""
    config, ray_features = (
        metadata.config,
        np.ascontiguousarray(frustums.ray_features.transpose(0, 3, 1, 2)),
    )
    lift_inputs = [
        np.ascontiguousarray(images[0].transpose(2, 0, 1), np.float32),
        *[ray_features[0]] * (config.model.network == "fast"),
    ]
    pillars = (
        np.random.default_rng(0)
        .normal(0, 0.3, (config.model.channels, *config.grid.shape))
        .astype(np.float32)
    )
    outputs = (
        to_ncnn(_Lift(network), lift_inputs, folder / "lift"),
        to_ncnn(network.decoder, [pillars], folder / "decode"),
    )
    virtuals = frustums.virtuals
    coverages = [FrustumGeometry([virtual], {}).coverage for virtual in virtuals]
    arrays = {
        "cameras": [virtual.name for virtual in virtuals],
        "sizes": [virtual.source.size for virtual in virtuals],
        "shrinks": [virtual.shrink for virtual in virtuals],
        "pixels": [virtual.resample.source_pixels() for virtual in virtuals],
        "interpolation": INTERPOLATIONS[config.image.interpolation],
        "cues": ray_features,
        "bins": config.model.bins,
        "grid_shape": config.grid.shape,
        "outputs": [*metadata.classes, *["cost"] * (network.shoot is not None)],
        "seen": [coverage.seen for coverage in coverages],
        "too_near": [coverage.blind for coverage in coverages],
        "metadata": json.dumps(metadata.entries()),
    }
    tables = ColumnTables.of(frustums.cells, config.grid.count)._asdict()
    write_arrays(folder / "rig.npz", arrays | tables, compress=True)
    return float(
        np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in outputs])
    )
