"""Lift, Splat, Shoot: the bird's-eye-view networks. Start reading at `network.py`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bev.liftsplat.heads import Head
    from bev.liftsplat.lift import Lift
    from bev.liftsplat.view_transform import ViewTransform

__all__ = ["Head", "Lift", "ViewTransform"]
_HOMES = {"Head": "heads", "Lift": "lift", "ViewTransform": "view_transform"}


def __getattr__(name: str) -> Any:
    # Imported on first use, because a board runs this package without PyTorch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
