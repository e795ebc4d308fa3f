"""How far each path can be driven."""

from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.planning.clearance import FAR, Clearance
from bev.planning.layers import Layers
from bev.planning.library import Paths
from bev.planning.vehicle import Vehicle


class FreeSpace(NamedTuple):
    room: Array  # (paths, samples): metres to the nearest obstacle or road edge
    lengths: Array  # (paths,): metres until the first contact; negative if there is one already


def free_space(layers: Layers, threshold: float, vehicle: Vehicle, paths: Paths) -> FreeSpace:
    room, blocked = np.full(paths.headings.shape, FAR, np.float32), np.zeros(paths.headings.shape, bool)

    def gaps_to(cells: Array) -> Array:
        return Clearance(cells, layers.grid, vehicle.footprint).at(paths.positions, paths.directions)

    if layers.obstacles is not None:
        obstacles = layers.obstacles >= threshold
        room = gaps_to(obstacles)
        blocked = room < vehicle.margin
        if (
            blocked[0, 0]
            and not layers.grid.lookup(obstacles, vehicle.footprint.cover(np.zeros(3), paths.spacing / 4), False).any()
        ):
            blocked &= ~_leaving_the_margin(room)
    if layers.drivable is not None:
        gaps = gaps_to(layers.drivable < threshold)
        room, blocked = np.minimum(room, gaps), blocked | ((gaps < 0) & ~_returning_to_the_road(gaps, vehicle, paths))
    return FreeSpace(room, np.where(blocked.any(axis=1), (blocked.argmax(axis=1) - 1) * paths.spacing, np.inf))


def _leaving_the_margin(gaps: Array) -> Array:
    """A vehicle that stands close to something, but does not touch it, may move as long as it comes no closer."""
    receding = np.diff(gaps, axis=1, prepend=-np.inf) > 0
    return np.logical_and.accumulate((gaps >= gaps[0, 0] - 0.01) & ((gaps >= 0) | receding), axis=1)


def _returning_to_the_road(gaps: Array, vehicle: Vehicle, paths: Paths) -> Array:
    """One that stands partly over the road's edge may drive back, if that takes under two of its lengths."""
    footprint, regained = vehicle.footprint, (gaps < 0).argmin(axis=1)[:, None]
    hopeful = (gaps[0, 0] > -footprint.width / 2) & (regained * paths.spacing < 2 * footprint.length)
    return hopeful & (np.arange(gaps.shape[1]) < regained) & (gaps >= gaps[0, 0] - footprint.width / 40)
