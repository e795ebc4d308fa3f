"""What each ray hits first. Rays come in tiles of neighbours, so that a box is tested only where it can be."""

from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.sim.ground import KERB_HEIGHT, Ground
from bev.sim.scene import Scene
from bev.structures.boxes import entry_distance

DRAW_DISTANCE = 130.0
NO_PART = -1


@dataclass(frozen=True)
class Tiles:
    rays: Array  # (3, tiles, rays): unit directions, float32
    axes: Array  # (3, tiles): the middle of each tile
    spread: Array  # (tiles,): how far, as a chord, a ray strays from its tile's axis

    def turned(self, rotation: Array) -> "Tiles":
        matrix = rotation.astype(np.float32)
        return Tiles(
            (matrix @ self.rays.reshape(3, -1)).reshape(self.rays.shape),
            matrix @ self.axes,
            self.spread,
        )


@dataclass(frozen=True)
class LocalParts:
    """The nearby parts as one camera sees them; each array ends in the part axis."""

    indices: Array  # into the scene's parts
    cos: Array
    sin: Array
    origins: Array  # (3, parts): the camera, in each part's frame
    half_sizes: Array  # (3, parts)
    offsets: Array  # (3, parts): each part from the camera, along the world's axes

    @classmethod
    def around(cls, scene: Scene, origin: Array) -> "LocalParts":
        offsets = scene.part_poses[:, :3, 3] - origin
        indices = np.flatnonzero(np.linalg.norm(offsets, axis=1) < DRAW_DISTANCE)
        rotations, offsets = scene.part_poses[indices, :3, :3], offsets[indices]
        origins = -np.einsum("nji,nj->in", rotations, offsets)
        values = (
            rotations[:, 0, 0],
            rotations[:, 1, 0],
            origins,
            scene.parts["size"][indices].T / 2,
            offsets.T,
        )
        return cls(indices, *(np.ascontiguousarray(value, np.float32) for value in values))

    def turn(self, rays: Array, parts: Array) -> Array:
        """World directions (3, ...) into the frames of `parts`."""
        cos, sin = self.cos.take(parts), self.sin.take(parts)
        return np.stack([cos * rays[0] + sin * rays[1], cos * rays[1] - sin * rays[0], rays[2]])


def cast_parts(local: LocalParts, tiles: Tiles) -> tuple[Array, Array, Array]:
    """(tiles, rays) distances and local part indices; and how many rays would hit each part if it were alone."""
    ranges, radii = np.linalg.norm(local.offsets, axis=0), np.linalg.norm(local.half_sizes, axis=0)
    margins = (ranges + radii) * tiles.spread[:, None]
    along = tiles.axes.T @ local.offsets
    tile, part = np.nonzero(ranges**2 - np.maximum(along, 0) ** 2 < (radii + margins) ** 2)
    grown = local.half_sizes[:, part] + margins[tile, part]
    close = np.isfinite(
        entry_distance(local.origins[:, part], local.turn(tiles.axes[:, tile], part), grown)
    )
    tile, part = tile[close], part[close][:, None]

    distances = entry_distance(
        local.origins[:, part], local.turn(tiles.rays[:, tile], part), local.half_sizes[:, part]
    )
    distances[~(distances > 0)] = np.inf
    unhidden = np.bincount(
        part[:, 0], np.count_nonzero(distances < np.inf, axis=1), len(local.indices)
    )

    nearest = np.full(tiles.rays.shape[1:], np.inf, np.float32)
    hit = np.full(nearest.shape, NO_PART, np.int32)
    # A tile's candidates are adjacent: take every tile's first, then every tile's second, and so on.
    rank = np.arange(len(tile)) - np.searchsorted(tile, tile)
    for layer in range(rank.max(initial=-1) + 1):
        pairs = np.flatnonzero(rank == layer)
        rows, candidates = tile[pairs], distances[pairs]
        so_far = nearest[rows]
        hit[rows] = np.where(candidates < so_far, part[pairs], hit[rows])
        nearest[rows] = np.minimum(candidates, so_far)
    return nearest, hit, unhidden


def cast_ground(ground: Ground, origin: Array, rays: Array) -> tuple[Array, Array, Array]:
    """Distances along (3, tiles, rays) directions, and where they meet the road and where a kerb's face."""
    descent = np.maximum(-rays[2], np.float32(1e-6))
    upper, lower = (origin[2] - np.float32(KERB_HEIGHT)) / descent, origin[2] / descent

    def over_road(distance: Array, directions: Array) -> Array:
        return ground.is_road(
            origin[0] + distance * directions[0], origin[1] + distance * directions[1]
        )

    dips = over_road(upper, rays)
    road = dips & over_road(lower, rays)
    kerb = dips & ~road
    distances = np.where(dips, lower, upper)
    if count := np.count_nonzero(kerb):
        near, far, x, y = (
            np.resize(values[kerb], (-(-count // 64), 64)) for values in (upper, lower, *rays[:2])
        )
        for _ in range(6):
            middle = (near + far) / 2
            passes = over_road(middle, np.stack([x, y]))
            near, far = np.where(passes, middle, near), np.where(passes, far, middle)
        distances[kerb] = far.ravel()[:count]
    distances[~(rays[2] < -1e-6)] = np.inf
    return distances, road, kerb
