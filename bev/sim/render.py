"""Pictures of a scene through any `Camera`, with exact depth, flow and disparity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.errors import InputError
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.poses import IDENTITY, invert
from bev.geometry.rig import Rig
from bev.sim.ground import KERB_HEIGHT
from bev.sim.raycast import NO_PART, LocalParts, Tiles, cast_ground, cast_parts
from bev.sim.scene import Scene
from bev.sim.shading import shade_ground, shade_parts, shade_sky
from bev.threads import thread_map

_SIDE = 8  # pixels along a tile
_TILES_AT_ONCE = 1024
_FARTHEST_TEXTURE = np.float32(2000)  # metres
_SKY_DISTANCE = 1e9  # metres: finite, so that the sky has a flow


@dataclass(frozen=True)
class Rendering:
    """One camera's picture of a scene, and what each pixel shows."""

    scene: Scene
    camera: Camera  # posed in the world
    image: Array  # (rows, columns, 3) RGB uint8
    distance: Array  # (rows, columns): metres along each ray; infinite in the sky
    things: Array  # (rows, columns): the index of the thing seen, or -1
    unoccluded: Array  # (things,): the pixels that each would cover if nothing stood before it

    def depth(self) -> Array:
        """Metres along the optical axis."""
        rays = self.camera.rays(pixel_grid(self.camera.size))
        return self.distance * (rays @ self.camera.rotation[:, 2])

    def flow_to(self, other: "Rendering") -> Array:
        """(rows, columns, 2): how far each pixel moves into another picture of the same world."""
        pixels = pixel_grid(self.camera.size)
        distances = np.minimum(self.distance, _SKY_DISTANCE)
        points = self.camera.position + self.camera.rays(pixels) * distances[..., None]
        thing_motions = other.scene.poses @ invert(self.scene.poses)
        # The index -1, of the ground and the sky, takes the identity.
        motions = np.concatenate([thing_motions, IDENTITY[None]])[self.things]
        moved = np.einsum("...ij,...j->...i", motions[..., :3, :3], points) + motions[..., :3, 3]
        return (other.camera.project(moved)[0] - pixels).astype(np.float32)

    def disparity_to(self, right: "Rendering") -> Array:
        """For the left picture of a rectified pair."""
        return -self.flow_to(right)[..., 0]


class _Traced(NamedTuple):
    """One block of tiles."""

    colours: Array  # (3, tiles, rays) uint8
    distance: Array  # (tiles, rays)
    part: Array  # (tiles, rays): into the camera's `LocalParts`, or NO_PART
    unoccluded: Array  # (parts,): the rays that would hit each if it were alone


def render_rig(scene: Scene, rig: Rig) -> dict[str, Rendering]:
    """Every camera's picture, by name."""
    renderings = thread_map(partial(render, scene), rig.values())
    return dict(zip(rig, renderings, strict=True))


def visible_shares(renderings: list[Rendering]) -> Array:
    """(things,): how much of each shows, 0 to 1, over all these pictures."""
    count = len(renderings[0].unoccluded)
    shown = np.zeros(count)
    unoccluded = np.zeros(count)
    for rendering in renderings:
        shown += np.bincount(rendering.things.ravel() + 1, minlength=count + 1)[1:]
        unoccluded += rendering.unoccluded
    return shown / np.maximum(unoccluded, 1)


def render(scene: Scene, camera: Camera) -> Rendering:
    """`camera` is mounted on the scene's ego vehicle."""
    posed = camera.moved(scene.world_from_ego)
    if posed.position[2] <= KERB_HEIGHT:
        raise InputError(f"the simulator needs cameras higher than its kerbs, {KERB_HEIGHT} m")
    local = LocalParts.around(scene, posed.position)
    blocks, outside_circle = _tiles(Camera(camera.size, camera.intrinsics, lens=camera.lens))
    traced = [_trace(scene, posed, local, tiles.rotated(posed.rotation)) for tiles in blocks]

    channels = zip(*(block.colours for block in traced), strict=True)
    image = cv2.merge([_untiled(channel, camera.size) for channel in channels])
    image = cv2.GaussianBlur(image, (3, 3), 0.5)
    distance = _untiled([block.distance for block in traced], camera.size)
    parts = _untiled([block.part for block in traced], camera.size)
    owners = scene.owners[local.indices]
    things = np.append(owners, -1).take(parts)
    image[outside_circle] = 0
    distance[outside_circle] = np.nan
    things[outside_circle] = -1
    by_part = np.sum([block.unoccluded for block in traced], axis=0)
    unoccluded = np.bincount(owners, by_part, len(scene.things))
    return Rendering(scene, posed, image, distance, things, unoccluded)


@lru_cache(maxsize=16)
def _tiles(camera: Camera) -> tuple[list[Tiles], tuple[Array, ...]]:
    """A camera's rays in blocks of tiles, and the pixels outside its image circle."""
    width, height = camera.size
    columns = math.ceil(width / _SIDE)
    rows = math.ceil(height / _SIDE)
    rays = camera.rays(pixel_grid((columns * _SIDE, rows * _SIDE)))
    outside_circle = np.nonzero(np.isnan(rays[:height, :width, 0]))
    rays = np.where(np.isnan(rays), (0, 0, 1), rays).astype(np.float32)
    rays = rays.reshape(rows, _SIDE, columns, _SIDE, 3).transpose(4, 0, 2, 1, 3)
    rays = rays.reshape(3, rows * columns, -1)  # (3, tiles, rays)
    axes = rays.mean(axis=2)
    axes /= np.linalg.norm(axes, axis=0)
    spread = np.linalg.norm(rays - axes[..., None], axis=0).max(axis=1)
    blocks = []
    for first in range(0, len(spread), _TILES_AT_ONCE):
        block = slice(first, first + _TILES_AT_ONCE)
        blocks.append(Tiles(rays[:, block].copy(), axes[:, block], spread[block]))
    return blocks, outside_circle


def _untiled(blocks: Sequence[Array], size: Size) -> Array:
    """Blocks of (tiles, rays) -> (height, width)."""
    width, height = size
    rows = math.ceil(height / _SIDE)
    tiles = np.concatenate(blocks).reshape(rows, -1, _SIDE, _SIDE)
    return tiles.swapaxes(1, 2).reshape(rows * _SIDE, -1)[:height, :width]


def _trace(scene: Scene, camera: Camera, local: LocalParts, tiles: Tiles) -> _Traced:
    """Shades the ground, the parts, the haze and the sky, each only in the tiles that show it."""
    origin = camera.position.astype(np.float32)
    light = scene.light
    pixel_angle = np.float32(1 / camera.focal)
    distance, hit, unoccluded = cast_parts(local, tiles)
    colours = np.zeros(tiles.rays.shape, np.float32)

    chosen = _tiles_with(tiles.rays[2] < 0)
    if len(chosen):
        rays = tiles.rays[:, chosen]
        to_ground, road, kerb = cast_ground(scene.ground, origin, rays)
        hit[chosen] = np.where(to_ground < distance[chosen], NO_PART, hit[chosen])
        distance[chosen] = np.minimum(to_ground, distance[chosen])
        ranges = np.minimum(to_ground, _FARTHEST_TEXTURE)
        points = origin[:2, None, None] + rays[:2] * ranges
        # At a grazing angle a pixel is long on the ground: the geometric mean of its two sides.
        footprint = ranges * pixel_angle * np.sqrt(ranges / origin[2])
        colours[:, chosen] = shade_ground(scene, points, footprint, road, kerb)

    chosen = _tiles_with(hit != NO_PART)
    if len(chosen):
        ranges = np.minimum(distance[chosen], _FARTHEST_TEXTURE)
        offsets = tiles.rays[:, chosen] * ranges
        parts = np.maximum(hit[chosen], 0)
        shaded = shade_parts(scene, local, parts, offsets, ranges * pixel_angle)
        colours[:, chosen] = np.where(hit[chosen] != NO_PART, shaded, colours[:, chosen])

    haze = 1 - np.exp(distance / np.float32(-light.visibility))
    colours += (light.haze[:, None, None] - colours) * haze

    chosen = _tiles_with(np.isinf(distance))
    if len(chosen):
        sky = shade_sky(light, tiles.rays[:, chosen])
        colours[:, chosen] = np.where(np.isinf(distance[chosen]), sky, colours[:, chosen])

    colours *= 255 * light.tint[:, None, None]
    return _Traced(colours.clip(0, 255).astype(np.uint8), distance, hit, unoccluded)


def _tiles_with(rays: Array) -> Array:
    """(tiles, rays) bool -> the indices of the tiles that have any."""
    return np.flatnonzero(rays.any(axis=1))
