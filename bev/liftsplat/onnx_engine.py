"""Running an exported network with onnxruntime, without PyTorch."""

import json
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.onnx_session import open_session
from bev.liftsplat.columns import ColumnTables
from bev.liftsplat.engine import Outputs
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.virtual_cameras import FrustumGeometry


def frustum_inputs(frustums: FrustumGeometry, capacity: int) -> dict[str, Array]:
    """The graph's inputs that depend on the rig, padded with views that reach no cell."""
    spare, count = capacity - len(frustums.virtuals), frustums.virtuals[0].config.grid.count
    if spare < 0:
        needed = len(frustums.virtuals)
        raise InputError(
            f"this export holds {capacity} views, and this rig needs {needed}; export with --views {needed}"
        )
    cells, ray_features = frustums.cells, frustums.ray_features
    if spare:
        padding = ((0, spare), (0, 0), (0, 0), (0, 0))
        cells, ray_features = (
            np.pad(cells, padding, constant_values=count),
            np.pad(ray_features, padding, mode="edge"),
        )
    return {"cues": ray_features, **ColumnTables.of(cells, count)._asdict()}


def padded_images(images: Array, capacity: int) -> Array:
    return (
        images
        if len(images) == capacity
        else np.pad(images, ((0, capacity - len(images)), (0, 0), (0, 0), (0, 0)))
    )


class OnnxEngine:
    def __init__(self, model: Path | bytes) -> None:
        self._session = session = open_session(model)
        metadata = session.get_modelmeta().custom_metadata_map
        self.metadata = ModelMetadata.from_entries(metadata)
        self.templates = (
            np.array(json.loads(metadata["templates"]), np.float32)
            if "templates" in metadata
            else None
        )
        self._capacity = session.get_inputs()[0].shape[0]
        self._optional = {entry.name for entry in session.get_overridable_initializers()}
        self._last: tuple[FrustumGeometry, dict[str, Array]] | None = None

    def __call__(
        self, images: Array, frustums: FrustumGeometry, ego_state: Array | None
    ) -> Outputs:
        last = self._last
        if last is None or last[0] is not frustums:
            inputs = frustum_inputs(frustums, self._capacity)
            self._last = last = (
                frustums,
                {name: value for name, value in inputs.items() if name in self._optional},
            )
        feed = {"images": padded_images(images, self._capacity), **last[1]}
        if ego_state is None or self.templates is None:
            return Outputs(*self._session.run(None, feed)[:2])
        return Outputs(*self._session.run(None, {**feed, "ego_state": ego_state}))

    def depth_probs(self, images: Array, frustums: FrustumGeometry) -> Array | None:
        return None
