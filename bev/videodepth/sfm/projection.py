"""What bundle adjustment fits, and the reprojection with its derivatives.

A point is a direction d and an inverse depth rho from a fixed origin o, so a camera that only
rotates is no special case. A camera with rotation R and centre c sees it at

    X = R (d + rho (o - c)),    x = (X1, X2) / X3,    pixel = f x (1 + k1 r^2 + k2 r^4) + (cx, cy)

where r = |x|.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bev.arrays import Array
from bev.videodepth.sfm.tracks import Tracks

# The entries of `optics`. The readout is the share of a frame's time that a rolling shutter takes.
OPTICS = 7
LOG_FOCAL, LOG_ASPECT, CX, CY, K1, K2, READOUT = range(OPTICS)
_LEAST_DEPTH = 0.05  # of X; these two keep a point behind the camera from overflowing
_WIDEST = 4  # of x


@dataclass(frozen=True)
class Bundle:
    """One camera's optics, its poses, and the points that it sees."""

    optics: Array  # (7,)
    height: int  # of the image, in pixels
    rotations: Array  # (frames, 3, 3): camera from world
    centres: Array  # (frames, 3)
    origins: Array  # (points, 3)
    directions: Array  # (points, 3), of unit length
    inverse_depths: Array  # (points,), along the directions; 0 is at infinity
    travels: bool = True  # false holds the centres, as on a tripod

    @property
    def typical_inverse_depth(self) -> float:
        """The median over the points that are not at infinity."""
        if not self.inverse_depths.any():
            return 1.0
        return float(np.median(self.inverse_depths[self.inverse_depths > 0]))

    def in_cameras(self, tracks: Tracks) -> Array:
        """(observations, 3): X, the point in its camera's frame times its inverse depth."""
        offsets = self.origins[tracks.points] - self.centres[tracks.frames]
        rays = self.directions[tracks.points] + self.inverse_depths[tracks.points, None] * offsets
        return np.einsum("nij,nj->ni", self.rotations[tracks.frames], rays)

    def with_points_moved(self, steps: Array) -> "Bundle":
        """`steps` is (points, 3): along the direction's two tangents, and of the inverse depth."""
        directions = self.directions + (_tangents(self.directions) @ steps[:, :2, None])[..., 0]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        inverse_depths = np.maximum(self.inverse_depths + steps[:, 2], 0)
        return replace(self, directions=directions, inverse_depths=inverse_depths)


class Linearised(NamedTuple):
    """The reprojection residuals in pixels, and their Jacobians."""

    residuals: Array  # (observations, 2)
    by_pose: Array  # (observations, 2, 6): a rotation vector, and the centre
    by_optics: Array  # (observations, 2, 7)
    by_point: Array  # (observations, 2, 3), as in `Bundle.with_points_moved`


def focal_lengths(optics: Array) -> Array:
    """(fx, fy) in pixels."""
    return np.exp(optics[LOG_FOCAL] + np.array([0, optics[LOG_ASPECT]]))


def linearise(bundle: Bundle, tracks: Tracks) -> Linearised:
    """Project every observation's point. Each `by_NAME` is the pixel's derivative by NAME."""
    optics = bundle.optics
    in_camera = bundle.in_cameras(tracks)
    # A rolling shutter sees each row at its own time, while the camera rotates.
    row_times = tracks.pixels[:, 1:] / bundle.height - 0.5
    drift = np.cross(_angular_velocities(bundle.rotations)[tracks.frames], in_camera) * row_times
    in_camera = in_camera + optics[READOUT] * drift

    focals = focal_lengths(optics)
    depth = np.maximum(in_camera[:, 2:], _LEAST_DEPTH)
    plane = (in_camera[:, :2] / depth).clip(-_WIDEST, _WIDEST)  # x
    r2 = (plane**2).sum(axis=1, keepdims=True)
    distortion = 1 + r2 * (optics[K1] + r2 * optics[K2])
    centred = focals * plane * distortion
    residuals = centred + optics[[CX, CY]] - tracks.pixels

    slope = 2 * (optics[K1] + 2 * optics[K2] * r2)
    radial = (slope * plane)[:, :, None] * plane[:, None]
    by_plane = focals[:, None] * (distortion[..., None] * np.eye(2) + radial)
    by_depth = -(by_plane @ plane[..., None])
    by_in_camera = np.concatenate([by_plane, by_depth], axis=2) / depth[..., None]
    by_ray = by_in_camera @ bundle.rotations[tracks.frames]

    by_optics = np.zeros((len(in_camera), 2, OPTICS))
    by_optics[:, :, LOG_FOCAL] = centred
    by_optics[:, 1, LOG_ASPECT] = centred[:, 1]
    by_optics[:, 0, CX] = 1
    by_optics[:, 1, CY] = 1
    by_optics[:, :, K1] = focals * plane * r2
    by_optics[:, :, K2] = focals * plane * r2**2
    by_optics[:, :, READOUT] = (by_in_camera @ drift[..., None])[..., 0]

    offsets = bundle.origins[tracks.points] - bundle.centres[tracks.frames]
    tangents = _tangents(bundle.directions)[tracks.points]
    by_point = by_ray @ np.concatenate([tangents, offsets[..., None]], axis=2)

    by_rotation = np.cross(in_camera[:, None], by_in_camera)
    if bundle.travels:
        by_centre = -bundle.inverse_depths[tracks.points, None, None] * by_ray
    else:
        by_centre = np.zeros_like(by_ray)
    by_pose = np.concatenate([by_rotation, by_centre], axis=2)
    return Linearised(residuals, by_pose, by_optics, by_point)


def _angular_velocities(rotations: Array) -> Array:
    """(frames, 3) in radians a frame, from each frame's two neighbours."""
    frames = np.arange(len(rotations))
    later = np.minimum(frames + 1, len(frames) - 1)
    earlier = np.maximum(frames - 1, 0)
    between = Rotation.from_matrix(rotations[later] @ rotations[earlier].swapaxes(1, 2))
    return between.as_rotvec() / np.maximum(later - earlier, 1)[:, None]


def _tangents(directions: Array) -> Array:
    """(points, 3, 2): two unit vectors at right angles to each direction."""
    first = np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return np.stack([first, np.cross(directions, first)], axis=2)
