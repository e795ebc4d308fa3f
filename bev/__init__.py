"""Multi-camera bird's-eye-view perception: lift, splat, shoot."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bev.errors import InputError
    from bev.geometry.camera import Camera
    from bev.geometry.grid import Grid
    from bev.geometry.rig import Rig
    from bev.liftsplat.model import Model, load
    from bev.structures.result import Result

__version__ = "0.1.0"
__all__ = ["Camera", "Grid", "InputError", "Model", "Result", "Rig", "load"]

_HOMES = {
    "Camera": "geometry.camera",
    "Grid": "geometry.grid",
    "InputError": "errors",
    "Model": "liftsplat.model",
    "Result": "structures.result",
    "Rig": "geometry.rig",
    "load": "liftsplat.model",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `bev --help` waits for no library.
    if name not in _HOMES:
        raise AttributeError(f"module 'bev' has no attribute {name!r}")
    return getattr(import_module(f"bev.{_HOMES[name]}"), name)
