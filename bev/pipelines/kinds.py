"""Telling the kinds of weights apart."""

from pathlib import Path

from bev.errors import concerning
from bev.runtime.model import find_weights
from bev.runtime.onnx_engine import open_session


def kind_of(weights: str | Path) -> str:
    """Which system the weights belong to: "liftsplat", "stereo", "flow" or "video"."""
    with concerning(path := find_weights(weights)):
        if path.suffix.lower() == ".onnx":
            return open_session(path).get_modelmeta().custom_metadata_map.get("kind", "liftsplat")
        from bev.nn.weights import read_foreign, read_weights

        if path.suffix.lower() == ".safetensors":
            return read_weights(path)[1].get("kind", "liftsplat")
        return "flow" if "predict_flow2.weight" in read_foreign(path)[0] else "liftsplat"
