"""The map as ROS wants it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.documents import to_yaml
from bev.io.files import write_bytes
from bev.planning.layers import Layers

LETHAL = 100  # Nav2's static layer takes anything less as free, by default
UNKNOWN = -1
# Nav2's map server reads a shade as an occupancy of 1 - shade / 255,
# and as unknown between its two thresholds.
_SHADES = {"occupied": 0, "unknown": 205, "free": 254}
_READING = {"mode": "trinary", "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}


@dataclass(frozen=True)
class OccupancyGrid:
    """The fields of a nav_msgs/OccupancyGrid in the ego frame (`base_link`), unrotated."""

    resolution: float
    width: int  # cells along x
    height: int  # cells along y
    origin: tuple[float, float]
    data: Array  # int8, 0 to 100, or -1 for unseen; x varies fastest


def occupancy_grid(scene: Any, threshold: float = 0.5) -> OccupancyGrid:
    """The chance in percent that each cell is blocked.

    It is 100 where a planner with this threshold is blocked, which includes an obstacle that is
    mapped in the blind ring, and -1 where nothing was seen.
    """
    layers = Layers.of(scene)
    if layers.obstacles is None and layers.drivable is None:
        raise InputError("an occupancy grid needs an obstacle or a drivable layer")
    grid = layers.grid
    obstacles = np.zeros(grid.shape) if layers.obstacles is None else layers.obstacles
    drivable = np.ones(grid.shape) if layers.drivable is None else layers.drivable
    is_obstacle = obstacles >= threshold
    walls = layers.cost_walls
    if walls is not None:
        is_obstacle |= walls
    data = np.round(100 * np.maximum(obstacles, 1 - drivable)).clip(0, LETHAL - 1).astype(np.int8)
    data[is_obstacle | (drivable < threshold)] = LETHAL
    if layers.seen is not None:
        data[~layers.seen] = UNKNOWN
    if layers.blind is not None:
        data[layers.blind & is_obstacle] = LETHAL
    return OccupancyGrid(grid.cell, *grid.shape, (grid.x[0], grid.y[0]), data.T.ravel())


def save_nav2_map(scene: Any, path: str | Path, threshold: float = 0.5) -> None:
    """Write the YAML file at `path`, and its PGM image beside it: occupied, free or unknown."""
    path = Path(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path}: name a Nav2 map .yaml")
    image = path.with_suffix(".pgm")
    occupancy = occupancy_grid(scene, threshold)
    values = occupancy.data.reshape(occupancy.height, occupancy.width)[::-1]
    shades = np.select(
        [values == LETHAL, values == UNKNOWN],
        [_SHADES["occupied"], _SHADES["unknown"]],
        _SHADES["free"],
    )
    _, encoded = cv2.imencode(".pgm", shades.astype(np.uint8))
    write_bytes(image, encoded.tobytes())
    place = {"resolution": occupancy.resolution, "origin": [*occupancy.origin, 0.0]}
    write_bytes(path, to_yaml({"image": image.name, **place, **_READING}))
