"""The colour of what a ray hit: (3, ...) RGB, 0 to 1. It is the same from every camera."""

import numpy as np

from bev.arrays import Array
from bev.sim.raycast import LocalParts
from bev.sim.scene import Light, Scene
from bev.sim.textures import TILE, Pattern, atlas, sample, sample_grain

_GRAIN_PER_METRE = np.float32(14)
_ROAD = 2  # in the ground's palette, after the verge and the pavement
_KERB = 3
_AMBIENT_LIGHT = (0.72, 0.62, 0.85)  # on a part's sides, ends and top
_OVERSIZE = 1.001  # so that a tile which covers a face does not start again at its edge


def _column(colour: Array) -> Array:
    return colour[:, None, None]


def _grain(u: Array, v: Array, footprint: Array) -> Array:
    """Surface noise, fading where a pixel spans several of its texels and would alias."""
    noise = sample_grain(u * _GRAIN_PER_METRE, v * _GRAIN_PER_METRE)
    return noise / np.maximum(footprint * _GRAIN_PER_METRE / 2, 1)


def shade_sky(light: Light, rays: Array) -> Array:
    """From the haze at the horizon to the zenith's colour, with clouds."""
    height = np.clip(rays[2] * 3, 0, 1)
    clouds = sample_grain(rays[0] * 60 + rays[2] * 150, rays[1] * 60 + rays[2] * 90)
    return _column(light.haze) + _column(light.zenith - light.haze) * (height * (1 + 0.3 * clouds))


def shade_ground(scene: Scene, points: Array, footprint: Array, road: Array, kerb: Array) -> Array:
    """`footprint` is the length of ground, in metres, that each pixel spans."""
    ground = scene.ground
    x, y = points
    kerb_colour = ground.pavement_colour * 0.8
    palette = np.stack(
        [ground.verge_colour, ground.pavement_colour, ground.road_colour, kerb_colour]
    )
    surface = np.where(kerb, _KERB, np.where(road, _ROAD, ground.is_paved(x, y)))
    colours = palette.T.astype(np.float32).take(surface, axis=1)
    colours += (_column(ground.paint_colour) - colours) * ground.paint(x, y)
    patches = sample_grain(y, x) / np.maximum(footprint / 3, 1)
    colours *= (1 + 0.1 * _grain(x, y, footprint) + 0.05 * patches) * (1 - scene.shadow(x, y))
    return colours


def shade_parts(
    scene: Scene, local: LocalParts, hit: Array, offsets: Array, footprint: Array
) -> Array:
    """`hit` has each ray's part. `offsets` are the points, from the camera, on the world's axes."""
    parts = scene.parts[local.indices]
    points = local.into_parts(offsets, hit) + local.origins.take(hit, axis=1)
    half_sizes = local.half_sizes.take(hit, axis=1)
    inset = half_sizes - np.abs(points)
    on_top = inset[2] < np.minimum(inset[0], inset[1])
    on_end = (inset[0] < inset[1]) & ~on_top
    face = hit * 3 + on_end + 2 * on_top  # into (parts, 3) tables: sides, ends and top

    # Metres across and up the face.
    from_corner = points + half_sizes
    u = np.where(on_end, from_corner[1], from_corner[0])
    v = np.where(on_top, from_corner[1], from_corner[2])
    texels = _pattern_at(parts, local, face, u, v)

    outward = np.sign(np.where(on_top, points[2], np.where(on_end, points[0], points[1])))
    brightness = _brightness(scene.light, local, face, outward)
    own_patch = (local.indices % 31).astype(np.float32).take(hit)  # so that no two look alike
    roughness = np.ascontiguousarray(parts["roughness"]).take(hit)
    brightness *= 1 + roughness * _grain(u + own_patch, v, footprint)

    paint = np.ascontiguousarray(parts["colour"].T).take(hit, axis=1)
    return (texels[:3] + texels[3] * paint) * brightness


def _pattern_at(parts: Array, local: LocalParts, face: Array, u: Array, v: Array) -> Array:
    """(4, ...): the atlas's texels."""
    length, width, height = 2 * local.half_sizes
    face_widths = np.stack([length, width, length], axis=1)
    face_heights = np.stack([height, height, width], axis=1)
    repeats = parts["repeat"][:, None]
    tile_widths = np.where(repeats > 0, repeats, face_widths * _OVERSIZE)
    tile_heights = np.where(repeats > 0, repeats, face_heights * _OVERSIZE)
    across = np.maximum(u, 0) / tile_widths.take(face)
    up = np.maximum(v, 0) / tile_heights.take(face)

    patterns = np.stack([parts["sides"], parts["ends"], np.full(len(parts), Pattern.PLAIN)], axis=1)
    first_columns = (patterns * TILE).astype(np.float32).take(face)
    columns = (across - np.floor(across)) * (TILE - 1) + first_columns
    rows = (up - np.floor(up)) * (TILE - 1)
    return np.moveaxis(sample(atlas(), columns, rows), -1, 0)


def _brightness(light: Light, local: LocalParts, face: Array, outward: Array) -> Array:
    """Lambert's law: ambient + sunshine * max(normal . sun, 0). `outward` is the normal's sign."""
    count = len(local.indices)
    sun = local.into_parts(np.repeat(light.sun[:, None], count, axis=1), np.arange(count))
    along_normals = sun[[1, 0, 2]].T.ravel()  # sides face y, ends x, and the top z
    sunlit = np.maximum(along_normals.take(face) * outward, 0)
    ambient = np.tile(np.array(_AMBIENT_LIGHT, np.float32), count).take(face)
    return ambient + np.float32(light.sunshine) * sunlit
