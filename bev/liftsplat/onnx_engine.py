"""Running an exported network with onnxruntime, without PyTorch."""

import json
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.onnx_session import open_session
from bev.liftsplat.columns import ColumnTables
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.virtual_cameras import FrustumGeometry

RAY_FEATURES = "cues"  # the graph's name for them


def frustum_inputs(frustums: FrustumGeometry, capacity: int) -> dict[str, Array]:
    """The graph's inputs that depend on the rig, padded with views that reach no cell."""
    needed = len(frustums.virtuals)
    if needed > capacity:
        raise InputError(
            f"this export holds {capacity} views, and this rig needs {needed}; "
            f"export with --views {needed}"
        )
    cell_count = frustums.config.grid.count
    cells = frustums.cells
    ray_features = frustums.ray_features
    if needed < capacity:
        cells = np.pad(cells, _more_views(capacity - needed), constant_values=cell_count)
        ray_features = np.pad(ray_features, _more_views(capacity - needed), mode="edge")
    return {RAY_FEATURES: ray_features, **ColumnTables.of(cells, cell_count)._asdict()}


def padded_images(images: Array, capacity: int) -> Array:
    """With black views, up to `capacity`."""
    spare = capacity - len(images)
    return np.pad(images, _more_views(spare)) if spare else images


def _more_views(count: int) -> tuple[tuple[int, int], ...]:
    return (0, count), (0, 0), (0, 0), (0, 0)


class OnnxEngine:
    """The inputs that depend on the rig are kept for as long as the frustums are the same."""

    def __init__(self, model: Path | bytes) -> None:
        self._session = session = open_session(model)
        entries = session.get_modelmeta().custom_metadata_map
        self.metadata = ModelMetadata.from_entries(entries)
        self.templates: Array | None = None
        if "templates" in entries:
            self.templates = np.array(json.loads(entries["templates"]), np.float32)
        self._capacity = session.get_inputs()[0].shape[0]
        self._optional = {entry.name for entry in session.get_overridable_initializers()}
        self._output_names = [entry.name for entry in session.get_outputs()]
        self._last: tuple[FrustumGeometry, dict[str, Array]] | None = None

    def __call__(
        self, images: Array, frustums: FrustumGeometry, ego_state: Array | None
    ) -> dict[str, Array]:
        feed = {**self._rig_inputs(frustums), "images": padded_images(images, self._capacity)}
        if ego_state is not None and "ego_state" in self._optional:
            feed["ego_state"] = ego_state
        outputs = dict(zip(self._output_names, self._session.run(None, feed), strict=True))
        if ego_state is None:
            outputs.pop("template_scores", None)
        return outputs

    def depth_probs(self, images: Array, frustums: FrustumGeometry) -> Array | None:
        return None

    def _rig_inputs(self, frustums: FrustumGeometry) -> dict[str, Array]:
        last = self._last
        if last is None or last[0] is not frustums:
            inputs = frustum_inputs(frustums, self._capacity)
            used = {name: value for name, value in inputs.items() if name in self._optional}
            self._last = last = (frustums, used)
        return last[1]
