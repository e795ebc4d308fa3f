"""The network for one fixed rig: two ncnn networks, and the tables that join them.

ncnn has neither batches nor a gather, so the splat runs in NumPy; tools/ncnn_example.py shows how.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bev.arrays import Array
from bev.errors import InputError
from bev.export.ncnn_files import to_ncnn
from bev.geometry.views import INTERPOLATIONS
from bev.io.files import write_arrays
from bev.liftsplat.columns import ColumnTables
from bev.liftsplat.heads import MAP, PLAN
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LiftSplat
from bev.liftsplat.onnx_engine import RAY_FEATURES
from bev.liftsplat.virtual_cameras import FrustumGeometry

_PILLAR_DEVIATION = 0.3  # of the made-up pillars on which the decoder is checked


class _Lift(nn.Module):
    """One view's planes -> its points' weights, then its features."""

    def __init__(self, network: LiftSplat) -> None:
        super().__init__()
        self.normalise = network.normalise
        self.lift = network.lift

    def forward(self, image: Tensor, ray_features: Tensor | None = None) -> Tensor:
        gain = self.normalise.gain[None, :, None, None]
        offset = self.normalise.offset[None, :, None, None]
        lifted = self.lift(image * gain + offset, ray_features)
        alpha = self.lift.point_weights(lifted["depth_logits"], axis=1)
        return torch.cat([alpha, lifted["features"]], dim=1)


def export_ncnn(
    network: LiftSplat,
    metadata: ModelMetadata,
    frustums: FrustumGeometry,
    images: Array,
    folder: Path,
) -> float:
    """Return the larger relative error of the two networks on these view images."""
    if own_heads := set(network.heads) - {MAP, PLAN}:
        raise InputError(
            f"ncnn's script cannot run your head '{min(own_heads)}'; export to .onnx instead"
        )
    config = metadata.config
    ray_features = np.ascontiguousarray(frustums.ray_features.transpose(0, 3, 1, 2))
    lift_inputs = [np.ascontiguousarray(images[0].transpose(2, 0, 1), np.float32)]
    if network.lift.uses_rays:
        lift_inputs.append(ray_features[0])
    shape = (config.model.channels, *config.grid.shape)
    pillars = np.random.default_rng(0).normal(0, _PILLAR_DEVIATION, shape).astype(np.float32)
    lift_error = _relative_error(*to_ncnn(_Lift(network), lift_inputs, folder / "lift"))
    decoder_error = _relative_error(*to_ncnn(network.decoder, [pillars], folder / "decode"))

    virtuals = frustums.virtuals
    coverages = [FrustumGeometry([virtual], {}).coverage for virtual in virtuals]
    arrays = {
        "cameras": [virtual.name for virtual in virtuals],
        "sizes": [virtual.source.size for virtual in virtuals],
        "shrinks": [virtual.shrink for virtual in virtuals],
        "pixels": [virtual.resample.source_pixels() for virtual in virtuals],
        "interpolation": INTERPOLATIONS[config.image.interpolation],
        RAY_FEATURES: ray_features,
        "bins": config.model.bins,
        "grid_shape": config.grid.shape,
        "outputs": [*metadata.classes, "cost"] if network.shoot else list(metadata.classes),
        "seen": [coverage.seen for coverage in coverages],
        "too_near": [coverage.blind for coverage in coverages],
        "metadata": json.dumps(metadata.entries()),
    }
    tables = ColumnTables.of(frustums.cells, config.grid.count)._asdict()
    write_arrays(folder / "rig.npz", arrays | tables, compress=True)
    return float(np.max([lift_error, decoder_error]))


def _relative_error(actual: Array, expected: Array) -> float:
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
