"""What each ray hits first.

Rays come in tiles of neighbours, so that a box is tested only where it can be.
"""

import math
from dataclasses import dataclass

import numpy as np

from bev.arrays import Array
from bev.sim.ground import KERB_HEIGHT, Ground
from bev.sim.scene import Scene
from bev.structures.boxes import entry_distance

DRAW_DISTANCE = 130.0  # metres
NO_PART = -1
_LEAST_DESCENT = 1e-6  # a flatter ray never meets the ground
_KERB_BISECTIONS = 6
_ROW_LENGTH = 64  # OpenCV looks up 2D arrays of points, of a limited width


@dataclass(frozen=True)
class Tiles:
    """Square patches of a camera's rays."""

    rays: Array  # (3, tiles, rays): unit directions, float32
    axes: Array  # (3, tiles): the middle of each tile
    spread: Array  # (tiles,): how far, as a chord, a ray strays from its tile's axis

    def rotated(self, rotation: Array) -> "Tiles":
        matrix = rotation.astype(np.float32)
        rays = (matrix @ self.rays.reshape(3, -1)).reshape(self.rays.shape)
        return Tiles(rays, matrix @ self.axes, self.spread)


@dataclass(frozen=True)
class LocalParts:
    """The nearby parts as one camera sees them; each array ends in the part axis."""

    indices: Array  # into the scene's parts
    cos: Array  # of each part's yaw
    sin: Array
    origins: Array  # (3, parts): the camera, in each part's frame
    half_sizes: Array  # (3, parts)
    offsets: Array  # (3, parts): each part from the camera, along the world's axes

    @classmethod
    def around(cls, scene: Scene, origin: Array) -> "LocalParts":
        offsets = scene.part_poses[:, :3, 3] - origin
        indices = np.flatnonzero(np.linalg.norm(offsets, axis=1) < DRAW_DISTANCE)
        rotations = scene.part_poses[indices, :3, :3]
        offsets = offsets[indices]
        return cls(
            indices=indices,
            cos=_packed(rotations[:, 0, 0]),
            sin=_packed(rotations[:, 1, 0]),
            origins=_packed(-np.einsum("nji,nj->in", rotations, offsets)),
            half_sizes=_packed(scene.parts["size"][indices].T / 2),
            offsets=_packed(offsets.T),
        )

    def into_parts(self, rays: Array, parts: Array) -> Array:
        """World directions (3, ...) into the frames of `parts`."""
        cos = self.cos.take(parts)
        sin = self.sin.take(parts)
        return np.stack([cos * rays[0] + sin * rays[1], cos * rays[1] - sin * rays[0], rays[2]])


def _packed(values: Array) -> Array:
    return np.ascontiguousarray(values, np.float32)


def cast_parts(local: LocalParts, tiles: Tiles) -> tuple[Array, Array, Array]:
    """The nearest part along each ray.

    Returns:
        (tiles, rays) distances, infinite for a miss; (tiles, rays) indices into `local`, or
        NO_PART; and (parts,) how many rays would hit each part if it were alone.
    """
    tile, part = _candidates(local, tiles)
    part = part[:, None]
    rays = local.into_parts(tiles.rays[:, tile], part)  # (3, candidates, rays)
    distances = entry_distance(local.origins[:, part], rays, local.half_sizes[:, part])
    distances[~(distances > 0)] = np.inf
    hit_counts = np.count_nonzero(distances < np.inf, axis=1)
    unoccluded = np.bincount(part[:, 0], hit_counts, len(local.indices))

    nearest = np.full(tiles.rays.shape[1:], np.inf, np.float32)
    hit = np.full(nearest.shape, NO_PART, np.int32)
    # A tile's candidates are adjacent: take every tile's first, then every second, and so on.
    rank = np.arange(len(tile)) - np.searchsorted(tile, tile)
    for layer in range(rank.max(initial=-1) + 1):
        pairs = np.flatnonzero(rank == layer)
        rows = tile[pairs]
        candidates = distances[pairs]
        so_far = nearest[rows]
        hit[rows] = np.where(candidates < so_far, part[pairs], hit[rows])
        nearest[rows] = np.minimum(candidates, so_far)
    return nearest, hit, unoccluded


def _candidates(local: LocalParts, tiles: Tiles) -> tuple[Array, Array]:
    """The pairs of a tile and a part that may meet, in order of tile.

    A tile's axis is tested against each part's bounding sphere, then against its box, both grown
    by as much as the tile's rays can stray at that range.
    """
    ranges = np.linalg.norm(local.offsets, axis=0)
    radii = np.linalg.norm(local.half_sizes, axis=0)
    margins = (ranges + radii) * tiles.spread[:, None]  # (tiles, parts)
    along = tiles.axes.T @ local.offsets
    tile, part = np.nonzero(ranges**2 - np.maximum(along, 0) ** 2 < (radii + margins) ** 2)

    grown = local.half_sizes[:, part] + margins[tile, part]
    axes = local.into_parts(tiles.axes[:, tile], part)
    meets = np.isfinite(entry_distance(local.origins[:, part], axes, grown))
    return tile[meets], part[meets]


def cast_ground(ground: Ground, origin: Array, rays: Array) -> tuple[Array, Array, Array]:
    """For (3, tiles, rays) directions: their distances, which meet the road, and which a kerb."""
    descent = np.maximum(-rays[2], np.float32(_LEAST_DESCENT))
    to_kerb_height = (origin[2] - np.float32(KERB_HEIGHT)) / descent
    to_road_height = origin[2] / descent

    def is_over_road(distance: Array, directions: Array) -> Array:
        x = origin[0] + distance * directions[0]
        y = origin[1] + distance * directions[1]
        return ground.is_road(x, y)

    dips = is_over_road(to_kerb_height, rays)
    road = dips & is_over_road(to_road_height, rays)
    kerb = dips & ~road
    distances = np.where(dips, to_road_height, to_kerb_height)

    # A kerb's face is somewhere between the two heights: bisect.
    count = np.count_nonzero(kerb)
    if count:
        shape = (math.ceil(count / _ROW_LENGTH), _ROW_LENGTH)
        near = np.resize(to_kerb_height[kerb], shape)
        far = np.resize(to_road_height[kerb], shape)
        directions = np.stack([np.resize(axis[kerb], shape) for axis in rays[:2]])
        for _ in range(_KERB_BISECTIONS):
            middle = (near + far) / 2
            passes = is_over_road(middle, directions)
            near = np.where(passes, middle, near)
            far = np.where(passes, far, middle)
        distances[kerb] = far.ravel()[:count]
    distances[~(rays[2] < -_LEAST_DESCENT)] = np.inf
    return distances, road, kerb
