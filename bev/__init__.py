"""Multi-camera bird's-eye-view perception: lift, splat, shoot."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bev.datasets.dataset import Dataset as Dataset
    from bev.datasets.opening import open_dataset as open_dataset
    from bev.errors import InputError as InputError
    from bev.evaluation.evaluate import evaluate as evaluate
    from bev.geometry.camera import Camera as Camera
    from bev.geometry.grid import Grid as Grid
    from bev.geometry.rig import Rig as Rig
    from bev.liftsplat.export import export
    from bev.liftsplat.job import train_and_score
    from bev.liftsplat.model import Model as Model
    from bev.liftsplat.model import load as load
    from bev.liftsplat.parts import Parts as Parts
    from bev.liftsplat.torch_dataset import TorchDataset as TorchDataset
    from bev.memory import keep_freed_memory as keep_freed_memory
    from bev.structures.boxes import Boxes as Boxes
    from bev.structures.frame import Annotations as Annotations
    from bev.structures.frame import Frame as Frame
    from bev.structures.pixels import read_images as read_images
    from bev.structures.result import Result as Result

    export_model = export
    train = train_and_score

__version__ = "0.2.0"

# Each public name's module, and its name there.
_HOMES = {
    "Annotations": "structures.frame:Annotations",
    "Boxes": "structures.boxes:Boxes",
    "Camera": "geometry.camera:Camera",
    "Dataset": "datasets.dataset:Dataset",
    "Frame": "structures.frame:Frame",
    "Grid": "geometry.grid:Grid",
    "InputError": "errors:InputError",
    "Model": "liftsplat.model:Model",
    "Parts": "liftsplat.parts:Parts",
    "Result": "structures.result:Result",
    "Rig": "geometry.rig:Rig",
    "TorchDataset": "liftsplat.torch_dataset:TorchDataset",
    "evaluate": "evaluation.evaluate:evaluate",
    "export_model": "liftsplat.export:export",
    "keep_freed_memory": "memory:keep_freed_memory",
    "load": "liftsplat.model:load",
    "open_dataset": "datasets.opening:open_dataset",
    "read_images": "structures.pixels:read_images",
    "train": "liftsplat.job:train_and_score",
}
_NEED_PYTORCH = ("Parts", "TorchDataset", "export_model")  # left out of `import *`, for a board
__all__ = [name for name in _HOMES if name not in _NEED_PYTORCH]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `bev --help` waits for no library.
    if name not in _HOMES:
        raise AttributeError(f"module 'bev' has no attribute {name!r}")
    module, _, attribute = _HOMES[name].partition(":")
    return getattr(import_module(f"bev.{module}"), attribute)
