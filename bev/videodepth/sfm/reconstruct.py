"""The camera, its path and a sparse scene, from tracks alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from bev.arrays import Array, Size
from bev.errors import InputError, notice
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.geometry.poses import make_pose
from bev.videodepth.sfm.bundle import (
    CX,
    CY,
    K1,
    K2,
    LOG_ASPECT,
    LOG_FOCAL,
    READOUT,
    Adjusted,
    Bundle,
    Prior,
    adjust,
)
from bev.videodepth.sfm.tracks import Tracks

_FEWEST_POINTS = 12  # in a frame that can be placed
_WINDOW, _ANCHORS = (
    5,
    5,
)  # frames that move as a new one is added, and frames before them that hold still
_OPENING, _FIRST_STEPS = (
    8,
    list(0.03 * np.array([[0, 0, 0], [0, 0, 1], [0, 0, -1], [1, 0, 0], [-1, 0, 0]])),
)
_SHORT_PATH = 2.0  # in typical distances of the scene
_TRIPOD_ALLOWANCE = 0.85  # travel always fits a little better, by fitting the noise
_BOLDEST = 0.4  # change of the focal length's logarithm, from one walk to the next
_CORRELATION = (
    8.0  # a track's errors are not independent, so the formal deviations are this much too small
)
LEAST_TURN = 5.0  # degrees of pan or tilt
WORST_FOCAL = 0.04  # relative deviation


@dataclass(frozen=True)
class Reconstruction:
    camera: Camera
    world_from_camera: (
        Array  # (frames, 4, 4); the first is the identity, and the scale is arbitrary
    )
    sightings: Tracks  # of the points that have a distance
    points: Array  # (sightings, 3), each in its camera's frame
    focal_deviation: float  # relative
    error: float  # the median miss, in pixels
    typical_depth: float

    @property
    def is_determined(self) -> bool:
        """Without rotation, any focal length explains the pictures, with a scene stretched to match."""
        return (
            widest_turn(self.world_from_camera) >= LEAST_TURN
            and self.focal_deviation <= WORST_FOCAL
        )

    @property
    def has_parallax(self) -> bool:
        travel = float(np.linalg.norm(np.ptp(self.world_from_camera[:, :3, 3], axis=0)))
        return (
            len(self.points) >= _FEWEST_POINTS * len(self.world_from_camera)
            and travel > 0.02 * self.typical_depth
        )

    def scaled(self, factor: float) -> "Reconstruction":
        poses = make_pose(
            self.world_from_camera[:, :3, :3], self.world_from_camera[:, :3, 3] * factor
        )
        return replace(
            self,
            world_from_camera=poses,
            points=self.points * factor,
            typical_depth=self.typical_depth * factor,
        )


def widest_turn(poses: Array) -> float:
    """Degrees between the two optical axes that differ most."""
    axes = poses[:: len(poses) // 500 + 1, :3, 2]
    return math.degrees(math.acos(np.clip((axes @ axes.T).min(), -1, 1)))


def plain_camera(size: Size) -> Camera:
    """The first guess: 67 degrees across."""
    return Camera(
        size,
        intrinsic_matrix(0.75 * max(size), 0.75 * max(size), (size[0] - 1) / 2, (size[1] - 1) / 2),
    )


def reconstruct(
    tracks: Tracks, frames: int, size: Size, given: Camera | None = None
) -> Reconstruction:
    lost = np.flatnonzero(np.bincount(tracks.frames, minlength=frames) < _FEWEST_POINTS)
    if len(lost) > frames / 2:
        raise InputError(
            "too little can be followed from frame to frame; the clip needs texture, and no cuts"
        )
    if len(lost):
        notice(
            f"The camera is lost in {len(lost)} frames, from number {lost[0]}; distrust its path there."
        )
    fitted = _solve(tracks, frames, given or plain_camera(size), is_known=given is not None)
    if given or fitted.is_determined:
        return fitted
    # Left free, optics that nothing determines follow the tracker's drift, and bend the path with them.
    return replace(
        _solve(tracks, frames, plain_camera(size), is_known=True), focal_deviation=math.inf
    )


def _solve(every_track: Tracks, frames: int, camera: Camera, is_known: bool) -> Reconstruction:
    size, optics, everything = camera.size, _optics(camera), range(1, frames)
    # In the order of the optics. The centre may be anywhere in a cropped picture, and most lenses are straight.
    weights = np.array([3, 10, 12 / size[0], 12 / size[0], 12, 40, 3])
    prior = Prior([READOUT] if is_known else [LOG_FOCAL, CX, CY, K1, K2, READOUT], optics, weights)

    def settled(start: Bundle, tracks: Tracks, iterations: int) -> Adjusted:
        """Rated on every track, so that rivals can be compared."""
        fitted = adjust(start, tracks, everything, iterations, prior)
        return adjust(fitted.bundle, every_track, everything, 2)._replace(
            optics_ahead=fitted.optics_ahead
        )

    for _ in range(
        4
    ):  # a path walked with the wrong lens is bent, and is quicker walked again than bent back
        walked = adjust(_best_walk(every_track, frames, optics, size), every_track, everything, 1)
        rivals = [settled(walked.bundle, _without_outliers(every_track, walked, 4), 8)]
        bundle = rivals[0].bundle
        if np.ptp(bundle.centres, axis=0).max() * bundle.typical_nearness < _SHORT_PATH:
            # With little parallax, the walk can turn the relief inside out. Starting from no travel at all does not.
            still: dict[str, Any] = {
                "centres": 0 * bundle.centres,
                "origins": 0 * bundle.origins,
                "nearness": np.ones_like(bundle.nearness),
            }
            tripod = settled(replace(bundle, **still, travels=False), every_track, 8)
            rivals.append(tripod._replace(cost=tripod.cost * _TRIPOD_ALLOWANCE))
            rivals.append(settled(replace(tripod.bundle, travels=True), every_track, 14))
        done = min(rivals, key=lambda rival: rival.cost)
        step = done.optics_ahead - optics
        if (
            abs(step[LOG_FOCAL]) < 0.04
            or widest_turn(done.bundle.rotations.swapaxes(1, 2)) < LEAST_TURN
        ):
            break
        optics = optics + step * min(_BOLDEST / abs(step[LOG_FOCAL]), 1)
    tracks = _without_outliers(every_track, done, 3)
    done = adjust(done.bundle, tracks, everything, 15, prior)
    if not is_known:
        # Pixels are square, unless a stretched picture explains the tracks much better.
        stretched = adjust(
            done.bundle, tracks, everything, 8, prior._replace(free=[*prior.free, LOG_ASPECT])
        )
        is_stretched = (
            stretched.cost < 0.97 * done.cost and abs(stretched.bundle.optics[LOG_ASPECT]) > 0.03
        )
        done = stretched if is_stretched else done

    bundle, error = done.bundle, max(float(np.median(done.misses)), 0.05)
    deviation = 0.0 if is_known else float(done.optics_deviations[0]) * error * _CORRELATION
    deviation = max(
        deviation, float(abs(done.optics_ahead - bundle.optics)[LOG_FOCAL])
    )  # if it has not settled
    has_distance = bundle.nearness > 12 * error * done.nearness_deviations
    tracks = tracks.where(has_distance[tracks.points] & (done.misses < 1))
    points = bundle.in_cameras(tracks) / bundle.nearness[tracks.points, None]
    poses, ahead = make_pose(bundle.rotations.swapaxes(1, 2), bundle.centres), points[:, 2] > 0
    camera = camera if is_known else _camera(bundle.optics, size)
    return Reconstruction(
        camera,
        poses,
        tracks.where(ahead),
        points[ahead],
        deviation,
        error,
        1 / bundle.typical_nearness,
    )


def _optics(camera: Camera) -> Array:
    (fx, _, cx), (_, fy, cy) = camera.intrinsics[:2]
    return np.array(
        [math.log(fx), math.log(fy / fx), cx, cy, *(*camera.lens.distortion, 0, 0)[:2], 0]
    )


def _camera(optics: Array, size: Size) -> Camera:
    fx, fy = np.exp(optics[LOG_FOCAL] + np.array([0, optics[LOG_ASPECT]]))
    lens = make_lens("radtan", (optics[K1], optics[K2], 0, 0))
    return Camera(size, intrinsic_matrix(fx, fy, optics[CX], optics[CY]), lens=lens)


def _best_walk(tracks: Tracks, frames: int, optics: Array, size: Size) -> Bundle:
    """Two close frames cannot tell a turn from a sideways step, so the start is tried in several directions."""
    opening = min(frames, _OPENING)
    early = tracks.between(0, opening)

    def cost(step: Array) -> float:
        return adjust(_walk(early, opening, optics, size, step), early, range(1, opening), 3).cost

    return _walk(
        tracks,
        frames,
        optics,
        size,
        min(_FIRST_STEPS, key=cost) if len(early.frames) else _FIRST_STEPS[0],
    )


def _walk(tracks: Tracks, frames: int, optics: Array, size: Size, first_step: Array) -> Bundle:
    """Add the frames one by one, adjusting the last few each time. A new point starts at the typical distance."""
    count, camera = tracks.points.max() + 1, _camera(optics, size)
    rotations, centres = np.tile(np.eye(3), (frames, 1, 1)), np.zeros((frames, 3))
    origins, directions, nearness = np.zeros((count, 3)), np.zeros((count, 3)), np.ones(count)
    known, typical = 0, 1.0
    for frame in range(frames):
        if frame:
            last, earlier = frame - 1, max(frame - 2, 0)
            turn = Rotation.from_matrix(rotations[last] @ rotations[earlier].T).as_matrix()
            rotations[frame], centres[frame] = (
                turn @ rotations[last],
                2 * centres[last] - centres[earlier] + first_step * (frame == 1),
            )
            first = max(frame + 1 - _WINDOW - _ANCHORS, 0)
            window = tracks.between(first, frame + 1)
            window = window.where(window.points < known)
            if (window.frames == frame).sum() >= _FEWEST_POINTS // 2:
                names, renamed = np.unique(window.points, return_inverse=True)
                span, window = (
                    slice(first, frame + 1),
                    Tracks(window.frames - first, renamed, window.pixels),
                )
                scene = origins[names], directions[names], nearness[names]
                part = Bundle(optics, size[1], rotations[span], centres[span], *scene)
                part = adjust(
                    part, window, range(max(frame + 1 - _WINDOW - first, 1), frame + 1 - first), 8
                ).bundle
                rotations[span], centres[span] = part.rotations, part.centres
                directions[names], nearness[names], typical = (
                    part.directions,
                    part.nearness,
                    part.typical_nearness,
                )
        fresh = tracks.between(frame, frame + 1)
        fresh = fresh.where(fresh.points >= known)
        rays = camera.rays(fresh.pixels)
        rays[np.isnan(rays[:, 0])] = 0, 0, 1
        origins[fresh.points], directions[fresh.points] = centres[frame], rays @ rotations[frame]
        nearness[fresh.points], known = typical, known + len(rays)
    return Bundle(optics, size[1], rotations, centres, origins, directions, nearness)


def _without_outliers(tracks: Tracks, done: Adjusted, medians: float) -> Tracks:
    """Drops whole tracks: one that fits badly has slipped, or is on something that moves."""
    counts = np.bincount(tracks.points, minlength=len(done.bundle.nearness))
    misses = np.sqrt(
        np.bincount(tracks.points, done.misses**2, len(counts)) / np.maximum(counts, 1)
    )
    return tracks.where((misses < max(medians * np.median(done.misses), 0.2))[tracks.points])
