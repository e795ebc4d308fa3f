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
from bev.files import write_arrays
from bev.geometry.columns import ColumnTables
from bev.geometry.views import INTERPOLATIONS
from bev.liftsplat.network import LiftSplat
from bev.runtime.card import Card
from bev.runtime.sights import Placement


class _Lift(nn.Module):
    def __init__(self, network: LiftSplat) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, cues: Tensor | None = None) -> Tensor:
        normalise = self.network.normalise
        depth, features, _ = self.network.encoder(
            image * normalise.gain[None, :, None, None] + normalise.offset[None, :, None, None], cues
        )
        return torch.cat([self.network.encoder.point_weights(depth, axis=1), features], dim=1)


def export_ncnn(network: LiftSplat, card: Card, placement: Placement, images: Array, folder: Path) -> float:
    """Return the larger relative error of the two networks on these view images."""
    config, cues = card.config, np.ascontiguousarray(placement.cues.transpose(0, 3, 1, 2))
    lift_inputs = [
        np.ascontiguousarray(images[0].transpose(2, 0, 1), np.float32),
        *[cues[0]] * (config.model.network == "fast"),
    ]
    pillars = np.random.default_rng(0).normal(0, 0.3, (config.model.channels, *config.grid.shape)).astype(np.float32)
    outputs = (
        to_ncnn(_Lift(network), lift_inputs, folder / "lift"),
        to_ncnn(network.decoder, [pillars], folder / "decode"),
    )
    sights = placement.sights
    coverages = [Placement([sight], {}).coverage for sight in sights]
    arrays = {
        "cameras": [sight.name for sight in sights],
        "sizes": [sight.source.size for sight in sights],
        "shrinks": [sight.shrink for sight in sights],
        "pixels": [sight.resample.source_pixels() for sight in sights],
        "interpolation": INTERPOLATIONS[config.image.interpolation],
        "cues": cues,
        "bins": config.model.bins,
        "grid_shape": config.grid.shape,
        "outputs": [*card.classes, *["cost"] * (network.shoot is not None)],
        "seen": [coverage.seen for coverage in coverages],
        "too_near": [coverage.blind for coverage in coverages],
        "metadata": json.dumps(card.metadata()),
    }
    tables = ColumnTables.of(placement.cells, config.grid.count)._asdict()
    write_arrays(folder / "rig.npz", arrays | tables, compress=True)
    return float(np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in outputs]))
