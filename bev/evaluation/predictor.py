"""What the evaluator asks of the thing that it scores."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.geometry.rig import Rig
from bev.io.images import ImageSource
from bev.structures.classes import ClassTable
from bev.structures.depth_distributions import DepthDistributions
from bev.structures.frame import Frame
from bev.structures.result import Result

_ROUNDING = 1e-5  # by which resampled probabilities may pass 0 or 1


class Predictor(Protocol):
    """A source of maps: a loaded model, saved predictions, or a user's function."""

    @property
    def table(self) -> ClassTable:
        """The classes of its maps."""

    @property
    def grid(self) -> Grid: ...

    @property
    def templates(self) -> Array | None:
        """(templates, waypoints, 2) metres, if its results rank trajectories."""

    @property
    def trained_on(self) -> str: ...

    @property
    def protocol(self) -> str | None:
        """The label protocol that it was trained under, if that is known."""

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result: ...

    def depth_distributions(self, frame: Frame) -> DepthDistributions | None: ...


class CameraModel(Predictor, Protocol):
    """A predictor that takes any rig's images, as the experiments and the closed loop need."""

    @property
    def training_rig(self) -> Rig: ...

    def predict(self, images: Mapping[str, ImageSource], rig: Rig | None = None) -> Result: ...


class MapsOnly:
    """The members of a `Predictor` that has nothing to show but its maps."""

    templates: Array | None = None
    protocol: str | None = None

    def depth_distributions(self, frame: Frame) -> DepthDistributions | None:
        return None


def require_probabilities(result: Result) -> None:
    """Refuse NaN and logits, which a threshold would turn into plausible scores."""
    for name, layer in zip(result.classes, result.probs, strict=True):
        low = float(layer.min())
        high = float(layer.max())
        if np.isnan(low):
            raise InputError(f"`{name}` holds NaN; give a probability for every cell")
        if low < -_ROUNDING or high > 1 + _ROUNDING:
            raise InputError(
                f"`{name}` runs from {low:.3g} to {high:.3g}, and probabilities from 0 to 1; "
                "apply the sigmoid to logits"
            )
