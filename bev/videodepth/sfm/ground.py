"""The ground under a camera, which gives a reconstruction its scale and the camera its tilt."""

from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.videodepth.sfm.reconstruct import Reconstruction

_LEAST_DIP = 0.06  # the tangent of the angle by which a point lies below the optical axis
_WIDEST = 3  # how far to the side it may lie, in its distances below that axis
_FEWEST_POINTS = 100
_MOST_POINTS = 4000
_HYPOTHESES = 500
_LEAST_LEVEL = 0.7  # the cosine between a plane's normal and the camera's downward axis
_INLIER = 0.06  # a point's distance from the plane, as a share of the camera's
_LEAST_INLIERS = 0.25  # a share of the points


class Ground(NamedTuple):
    """The ground plane, seen from the camera."""

    height: float  # of the camera, in the reconstruction's unit
    down: Array  # the plane's unit normal, in the camera's frame


def find_ground(scene: Reconstruction) -> Ground:
    """For a camera on a vehicle, the ground keeps its place in the camera's frame; walls do not."""
    rng = np.random.default_rng(0)
    right, down, ahead = scene.points.T
    points = scene.points[(down > _LEAST_DIP * ahead) & (np.abs(right) < _WIDEST * down)]
    points = points[rng.permutation(len(points))[:_MOST_POINTS]]
    plane = _ransac_plane(points, rng) if len(points) >= _FEWEST_POINTS else None
    if plane is None:
        raise InputError(
            "--height needs flat, textured ground under a moving camera, and none was found; "
            "give --speed"
        )
    length = np.linalg.norm(plane)
    return Ground(float(1 / length), plane / length)


def _ransac_plane(points: Array, rng: np.random.Generator) -> Array | None:
    """The roughly level plane, `plane . point = 1`, that most of the (n, 3) points lie on."""
    triples = points[rng.integers(len(points), size=(_HYPOTHESES, 3))]
    planes = np.linalg.pinv(triples) @ np.ones(3)
    planes = planes[planes[:, 1] > _LEAST_LEVEL * np.linalg.norm(planes, axis=1)]
    if not len(planes):
        return None
    on_plane = np.abs(planes @ points.T - 1) < _INLIER  # (planes, points)
    inliers = on_plane[on_plane.sum(axis=1).argmax()]
    if inliers.mean() <= _LEAST_INLIERS:
        return None
    return np.linalg.lstsq(points[inliers], np.ones(inliers.sum()), rcond=None)[0]
