"""Running an exported network with onnxruntime, without PyTorch."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.columns import ColumnTables
from bev.runtime.card import Card
from bev.runtime.engine import Outputs
from bev.runtime.sights import Placement


def open_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it warns that the tables, being inputs, cannot be folded
    options.intra_op_num_threads = max(cv2.getNumThreads(), 1)
    # Between runs, the cores are wanted for decoding the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base
        raise InputError(f"not an ONNX file, or a truncated one ({str(error)[-80:]})") from None


def placement_inputs(placement: Placement, capacity: int) -> dict[str, Array]:
    """The graph's inputs that depend on the rig, padded with views that reach no cell."""
    spare, count = capacity - len(placement.sights), placement.sights[0].config.grid.count
    if spare < 0:
        needed = len(placement.sights)
        raise InputError(
            f"this export holds {capacity} views, and this rig needs {needed}; export with --views {needed}"
        )
    cells, cues = placement.cells, placement.cues
    if spare:
        padding = ((0, spare), (0, 0), (0, 0), (0, 0))
        cells, cues = np.pad(cells, padding, constant_values=count), np.pad(cues, padding, mode="edge")
    return {"cues": cues, **ColumnTables.of(cells, count)._asdict()}


def padded_images(images: Array, capacity: int) -> Array:
    return images if len(images) == capacity else np.pad(images, ((0, capacity - len(images)), (0, 0), (0, 0), (0, 0)))


class OnnxEngine:
    def __init__(self, model: Path | bytes) -> None:
        self._session = session = open_session(model)
        metadata = session.get_modelmeta().custom_metadata_map
        self.card = Card.from_metadata(metadata)
        self.templates = np.array(json.loads(metadata["templates"]), np.float32) if "templates" in metadata else None
        self._capacity = session.get_inputs()[0].shape[0]
        self._optional = {entry.name for entry in session.get_overridable_initializers()}
        self._last: tuple[Placement, dict[str, Array]] | None = None

    def __call__(self, images: Array, placement: Placement, ego_state: Array | None) -> Outputs:
        last = self._last
        if last is None or last[0] is not placement:
            inputs = placement_inputs(placement, self._capacity)
            self._last = last = (placement, {name: value for name, value in inputs.items() if name in self._optional})
        feed = {"images": padded_images(images, self._capacity), **last[1]}
        if ego_state is None or self.templates is None:
            return Outputs(*self._session.run(None, feed)[:2])
        return Outputs(*self._session.run(None, {**feed, "ego_state": ego_state}))
