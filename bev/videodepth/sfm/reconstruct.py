"""Self-calibration: the camera, its path and a sparse scene, from tracks alone.

Incremental SfM starts from a guess of the optics, and a bundle adjustment then frees them. While
the focal length is still far from the guess, both are repeated from a better one.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bev.arrays import Array, Size
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import make_pose
from bev.videodepth.sfm.bundle import Adjusted, Prior, adjust
from bev.videodepth.sfm.incremental import FEWEST_POINTS, camera_of, incremental_sfm
from bev.videodepth.sfm.projection import CX, CY, K1, K2, LOG_ASPECT, LOG_FOCAL, READOUT, Bundle
from bev.videodepth.sfm.tracks import Tracks

LEAST_ROTATION = 5.0  # degrees of pan or tilt that determine the intrinsics
WORST_FOCAL = 0.04  # the relative deviation up to which they count as determined
_LEAST_TRAVEL = 0.02  # in typical depths of the scene
_SHORT_PATH = 2.0  # the same
_TRIPOD_ALLOWANCE = 0.85  # travel always fits a little better, by fitting the noise
_ATTEMPTS = 4
_SETTLED_FOCAL = 0.04  # a change of the focal length's logarithm that needs no other attempt
_LARGEST_FOCAL_STEP = 0.4  # the most that it changes from one attempt to the next
_STRETCH_ALLOWANCE = 0.97  # of the cost with square pixels
_LEAST_STRETCH = 0.03  # the logarithm of fy / fx
_LEAST_ERROR = 0.05  # pixels; no tracker is better
_OPTIMISM = 8.0  # a track's errors are correlated, so formal deviations are this much too small
_SIGNIFICANT_DEPTH = 12  # deviations between a point's inverse depth and infinity


@dataclass(frozen=True)
class Reconstruction:
    """A camera, its path, and the points whose depth is known. The scale is arbitrary."""

    camera: Camera
    world_from_camera: Array  # (frames, 4, 4); the first is the identity
    observations: Tracks
    points: Array  # (observations, 3), each in its camera's frame
    focal_deviation: float  # relative
    error: float  # the median reprojection error, in pixels
    typical_depth: float

    @property
    def is_determined(self) -> bool:
        """Without rotation, any focal length explains the pictures, in a scene stretched to fit."""
        rotates = widest_rotation(self.world_from_camera) >= LEAST_ROTATION
        return rotates and self.focal_deviation <= WORST_FOCAL

    @property
    def has_parallax(self) -> bool:
        """Whether the camera travels enough to see depth."""
        travel = float(np.linalg.norm(np.ptp(self.world_from_camera[:, :3, 3], axis=0)))
        has_points = len(self.points) >= FEWEST_POINTS * len(self.world_from_camera)
        return has_points and travel > _LEAST_TRAVEL * self.typical_depth

    def points_in(self, frame: int) -> Array:
        """(n, 3): those that one frame sees, in its camera's frame."""
        start, end = np.searchsorted(self.observations.frames, (frame, frame + 1))
        return self.points[start:end]

    def scaled(self, factor: float) -> "Reconstruction":
        """With every length multiplied."""
        poses = self.world_from_camera
        return replace(
            self,
            world_from_camera=make_pose(poses[:, :3, :3], poses[:, :3, 3] * factor),
            points=self.points * factor,
            typical_depth=self.typical_depth * factor,
        )


def widest_rotation(poses: Array) -> float:
    """Degrees between the two optical axes that differ most."""
    axes = poses[:: len(poses) // 500 + 1, :3, 2]
    return math.degrees(math.acos(np.clip((axes @ axes.T).min(), -1, 1)))


def plain_camera(size: Size) -> Camera:
    """The first guess: 67 degrees across."""
    focal = 0.75 * max(size)
    return Camera(size, intrinsic_matrix(focal, focal, (size[0] - 1) / 2, (size[1] - 1) / 2))


def reconstruct(
    tracks: Tracks, frames: int, size: Size, given: Camera | None = None
) -> Reconstruction:
    """From the tracks through `frames` images of `size`. A `given` camera keeps its intrinsics."""
    lost = np.flatnonzero(np.bincount(tracks.frames, minlength=frames) < FEWEST_POINTS)
    if len(lost) > frames / 2:
        raise InputError(
            "too little can be followed from frame to frame; the clip needs texture, and no cuts"
        )
    if len(lost):
        notice(
            f"The camera is lost in {len(lost)} frames, from number {lost[0]}; "
            "distrust its path there."
        )
    fitted = _solve(tracks, frames, given or plain_camera(size), is_known=given is not None)
    if given or fitted.is_determined:
        return fitted
    # Left free, optics that nothing determines follow the tracker's drift, and bend the path.
    assumed = _solve(tracks, frames, plain_camera(size), is_known=True)
    return replace(assumed, focal_deviation=math.inf)


def _solve(tracks: Tracks, frames: int, camera: Camera, is_known: bool) -> Reconstruction:
    prior = _optics_prior(camera, is_known)
    optics = prior.optics
    # A path found with the wrong lens is bent, and is quicker found again than bent back.
    for _ in range(_ATTEMPTS):
        fitted = _best_fit(incremental_sfm(tracks, frames, optics, camera.size), tracks, prior)
        step = fitted.optics_ahead - optics
        rotation = widest_rotation(fitted.bundle.rotations.swapaxes(1, 2))
        if abs(step[LOG_FOCAL]) < _SETTLED_FOCAL or rotation < LEAST_ROTATION:
            break
        optics = optics + step * min(_LARGEST_FOCAL_STEP / abs(step[LOG_FOCAL]), 1)

    inliers = _without_outliers(tracks, fitted, medians=3)
    fitted = _adjust_all(fitted.bundle, inliers, 15, prior)
    if not is_known:
        fitted = _stretched_if_better(fitted, inliers, prior)
    return _reconstruction(fitted, inliers, camera, is_known)


def _adjust_all(
    bundle: Bundle, tracks: Tracks, iterations: int, prior: Prior | None = None
) -> Adjusted:
    """Every frame moves but the first, which is the world's frame."""
    return adjust(bundle, tracks, range(1, len(bundle.centres)), iterations, prior)


def _optics_prior(camera: Camera, is_known: bool) -> Prior:
    """The centre may be anywhere in a cropped picture, and most lenses are straight."""
    (fx, _, cx), (_, fy, cy) = camera.intrinsics[:2]
    k1, k2, *_ = (*camera.lens.distortion, 0, 0)
    centre_weight = 12 / camera.size[0]
    # In the order of the optics.
    expected = np.array([math.log(fx), math.log(fy / fx), cx, cy, k1, k2, 0])
    weights = np.array([3, 10, centre_weight, centre_weight, 12, 40, 3])
    free = [READOUT] if is_known else [LOG_FOCAL, CX, CY, K1, K2, READOUT]
    return Prior(free, expected, weights)


def _best_fit(start: Bundle, tracks: Tracks, prior: Prior) -> Adjusted:
    """Free the optics. On a short path, a camera on a tripod competes."""

    def candidate(bundle: Bundle, fitted_on: Tracks, iterations: int) -> Adjusted:
        """Its cost is that of every track, so that candidates can be compared."""
        fitted = _adjust_all(bundle, fitted_on, iterations, prior)
        rated = _adjust_all(fitted.bundle, tracks, 2)
        return rated._replace(optics_ahead=fitted.optics_ahead)

    rough = _adjust_all(start, tracks, 1)
    travelling = candidate(rough.bundle, _without_outliers(tracks, rough, medians=4), 8)
    bundle = travelling.bundle
    if not np.ptp(bundle.centres, axis=0).max() * bundle.typical_inverse_depth < _SHORT_PATH:
        return travelling

    # With little parallax, incremental SfM can turn the relief inside out. A start from no travel
    # at all does not.
    standing = replace(
        bundle,
        centres=np.zeros_like(bundle.centres),
        origins=np.zeros_like(bundle.origins),
        inverse_depths=np.ones_like(bundle.inverse_depths),
        travels=False,
    )
    tripod = candidate(standing, tracks, 8)
    released = candidate(replace(tripod.bundle, travels=True), tracks, 14)
    tripod = tripod._replace(cost=tripod.cost * _TRIPOD_ALLOWANCE)
    return min(travelling, tripod, released, key=lambda each: each.cost)


def _stretched_if_better(square: Adjusted, tracks: Tracks, prior: Prior) -> Adjusted:
    """Pixels are square, unless a stretched picture explains the tracks much better."""
    with_aspect = prior._replace(free=[*prior.free, LOG_ASPECT])
    stretched = _adjust_all(square.bundle, tracks, 8, with_aspect)
    fits_better = stretched.cost < _STRETCH_ALLOWANCE * square.cost
    if fits_better and abs(stretched.bundle.optics[LOG_ASPECT]) > _LEAST_STRETCH:
        return stretched
    return square


def _without_outliers(tracks: Tracks, fitted: Adjusted, medians: float) -> Tracks:
    """Drops whole tracks: one that fits badly has drifted, or is on something that moves."""
    points = len(fitted.bundle.inverse_depths)
    counts = np.bincount(tracks.points, minlength=points)
    squares = np.bincount(tracks.points, fitted.residuals**2, points)
    errors = np.sqrt(squares / np.maximum(counts, 1))  # each track's root mean square, in pixels
    is_inlier = errors < max(medians * np.median(fitted.residuals), 0.2)
    return tracks.where(is_inlier[tracks.points])


def _reconstruction(
    fitted: Adjusted, tracks: Tracks, guess: Camera, is_known: bool
) -> Reconstruction:
    bundle = fitted.bundle
    error = max(float(np.median(fitted.residuals)), _LEAST_ERROR)
    formal = 0.0 if is_known else float(fitted.optics_deviations[0]) * error * _OPTIMISM
    unsettled = float(abs(fitted.optics_ahead - bundle.optics)[LOG_FOCAL])

    least_inverse_depths = _SIGNIFICANT_DEPTH * error * fitted.inverse_depth_deviations
    has_depth = bundle.inverse_depths > least_inverse_depths
    tracks = tracks.where(has_depth[tracks.points] & (fitted.residuals < 1))
    points = bundle.in_cameras(tracks) / bundle.inverse_depths[tracks.points, None]
    is_ahead = points[:, 2] > 0
    return Reconstruction(
        camera=guess if is_known else camera_of(bundle.optics, guess.size),
        world_from_camera=make_pose(bundle.rotations.swapaxes(1, 2), bundle.centres),
        observations=tracks.where(is_ahead),
        points=points[is_ahead],
        focal_deviation=max(formal, unsettled),
        error=error,
        typical_depth=1 / bundle.typical_inverse_depth,
    )
