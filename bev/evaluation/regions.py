"""The parts of the grid that are scored on their own: rings around the ego, and fields of view."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.grid import Grid
from bev.geometry.rig import Rig

RINGS = 5  # the last takes in the grid's corners


@dataclass(frozen=True)
class Regions:
    """The grid, cut so finely that every ring and every field of view is a sum of regions.

    A region is one ring of one sector, and a sector is the cells that the same cameras see.
    So one count of a map's cells gives all of its scores, however the fields of view overlap.
    """

    of_cell: Array  # (rows, columns): sector * RINGS + ring
    cameras: tuple[str, ...]
    in_view: Array  # (cameras, sectors) bool

    @property
    def count(self) -> int:
        return self.in_view.shape[1] * RINGS

    def by_ring(self, counts: Array) -> Array:
        """(..., regions, outcomes) -> (rings, ..., outcomes)."""
        return np.moveaxis(self._unflattened(counts).sum(axis=-3), -2, 0)

    def by_camera(self, counts: Array) -> dict[str, Array]:
        """(..., regions, outcomes) -> (..., outcomes) for each camera."""
        by_sector = self._unflattened(counts).sum(axis=-2)
        by_camera = np.moveaxis(self.in_view @ by_sector, -2, 0)
        return dict(zip(self.cameras, by_camera, strict=True))

    def _unflattened(self, counts: Array) -> Array:
        """(..., regions, outcomes) -> (..., sectors, rings, outcomes)."""
        return counts.reshape(*counts.shape[:-2], -1, RINGS, counts.shape[-1])


@lru_cache(maxsize=4)  # frames come scene by scene, and a scene has one rig
def regions_of(rig: Rig, grid: Grid) -> Regions:
    centres = grid.centres()
    distances = np.linalg.norm(centres, axis=2)
    rings = np.minimum(distances // _ring_width(grid), RINGS - 1).astype(int)

    camera_bits = np.uint64(1) << np.arange(len(rig), dtype=np.uint64)  # a rig has at most 64
    seen_by = np.zeros(grid.shape, np.uint64)
    for bit, camera in zip(camera_bits, rig.values(), strict=True):
        seen_by[field_of_view(camera, centres)] |= bit
    sector_bits, sectors = np.unique(seen_by, return_inverse=True)
    in_view = (camera_bits[:, None] & sector_bits) != 0
    return Regions(sectors.reshape(grid.shape) * RINGS + rings, tuple(rig), in_view)


def field_of_view(camera: Camera, places: Array) -> Array:
    """Which of (..., 2) places are in the image, on the ground or at the camera's own height."""
    points = np.zeros((*places.shape[:-1], 3))
    points[..., :2] = places
    _, on_the_ground = camera.project(points)
    points[..., 2] = camera.position[2]
    _, level_with_it = camera.project(points)
    return on_the_ground | level_with_it


def ring_names(grid: Grid) -> list[str]:
    width = _ring_width(grid)
    inner = [f"{width * ring:g} to {width * (ring + 1):g} m" for ring in range(RINGS - 1)]
    return [*inner, f"over {width * (RINGS - 1):g} m"]


def _ring_width(grid: Grid) -> float:
    return max(abs(bound) for bound in (*grid.x, *grid.y)) / RINGS
