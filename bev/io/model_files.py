"""Finding a weights file, and opening it by its suffix. Only a checkpoint needs PyTorch."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from bev.errors import InputError, concerning
from bev.io.configs import shipped
from bev.io.onnx_session import open_session

if TYPE_CHECKING:
    from bev.io.weights import Checkpoint

T = TypeVar("T")

SHIPPED_WEIGHTS = ("sim", "stereo", "flow")


def find_weights(weights: str | Path) -> Path:
    """The file that a path, a run's folder or the name of shipped weights stands for."""
    path = shipped(f"{weights}.safetensors") if weights in SHIPPED_WEIGHTS else Path(weights)
    if path.is_dir():
        path = path / "model.safetensors"
    if not path.is_file():
        raise InputError(
            f"{path}: no such weights; "
            "give a .safetensors, an .onnx, an original checkpoint or `sim`"
        )
    return path


def weights_file(weights: str | Path | None) -> Path | None:
    """As `find_weights`, for a command's inputs. If there is no such file, loading will say so."""
    with suppress(InputError):
        return find_weights(weights) if weights else None
    return None


def open_weights(
    weights: str | Path,
    from_checkpoint: Callable[["Checkpoint"], T],
    from_export: Callable[[Path], T] | None = None,
) -> T:
    """Hand a weights file to the function for its format. Input errors get the file's name.

    Args:
        weights: As `find_weights` takes it.
        from_checkpoint: Gets the contents of a .safetensors file, or of a PyTorch checkpoint.
        from_export: Gets the path of an .onnx file. Without it, an export is refused.
    """
    path = find_weights(weights)
    suffix = path.suffix.lower()
    with concerning(path):
        if suffix == ".onnx":
            if from_export is None:
                raise InputError("this is already exported; give the weights that it was made from")
            return from_export(path)

        from bev.io.weights import Checkpoint, read_foreign, read_weights

        if suffix == ".safetensors":
            return from_checkpoint(Checkpoint(*read_weights(path)))
        tensors, entries = read_foreign(path)
        return from_checkpoint(Checkpoint(tensors, {}, entries))


def kind_of(weights: str | Path) -> str:
    """Which system the weights belong to: "liftsplat", "stereo", "flow" or "video"."""
    return open_weights(weights, _kind_of_checkpoint, _kind_of_export)


def _kind_of_checkpoint(checkpoint: "Checkpoint") -> str:
    if checkpoint.foreign is not None and "predict_flow2.weight" in checkpoint.tensors:
        return "flow"  # FlowNetPytorch's
    return checkpoint.metadata.get("kind", "liftsplat")


def _kind_of_export(path: Path) -> str:
    metadata = open_session(path).get_modelmeta().custom_metadata_map
    return metadata.get("kind", "liftsplat")
