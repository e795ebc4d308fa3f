"""The map as ROS wants it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bev.arrays import Array
from bev.documents import to_yaml
from bev.errors import InputError
from bev.files import write_bytes
from bev.planning.layers import Layers


@dataclass(frozen=True)
class OccupancyGrid:
    """The fields of a nav_msgs/OccupancyGrid in the ego frame (`base_link`); the origin has no rotation."""

    resolution: float
    width: int  # cells along x
    height: int  # cells along y
    origin: tuple[float, float]
    data: Array  # int8, 0 to 100; x varies fastest


def occupancy_grid(scene: Any) -> OccupancyGrid:
    """A cell's value is the greater of its chances of holding an obstacle and of not being road."""
    layers = Layers.of(scene)
    off_road = None if layers.drivable is None else 1 - layers.drivable
    reasons = [layer for layer in (layers.obstacles, off_road) if layer is not None]
    if not reasons:
        raise InputError("an occupancy grid needs an obstacle or a drivable layer")
    grid, data = layers.grid, np.round(100 * np.max(reasons, axis=0)).astype(np.int8).T.ravel()
    return OccupancyGrid(grid.cell, *grid.shape, (grid.x[0], grid.y[0]), data)


def save_nav2_map(scene: Any, path: str | Path) -> None:
    """Write the YAML file at `path`, and its PGM image beside it."""
    path, occupancy = Path(path), occupancy_grid(scene)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path}: name a Nav2 map .yaml")
    image = path.with_suffix(".pgm")
    darkness = occupancy.data.reshape(occupancy.height, occupancy.width)[::-1] * 2.55
    write_bytes(image, cv2.imencode(".pgm", np.round(255 - darkness).astype(np.uint8))[1].tobytes())
    place = {"resolution": occupancy.resolution, "origin": [*occupancy.origin, 0.0]}
    reading = {"mode": "trinary", "negate": 0, "occupied_thresh": 0.5, "free_thresh": 0.25}
    write_bytes(path, to_yaml({"image": image.name, **place, **reading}))
