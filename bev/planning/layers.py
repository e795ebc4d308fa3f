"""The map that a planner sees."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.grid import Grid

OBSTACLE_CLASSES = ("vehicle", "car", "pedestrian", "obstacle")


@dataclass(frozen=True)
class Layers:
    """Each is optional, and (rows, columns) on `grid`: probabilities or booleans, and any scale for `cost`."""

    obstacles: Array | None = None
    drivable: Array | None = None
    lane: Array | None = None
    cost: Array | None = None
    grid: Grid = field(default_factory=Grid)

    def __post_init__(self) -> None:
        if self.obstacles is None and self.drivable is None and self.cost is None:
            raise InputError(
                f"nothing to plan on: the map has no cost, drivable or {', '.join(OBSTACLE_CLASSES)} layer"
            )
        for name in ("obstacles", "drivable", "lane", "cost"):
            if (layer := getattr(self, name)) is not None:
                layer = np.asarray(layer, np.float32)
                if layer.shape != self.grid.shape:
                    raise InputError(
                        f"the {name} layer is {layer.shape}, but the grid is {self.grid.shape}; give its Grid"
                    )
                low, high = float(layer.min()), float(layer.max())
                if not np.isfinite([low, high]).all():
                    raise InputError(f"the {name} layer holds NaN or infinity")
                if name != "cost" and (low < -1e-3 or high > 1.001):
                    raise InputError(f"the {name} layer runs from {low:g} to {high:g}; give probabilities, 0 to 1")
                object.__setattr__(self, name, layer)

    @classmethod
    def of(cls, source: Any) -> "Layers":
        """From a prediction, a mapping of class names to layers, or an array of obstacles on the default grid."""
        if isinstance(source, Layers):
            return source
        if isinstance(source, np.ndarray):
            return cls(obstacles=source)
        named = dict(source)
        objects = [named[name] for name in OBSTACLE_CLASSES if name in named]
        cost, grid = getattr(source, "cost", named.get("cost")), getattr(source, "grid", Grid())
        return cls(np.max(objects, axis=0) if objects else None, named.get("drivable"), named.get("lane"), cost, grid)
