"""The ground under a camera, which gives a reconstruction its scale and the camera its tilt."""

from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.videodepth.sfm.reconstruct import Reconstruction


class Ground(NamedTuple):
    height: float  # of the camera, in the reconstruction's unit
    down: Array  # in the camera's frame


def find_ground(scene: Reconstruction) -> Ground:
    """For a camera on a vehicle, the ground stays in one place in the camera's frame; walls and cars do not."""
    rng, points = np.random.default_rng(0), scene.points
    points = points[
        (points[:, 1] > 0.06 * points[:, 2]) & (np.abs(points[:, 0]) < 3 * points[:, 1])
    ]
    points = points[rng.permutation(len(points))[:4000]]
    if len(points) >= 100:
        trios = points[rng.integers(len(points), size=(500, 3))]
        planes = np.linalg.pinv(trios) @ np.ones(3)  # plane . point = 1
        planes = planes[planes[:, 1] > 0.7 * np.linalg.norm(planes, axis=1)]
        on_plane = np.abs(planes @ points.T - 1) < 0.06
        if len(planes) and (best := on_plane[on_plane.sum(axis=1).argmax()]).mean() > 0.25:
            plane = np.linalg.lstsq(points[best], np.ones(best.sum()), rcond=None)[0]
            return Ground(float(1 / np.linalg.norm(plane)), plane / np.linalg.norm(plane))
    raise InputError(
        "--height needs flat, textured ground under a moving camera, and none was found; give --speed"
    )
