"""Incremental structure from motion with known optics: the start of the bundle adjustment."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from bev.arrays import Array, Size
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.lenses import make_lens
from bev.videodepth.sfm.bundle import adjust
from bev.videodepth.sfm.projection import CX, CY, K1, K2, Bundle, focal_lengths
from bev.videodepth.sfm.tracks import Tracks

FEWEST_POINTS = 12  # in a frame that can be placed
_WINDOW = 5  # frames that move as a new one is added
_ANCHORS = 5  # frames before them that hold still
_WINDOW_ITERATIONS = 8
_OPENING = 8  # frames on which each first step is tried
# None, ahead, back, right and left, in typical depths of the scene.
_FIRST_STEPS = 0.03 * np.array([[0, 0, 0], [0, 0, 1], [0, 0, -1], [1, 0, 0], [-1, 0, 0]])


def camera_of(optics: Array, size: Size) -> Camera:
    """The camera that a bundle's optics describe, but for its rolling shutter."""
    fx, fy = focal_lengths(optics)
    lens = make_lens("radtan", (optics[K1], optics[K2], 0, 0))
    return Camera(size, intrinsic_matrix(fx, fy, optics[CX], optics[CY]), lens=lens)


def incremental_sfm(tracks: Tracks, frames: int, optics: Array, size: Size) -> Bundle:
    """Poses and points, from the first step that fits the opening frames best.

    Two close frames cannot tell a rotation from a sideways step, so several are tried.
    """
    opening = min(frames, _OPENING)
    early = tracks.between(0, opening)

    def cost(first_step: Array) -> float:
        bundle = _add_frames(early, opening, optics, size, first_step)
        return adjust(bundle, early, range(1, opening), iterations=3).cost

    best = min(_FIRST_STEPS, key=cost) if len(early.frames) else _FIRST_STEPS[0]
    return _add_frames(tracks, frames, optics, size, best)


def _add_frames(
    tracks: Tracks, frames: int, optics: Array, size: Size, first_step: Array
) -> Bundle:
    """One by one, adjusting the last few each time. A new point starts at the typical depth."""
    camera = camera_of(optics, size)
    points = tracks.points.max() + 1
    bundle = Bundle(
        optics,
        height=size[1],
        rotations=np.tile(np.eye(3), (frames, 1, 1)),
        centres=np.zeros((frames, 3)),
        origins=np.zeros((points, 3)),
        directions=np.zeros((points, 3)),
        inverse_depths=np.ones(points),
    )
    placed_points = 0
    typical = 1.0
    for frame in range(frames):
        if frame:
            _extrapolate_pose(bundle, frame)
            if frame == 1:
                bundle.centres[frame] += first_step
            window = _adjust_window(bundle, tracks, frame, placed_points)
            if window:
                typical = window.typical_inverse_depth

        observed = tracks.between(frame, frame + 1)
        fresh = observed.where(observed.points >= placed_points)
        rays = camera.rays(fresh.pixels)
        rays[np.isnan(rays[:, 0])] = (0, 0, 1)
        bundle.origins[fresh.points] = bundle.centres[frame]
        bundle.directions[fresh.points] = rays @ bundle.rotations[frame]
        bundle.inverse_depths[fresh.points] = typical
        placed_points += len(rays)
    return bundle


def _extrapolate_pose(bundle: Bundle, frame: int) -> None:
    """In place, at constant velocity."""
    last = frame - 1
    earlier = max(frame - 2, 0)
    # Through `Rotation`, so that rounding errors do not compound.
    step = Rotation.from_matrix(bundle.rotations[last] @ bundle.rotations[earlier].T).as_matrix()
    bundle.rotations[frame] = step @ bundle.rotations[last]
    bundle.centres[frame] = 2 * bundle.centres[last] - bundle.centres[earlier]


def _adjust_window(bundle: Bundle, tracks: Tracks, frame: int, placed_points: int) -> Bundle | None:
    """Local bundle adjustment of the frames up to `frame`, in place.

    Returns the window's own bundle, or None if the frame sees too few of the placed points.
    """
    end = frame + 1
    first = max(end - _WINDOW - _ANCHORS, 0)
    observed = tracks.between(first, end)
    observed = observed.where(observed.points < placed_points)
    if (observed.frames == frame).sum() < FEWEST_POINTS // 2:
        return None

    points, renumbered = np.unique(observed.points, return_inverse=True)
    window = replace(
        bundle,
        rotations=bundle.rotations[first:end],
        centres=bundle.centres[first:end],
        origins=bundle.origins[points],
        directions=bundle.directions[points],
        inverse_depths=bundle.inverse_depths[points],
    )
    window_tracks = Tracks(observed.frames - first, renumbered, observed.pixels)
    moving = range(max(end - _WINDOW - first, 1), end - first)
    window = adjust(window, window_tracks, moving, _WINDOW_ITERATIONS).bundle

    bundle.rotations[first:end] = window.rotations
    bundle.centres[first:end] = window.centres
    bundle.directions[points] = window.directions
    bundle.inverse_depths[points] = window.inverse_depths
    return window
