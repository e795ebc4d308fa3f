"""Telling the kinds of weights apart."""

from pathlib import Path

from bev.errors import InputError, concerning
from bev.io.configs import shipped
from bev.io.onnx_session import open_session


def find_weights(weights: str | Path) -> Path:
    path = (
        shipped(f"{weights}.safetensors") if weights in ("sim", "stereo", "flow") else Path(weights)
    )
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"{path}: no such weights; give a .safetensors, an .onnx, an original checkpoint or `sim`"
        )
    return path


def kind_of(weights: str | Path) -> str:
    """Which system the weights belong to: "liftsplat", "stereo", "flow" or "video"."""
    with concerning(path := find_weights(weights)):
        if path.suffix.lower() == ".onnx":
            return open_session(path).get_modelmeta().custom_metadata_map.get("kind", "liftsplat")
        from bev.io.weights import read_foreign, read_weights

        if path.suffix.lower() == ".safetensors":
            return read_weights(path)[1].get("kind", "liftsplat")
        return "flow" if "predict_flow2.weight" in read_foreign(path)[0] else "liftsplat"
