"""The colour of what a ray hit: (3, ...) RGB, 0 to 1. A surface looks the same from every camera."""

import numpy as np

from bev.arrays import Array
from bev.sim.raycast import LocalParts
from bev.sim.scene import Light, Scene
from bev.sim.textures import TILE, Pattern, atlas, sample, sample_grain

_GRAIN_PER_METRE = np.float32(14)


def _column(colour: Array) -> Array:
    return colour[:, None, None]


def _grain(u: Array, v: Array, footprint: Array) -> Array:
    """Surface noise, fading where a pixel spans several of its texels and would alias."""
    return sample_grain(u * _GRAIN_PER_METRE, v * _GRAIN_PER_METRE) / np.maximum(
        footprint * _GRAIN_PER_METRE / 2, 1
    )


def shade_sky(light: Light, rays: Array) -> Array:
    height = np.clip(rays[2] * 3, 0, 1)
    clouds = sample_grain(rays[0] * 60 + rays[2] * 150, rays[1] * 60 + rays[2] * 90)
    return _column(light.haze) + _column(light.zenith - light.haze) * (height * (1 + 0.3 * clouds))


def shade_ground(scene: Scene, points: Array, footprint: Array, road: Array, kerb: Array) -> Array:
    """`footprint` is the length of ground, in metres, that each pixel spans."""
    ground, (x, y) = scene.ground, points[:2]
    palette = np.stack(
        [
            ground.verge_colour,
            ground.pavement_colour,
            ground.road_colour,
            ground.pavement_colour * 0.8,
        ]
    )
    surface = np.where(kerb, 3, np.where(road, 2, ground.is_paved(x, y)))
    colours = palette.T.astype(np.float32).take(surface, axis=1)
    colours += (_column(ground.paint_colour) - colours) * ground.paint(x, y)
    patches = sample_grain(y, x) / np.maximum(footprint / 3, 1)
    colours *= (1 + 0.1 * _grain(x, y, footprint) + 0.05 * patches) * (1 - scene.shadow(x, y))
    return colours


def shade_parts(
    scene: Scene, local: LocalParts, hit: Array, offsets: Array, footprint: Array
) -> Array:
    """`offsets` are the points hit, from the camera, along the world's axes."""
    parts = scene.parts[local.indices]
    points = local.turn(offsets, hit) + local.origins.take(hit, axis=1)
    half = local.half_sizes.take(hit, axis=1)
    inset = half - np.abs(points)
    on_top = inset[2] < np.minimum(inset[0], inset[1])
    on_end = (inset[0] < inset[1]) & ~on_top
    from_corner = points + half
    u, v = (
        np.where(on_end, from_corner[1], from_corner[0]),
        np.where(on_top, from_corner[1], from_corner[2]),
    )

    # One row for each part's side, end and top.
    face = hit * 3 + on_end + 2 * on_top
    repeats, (length, width, height) = parts["repeat"][:, None], 2 * local.half_sizes
    tile_width = np.where(repeats > 0, repeats, np.stack([length, width, length], axis=1) * 1.001)
    tile_height = np.where(repeats > 0, repeats, np.stack([height, height, width], axis=1) * 1.001)
    patterns = np.stack([parts["sides"], parts["ends"], np.full(len(parts), Pattern.PLAIN)], axis=1)
    across, up = np.maximum(u, 0) / tile_width.take(face), np.maximum(v, 0) / tile_height.take(face)
    columns = (across - np.floor(across)) * (TILE - 1) + (patterns * TILE).astype(np.float32).take(
        face
    )
    texels = np.moveaxis(sample(atlas(), columns, (up - np.floor(up)) * (TILE - 1)), -1, 0)

    sun = local.turn(np.repeat(scene.light.sun[:, None], len(parts), axis=1), np.arange(len(parts)))
    outward = np.sign(np.where(on_top, points[2], np.where(on_end, points[0], points[1])))
    sunlit = np.maximum(sun[[1, 0, 2]].T.ravel().take(face) * outward, 0)
    lit = (
        np.array([0.72, 0.62, 0.85] * len(parts), np.float32).take(face)
        + np.float32(scene.light.sunshine) * sunlit
    )
    own_patch = (local.indices % 31).astype(np.float32).take(hit)
    lit *= 1 + np.ascontiguousarray(parts["roughness"]).take(hit) * _grain(
        u + own_patch, v, footprint
    )
    return (
        texels[:3] + texels[3] * np.ascontiguousarray(parts["colour"].T).take(hit, axis=1)
    ) * lit
