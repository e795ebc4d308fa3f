"""Pictures of a scene through any `Camera`, with exact depth, flow and disparity."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from bev.arrays import Array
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


@dataclass(frozen=True)
class Rendering:
    scene: Scene
    camera: Camera  # posed in the world
    image: Array  # (rows, columns, 3) RGB uint8
    distance: Array  # (rows, columns): metres along each ray; infinite in the sky
    things: Array  # (rows, columns): the index of the thing seen, or -1
    unhidden: Array  # (things,): the pixels that each would cover if nothing stood before it

    def depth(self) -> Array:
        """Metres along the optical axis."""
        return self.distance * (
            self.camera.rays(pixel_grid(self.camera.size)) @ self.camera.rotation[:, 2]
        )

    def flow_to(self, other: "Rendering") -> Array:
        """(rows, columns, 2): how far each pixel's point moves into another picture of the same world."""
        pixels = pixel_grid(self.camera.size)
        points = (
            self.camera.position
            + self.camera.rays(pixels) * np.minimum(self.distance, 1e9)[..., None]
        )
        motions = np.concatenate([other.scene.poses @ invert(self.scene.poses), IDENTITY[None]])[
            self.things
        ]
        moved = np.einsum("...ij,...j->...i", motions[..., :3, :3], points) + motions[..., :3, 3]
        return (other.camera.project(moved)[0] - pixels).astype(np.float32)

    def disparity_to(self, right: "Rendering") -> Array:
        """For the left picture of a rectified pair."""
        return -self.flow_to(right)[..., 0]


def render_rig(scene: Scene, rig: Rig) -> dict[str, Rendering]:
    return dict(
        zip(rig, thread_map(lambda camera: render(scene, camera), rig.values()), strict=True)
    )


def visible_shares(renderings: list[Rendering]) -> Array:
    """(things,): how much of each shows, over all these pictures."""
    count = len(renderings[0].unhidden)
    shown = sum(
        np.bincount(each.things.ravel() + 1, minlength=count + 1)[1:] for each in renderings
    )
    return shown / np.maximum(sum(each.unhidden for each in renderings), 1)


def render(scene: Scene, camera: Camera) -> Rendering:
    """`camera` is mounted on the scene's ego vehicle."""
    posed = camera.moved(scene.world_from_ego)
    if posed.position[2] <= KERB_HEIGHT:
        raise InputError(f"the simulator needs cameras higher than its kerbs, {KERB_HEIGHT} m")
    local = LocalParts.around(scene, posed.position)
    blocks, unlit = _tiles(Camera(camera.size, camera.intrinsics, lens=camera.lens))
    traced = [_trace(scene, posed, local, tiles.turned(posed.rotation)) for tiles in blocks]
    colours, distance, hit, unhidden = zip(*traced, strict=True)

    def untiled(pieces: tuple[Array, ...]) -> Array:
        width, height = camera.size
        tiled = np.concatenate(pieces).reshape(-(-height // _SIDE), -1, _SIDE, _SIDE)
        return tiled.swapaxes(1, 2).reshape(len(tiled) * _SIDE, -1)[:height, :width]

    image = cv2.merge([untiled(channel) for channel in zip(*colours, strict=True)])
    image = cv2.GaussianBlur(image, (3, 3), 0.5)
    owners = scene.owners[local.indices]
    distances, things = untiled(distance), np.append(owners, -1).take(untiled(hit))
    image[unlit], distances[unlit], things[unlit] = 0, np.nan, -1
    return Rendering(
        scene,
        posed,
        image,
        distances,
        things,
        np.bincount(owners, sum(unhidden), len(scene.things)),
    )


@lru_cache(maxsize=16)
def _tiles(camera: Camera) -> tuple[list[Tiles], tuple[Array, ...]]:
    """A camera's rays in blocks of tiles, and the pixels outside its image circle."""
    columns, rows = (-(-side // _SIDE) for side in camera.size)
    rays = camera.rays(pixel_grid((columns * _SIDE, rows * _SIDE)))
    unlit = np.nonzero(np.isnan(rays[: camera.size[1], : camera.size[0], 0]))
    rays = np.where(np.isnan(rays), (0, 0, 1), rays).astype(np.float32)
    rays = (
        rays.reshape(rows, _SIDE, columns, _SIDE, 3)
        .transpose(4, 0, 2, 1, 3)
        .reshape(3, rows * columns, -1)
    )
    axes = rays.mean(axis=2)
    axes /= np.linalg.norm(axes, axis=0)
    spread = np.linalg.norm(rays - axes[..., None], axis=0).max(axis=1)
    blocks = [
        slice(first, first + _TILES_AT_ONCE) for first in range(0, len(spread), _TILES_AT_ONCE)
    ]
    return [Tiles(rays[:, block].copy(), axes[:, block], spread[block]) for block in blocks], unlit


def _trace(
    scene: Scene, camera: Camera, local: LocalParts, tiles: Tiles
) -> tuple[Array, Array, Array, Array]:
    origin, light, pixel = (
        camera.position.astype(np.float32),
        scene.light,
        np.float32(1 / camera.focal),
    )
    distance, hit, unhidden = cast_parts(local, tiles)
    colours = np.zeros(tiles.rays.shape, np.float32)

    if len(rows := np.flatnonzero((tiles.rays[2] < 0).any(axis=1))):
        rays = tiles.rays[:, rows]
        to_ground, road, kerb = cast_ground(scene.ground, origin, rays)
        hit[rows] = np.where(to_ground < distance[rows], NO_PART, hit[rows])
        distance[rows] = np.minimum(to_ground, distance[rows])
        reach = np.minimum(to_ground, np.float32(2000))
        footprint = reach * pixel * np.sqrt(reach / origin[2])
        colours[:, rows] = shade_ground(
            scene, origin[:2, None, None] + rays[:2] * reach, footprint, road, kerb
        )

    if len(rows := np.flatnonzero((hit != NO_PART).any(axis=1))):
        reach = np.minimum(distance[rows], np.float32(2000))
        shaded = shade_parts(
            scene, local, np.maximum(hit[rows], 0), tiles.rays[:, rows] * reach, reach * pixel
        )
        colours[:, rows] = np.where(hit[rows] != NO_PART, shaded, colours[:, rows])

    colours += (light.haze[:, None, None] - colours) * (
        1 - np.exp(distance / np.float32(-light.visibility))
    )
    if len(rows := np.flatnonzero(np.isinf(distance).any(axis=1))):
        colours[:, rows] = np.where(
            np.isinf(distance[rows]), shade_sky(light, tiles.rays[:, rows]), colours[:, rows]
        )
    colours *= 255 * light.tint[:, None, None]
    return colours.clip(0, 255).astype(np.uint8), distance, hit, unhidden
