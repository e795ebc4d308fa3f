"""Two cameras with swapped cables: each picture fits its neighbours better in the other's place."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera
from bev.geometry.rig import Rig

_SIZE = (48, 27)  # of a miniature: coarse enough to forgive parallax and a little miscalibration
_SCENE_DISTANCE = 25.0  # metres to whatever is not the ground
_ELEVATIONS = np.radians(np.arange(-14, 16))
_AZIMUTHS = np.radians(np.arange(360))
_LEAST_POINTS = 60  # in an overlap
_LEAST_OVERLAPS = 3  # that a swap must bear on
_MISMATCH_FLOOR = 0.02
_MOST_RATIO = 0.65  # of the mismatch after a swap to that before
_MOST_MISMATCH = 0.5  # after it


class _Overlap(NamedTuple):
    """The same points of the scene, as flat indices into the miniatures of two cameras."""

    cameras: tuple[int, int]
    pixels: Array  # (2, points)


def miniature(image: Array) -> Array:
    """All that `swapped_cameras` needs of an RGB image."""
    sampled = cv2.resize(image, (2 * _SIZE[0], 2 * _SIZE[1]))
    return cv2.resize(sampled, _SIZE, interpolation=cv2.INTER_AREA)


def swapped_cameras(miniatures: Mapping[str, Array], rig: Rig) -> tuple[str, ...]:
    """The two cameras that show each other's pictures, or none. It takes overlapping views."""
    names = list(miniatures)
    overlaps = _overlaps(tuple(rig[name] for name in names))
    if len(overlaps) < _LEAST_OVERLAPS:
        return ()
    colours = np.stack(list(miniatures.values())).reshape(len(names), -1, 3)
    # (overlaps, pictures, pictures): with any two pictures in the places of an overlap's cameras.
    mismatches = np.stack([_mismatches(colours, overlap.pixels) for overlap in overlaps])
    log_mismatches = np.log(mismatches + _MISMATCH_FLOOR)

    # The geometric mean of the mismatch, over the overlaps that a swap changes.
    places, swaps, shown, weights = _swaps(tuple(each.cameras for each in overlaps), len(names))
    each = np.arange(len(overlaps))
    before = np.exp(weights @ log_mismatches[each, places[0], places[1]])  # (swaps,)
    after = np.exp((weights * log_mismatches[each, shown[:, 0], shown[:, 1]]).sum(axis=1))

    is_credible = (np.count_nonzero(weights, axis=1) >= _LEAST_OVERLAPS) & (after < _MOST_MISMATCH)
    ratios = np.where(is_credible, after / before, np.inf)
    if ratios.min() >= _MOST_RATIO:
        return ()
    return tuple(names[index] for index in swaps[ratios.argmin()])


@lru_cache(maxsize=16)
def _swaps(overlaps: tuple[tuple[int, int], ...], cameras: int) -> tuple[Array, ...]:
    """Which picture each side of each overlap shows now, and would show after each swap."""
    places = np.array(overlaps).T  # (2, overlaps)
    swaps = np.array(list(combinations(range(cameras), 2)))  # (swaps, 2)
    one, other = swaps.T[..., None, None]
    shown = np.where(places == one, other, places)  # (swaps, 2, overlaps)
    shown = np.where(places == other, one, shown)
    changed = (shown != places).any(axis=1)  # (swaps, overlaps)
    weights = changed / changed.sum(axis=1, keepdims=True).clip(1)
    return places, swaps, shown, weights


def _mismatches(colours: Array, pixels: Array) -> Array:
    """(pictures, pictures): 1 - the normalised cross-correlation, which ignores exposure."""
    samples = colours.take(pixels, axis=1).reshape(len(colours), 2, -1).astype(np.float32)
    samples -= np.einsum("psn->ps", samples)[..., None] / samples.shape[2]
    lengths = np.sqrt(np.einsum("psn,psn->ps", samples, samples)) + 1e-3
    return 1 - samples[:, 0] @ samples[:, 1].T / (lengths[:, :1] * lengths[:, 1])


@lru_cache(maxsize=16)
def _overlaps(cameras: tuple[Camera, ...]) -> list[_Overlap]:
    if len(cameras) < _LEAST_OVERLAPS:
        return []
    centre = np.mean([camera.position for camera in cameras], axis=0)
    azimuths, elevations = np.meshgrid(_AZIMUTHS, _ELEVATIONS)
    rays = np.stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)], axis=-1)
    rays = rays.reshape(-1, 3)
    distances_to_ground = centre[2] / (-rays[:, 2:]).clip(1e-6)
    points = centre + rays * np.minimum(distances_to_ground, _SCENE_DISTANCE)
    pixels, in_picture = zip(*(camera.project(points) for camera in cameras), strict=True)

    def flat_pixels(index: int, shared: Array) -> Array:
        shares = (pixels[index][shared] + 0.5) / cameras[index].size
        columns, rows = (shares * _SIZE).astype(int).T
        return np.ravel_multi_index((rows, columns), _SIZE[::-1], mode="clip")

    overlaps = []
    for first, second in combinations(range(len(cameras)), 2):
        shared = in_picture[first] & in_picture[second]
        if shared.sum() >= _LEAST_POINTS:
            both = np.stack([flat_pixels(first, shared), flat_pixels(second, shared)])
            overlaps.append(_Overlap((first, second), both))
    return overlaps
