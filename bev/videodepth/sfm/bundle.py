"""Bundle adjustment of poses, points and one camera's optics.

A point is a direction and an inverse distance from a fixed origin, so a camera that only turns is no special case.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from bev.arrays import Array
from bev.videodepth.sfm.tracks import Tracks

# The entries of `optics`. The readout is the share of a frame's time that a rolling shutter takes.
LOG_FOCAL, LOG_ASPECT, CX, CY, K1, K2, READOUT = range(7)
_OUTLIER = 0.7  # pixels from which a residual counts for less and less
_NEARNESS_PRIOR = (
    0.01  # pixels per unit of inverse distance: it fixes the scale, and points without parallax
)


@dataclass(frozen=True)
class Bundle:
    optics: Array
    height: int  # of the image
    rotations: Array  # (frames, 3, 3): camera from world
    centres: Array
    origins: Array  # (points, 3)
    directions: Array
    nearness: Array
    travels: bool = True  # false holds the centres, as on a tripod

    @property
    def typical_nearness(self) -> float:
        return float(np.median(self.nearness[self.nearness > 0])) if self.nearness.any() else 1.0

    def in_cameras(self, tracks: Tracks) -> Array:
        """Each sighting's point in its camera's frame, times the point's nearness."""
        offsets = self.origins[tracks.points] - self.centres[tracks.frames]
        rays = self.directions[tracks.points] + self.nearness[tracks.points, None] * offsets
        return np.einsum("nij,nj->ni", self.rotations[tracks.frames], rays)


class Prior(NamedTuple):
    free: Sequence[int]  # the entries of the optics that are adjusted
    optics: Array  # where they are expected
    weights: Array  # pixels of residual per unit of each


class Adjusted(NamedTuple):
    bundle: Bundle
    cost: float
    misses: Array  # pixels, for each sighting
    optics_deviations: Array  # of the free entries, if every residual had a deviation of one pixel
    nearness_deviations: Array  # the same, with the poses held
    optics_ahead: Array  # where an undamped step would take them


class _Linearised(NamedTuple):
    residuals: Array  # (sightings, 2)
    by_pose: Array  # (sightings, 2, 6)
    by_optics: Array
    by_point: Array


def adjust(
    bundle: Bundle, tracks: Tracks, moving: range, iterations: int, prior: Prior | None = None
) -> Adjusted:
    """Levenberg-Marquardt over the `moving` frames and every point, with the points eliminated first."""
    prior = prior or Prior((), bundle.optics, np.zeros(7))
    free, typical, damping = list(prior.free), bundle.typical_nearness, 1e-6 if prior.free else 1e-4

    def linearised(trial: Bundle) -> tuple[_Linearised, float]:
        terms = _linearise(trial, tracks)
        cost = _point_costs(trial, tracks, terms, typical).sum()
        return terms, float(
            cost + (((trial.optics - prior.optics) * prior.weights)[free] ** 2).sum()
        )

    terms, cost = linearised(bundle)
    for _ in range(iterations):
        system = _System(bundle, tracks, terms, moving, prior, typical, damping)
        # A step is linear, and the points of a path that has bent are left behind by it.
        trial = _refit_points(system.stepped(), tracks, typical, 2 if free else 1)
        trial_terms, trial_cost = linearised(trial)
        if trial_cost < cost:
            gain, damping = 1 - trial_cost / cost, max(damping / 10, 1e-10)
            bundle, terms, cost = trial, trial_terms, trial_cost
            if gain < (1e-4 if free else 5e-3):
                break
        else:
            damping *= 50
    deviations, ahead = np.zeros(0), bundle.optics
    if free:
        undamped = _System(bundle, tracks, terms, moving, prior, typical, 1e-12)
        deviations, ahead = undamped.deviations(), undamped.stepped().optics
    return Adjusted(
        bundle,
        cost,
        np.hypot(*terms.residuals.T),
        deviations,
        np.sqrt(system.inverses[:, 2, 2]),
        ahead,
    )


def _point_costs(bundle: Bundle, tracks: Tracks, terms: _Linearised, typical: float) -> Array:
    costs = _OUTLIER**2 * np.log1p((terms.residuals**2).sum(axis=1) / _OUTLIER**2)
    prior = _NEARNESS_PRIOR * (bundle.nearness / typical - 1)
    return np.bincount(tracks.points, costs, len(prior)) + prior**2


def _point_equations(
    bundle: Bundle,
    tracks: Tracks,
    terms: _Linearised,
    weights: Array,
    typical: float,
    damping: float,
) -> tuple[Array, Array]:
    """For each point with all else held: the inverse of its 3 x 3 normal matrix, and the right-hand side."""
    count = len(tracks.points)
    owners = sparse.csc_array(
        (np.ones(count), tracks.points, np.arange(count + 1)), (len(bundle.nearness), count)
    )
    weighted = (terms.by_point * weights**2).swapaxes(1, 2)
    normal = (owners @ (weighted @ terms.by_point).reshape(count, 9)).reshape(-1, 3, 3)
    pull = -(owners @ (weighted @ terms.residuals[..., None])[..., 0])
    normal[:, 2, 2] += (_NEARNESS_PRIOR / typical) ** 2
    pull[:, 2] -= (_NEARNESS_PRIOR / typical) ** 2 * (bundle.nearness - typical)
    normal[(bundle.nearness <= 0) & (pull[:, 2] < 0), 2, 2] *= 1e6  # no point goes beyond infinity
    return np.linalg.inv(normal * (1 + damping * np.eye(3)) + 1e-9 * np.eye(3)), pull


def _with_points_moved(bundle: Bundle, steps: Array) -> Bundle:
    directions = bundle.directions + (_tangents(bundle.directions) @ steps[:, :2, None])[..., 0]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return replace(
        bundle, directions=directions, nearness=np.maximum(bundle.nearness + steps[:, 2], 0)
    )


def _refit_points(bundle: Bundle, tracks: Tracks, typical: float, rounds: int) -> Bundle:
    terms = _linearise(bundle, tracks)
    for _ in range(rounds):
        inverses, pull = _point_equations(bundle, tracks, terms, _weights(terms), typical, 1e-6)
        steps, before = (
            (inverses @ pull[..., None])[..., 0],
            _point_costs(bundle, tracks, terms, typical),
        )
        moved = _linearise(trial := _with_points_moved(bundle, steps), tracks)
        better = _point_costs(trial, tracks, moved, typical) < before
        bundle, worse = _with_points_moved(bundle, steps * better[:, None]), ~better[tracks.points]
        for new, old in zip(moved, terms, strict=True):
            new[worse] = old[worse]
        terms = moved
    return bundle


def _weights(terms: _Linearised) -> Array:
    return (1 + (terms.residuals**2).sum(axis=1) / _OUTLIER**2)[:, None, None] ** -0.5


def _tangents(directions: Array) -> Array:
    """(points, 3, 2)."""
    first = np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return np.stack([first, np.cross(directions, first)], axis=2)


def _linearise(bundle: Bundle, tracks: Tracks) -> _Linearised:
    optics, rotations, seen = bundle.optics, bundle.rotations, bundle.in_cameras(tracks)
    # A rolling shutter sees each row at its own time, while the camera turns as it does between its neighbours.
    frames = np.arange(len(rotations))
    later, earlier = np.minimum(frames + 1, len(frames) - 1), np.maximum(frames - 1, 0)
    turns = Rotation.from_matrix(rotations[later] @ rotations[earlier].swapaxes(1, 2)).as_rotvec()
    turns /= np.maximum(later - earlier, 1)[:, None]
    drift = np.cross(turns[tracks.frames], seen) * (tracks.pixels[:, 1:] / bundle.height - 0.5)
    seen = seen + optics[READOUT] * drift

    depth, focals = (
        np.maximum(seen[:, 2:], 0.05),
        np.exp(optics[LOG_FOCAL] + np.array([0, optics[LOG_ASPECT]])),
    )
    plane = (seen[:, :2] / depth).clip(-4, 4)
    square = (plane**2).sum(axis=1, keepdims=True)
    stretch = 1 + square * (optics[K1] + square * optics[K2])
    centred = focals * plane * stretch
    slope = 2 * (optics[K1] + 2 * optics[K2] * square)
    by_plane = focals[:, None] * (
        stretch[..., None] * np.eye(2) + (slope * plane)[:, :, None] * plane[:, None]
    )
    by_seen = np.concatenate([by_plane, -(by_plane @ plane[..., None])], axis=2) / depth[..., None]
    by_ray = by_seen @ rotations[tracks.frames]

    by_optics = np.zeros((len(seen), 2, 7))
    by_optics[:, :, LOG_FOCAL], by_optics[:, 1, LOG_ASPECT] = centred, centred[:, 1]
    by_optics[:, 0, CX] = by_optics[:, 1, CY] = 1
    by_optics[:, :, K1], by_optics[:, :, K2] = focals * plane * square, focals * plane * square**2
    by_optics[:, :, READOUT] = (by_seen @ drift[..., None])[..., 0]
    offsets = bundle.origins[tracks.points] - bundle.centres[tracks.frames]
    by_point = by_ray @ np.concatenate(
        [_tangents(bundle.directions)[tracks.points], offsets[..., None]], axis=2
    )
    by_pose = (
        np.cross(seen[:, None], by_seen),
        -bundle.nearness[tracks.points, None, None] * by_ray * bundle.travels,
    )
    return _Linearised(
        centred + optics[[CX, CY]] - tracks.pixels,
        np.concatenate(by_pose, axis=2),
        by_optics,
        by_point,
    )


class _System:
    """The damped normal equations. The unknowns are six for each moving frame, then the free optics."""

    def __init__(
        self,
        bundle: Bundle,
        tracks: Tracks,
        terms: _Linearised,
        moving: range,
        prior: Prior,
        typical: float,
        damping: float,
    ) -> None:
        self._bundle, self._moving, self._free = bundle, moving, list(prior.free)
        count, points, free = len(tracks.frames), len(bundle.nearness), self._free
        weights = _weights(terms)
        residuals, starts = (weights[..., 0] * terms.residuals).ravel(), np.arange(count + 1)
        moves = (tracks.frames >= moving.start) & (tracks.frames < moving.stop)
        blocks = (
            terms.by_pose * weights * moves[:, None, None],
            (tracks.frames - moving.start) * moves,
            starts,
        )
        by_pose = sparse.bsr_array(blocks, shape=(2 * count, 6 * len(moving)))
        by_point = sparse.bsr_array(
            (terms.by_point * weights, tracks.points, starts), shape=(2 * count, 3 * points)
        )
        by_optics = (terms.by_optics[:, :, free] * weights).reshape(2 * count, len(free))

        self.inverses, point_pull = _point_equations(
            bundle, tracks, terms, weights, typical, damping
        )
        inverse = sparse.bsr_array(
            (self.inverses, np.arange(points), np.arange(points + 1)), shape=(3 * points,) * 2
        )
        self._pose_links, self._optics_links = by_point.T @ by_pose, by_point.T @ by_optics
        self._inverse, self._point_step = inverse, inverse @ point_pull.ravel()
        poses = by_pose.T @ by_pose
        ridge = sparse.diags_array(damping * poses.diagonal() + 1e-6)
        self._poses = splu(
            (poses - self._pose_links.T @ (inverse @ self._pose_links)).tocsc() + ridge.tocsc(),
            "NATURAL",
        )
        self._pose_pull = -(by_pose.T @ residuals) - self._pose_links.T @ self._point_step
        # The optics touch every frame, so they are eliminated apart, which keeps the poses' matrix banded.
        carried, stiffness = inverse @ self._optics_links, prior.weights[free] ** 2
        self._mixed = by_pose.T @ by_optics - self._pose_links.T @ carried
        self._response = self._poses.solve(self._mixed) if free else self._mixed
        optics = by_optics.T @ by_optics * (1 + damping * np.eye(len(free))) + np.diag(stiffness)
        self._optics = optics - self._optics_links.T @ carried - self._mixed.T @ self._response
        self._optics_pull = -(by_optics.T @ residuals) - self._optics_links.T @ self._point_step
        self._optics_pull -= stiffness * (bundle.optics - prior.optics)[free]

    def deviations(self) -> Array:
        return np.sqrt(np.abs(np.diag(np.linalg.inv(self._optics))))

    def stepped(self) -> Bundle:
        bundle, frames = self._bundle, slice(self._moving.start, self._moving.stop)
        optics_step = np.linalg.solve(
            self._optics, self._optics_pull - self._response.T @ self._pose_pull
        )
        pose_step = self._poses.solve(self._pose_pull) - self._response @ optics_step
        point_step = self._point_step - self._inverse @ (
            self._pose_links @ pose_step + self._optics_links @ optics_step
        )
        pose_step, point_step = pose_step.reshape(-1, 6), point_step.reshape(-1, 3)
        optics, rotations, centres = (
            bundle.optics.copy(),
            bundle.rotations.copy(),
            bundle.centres.copy(),
        )
        optics[self._free] += optics_step
        rotations[frames] = Rotation.from_rotvec(pose_step[:, :3]).as_matrix() @ rotations[frames]
        centres[frames] += pose_step[:, 3:]
        return replace(
            _with_points_moved(bundle, point_step),
            optics=optics,
            rotations=rotations,
            centres=centres,
        )
