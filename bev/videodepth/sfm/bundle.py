"""Bundle adjustment of poses, points and one camera's optics, by Levenberg-Marquardt.

The cost is the Cauchy loss of the reprojection residuals r, and two weak priors:

    sum over observations of  s^2 log(1 + |r|^2 / s^2)
    + sum over points of      (a (rho / typical rho - 1))^2
    + sum over free optics of (weight (value - expected))^2

The first prior fixes the scale, and the points that have no parallax.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from bev.arrays import Array
from bev.videodepth.sfm.projection import OPTICS, Bundle, Linearised, linearise
from bev.videodepth.sfm.tracks import Tracks

_CAUCHY_SCALE = 0.7  # s: pixels from which a residual counts for less and less
_INVERSE_DEPTH_PRIOR = 0.01  # a, in pixels
_LEAST_DAMPING = 1e-10
_NO_DAMPING = 1e-12
_POINT_DAMPING = 1e-6


class Prior(NamedTuple):
    """Which of the optics are adjusted, and where they are expected."""

    free: Sequence[int]
    optics: Array  # (7,)
    weights: Array  # (7,): pixels of residual per unit of each


class Adjusted(NamedTuple):
    """A fitted bundle. The deviations are those that residuals of one pixel would give."""

    bundle: Bundle
    cost: float
    residuals: Array  # (observations,): their lengths, in pixels
    optics_deviations: Array  # of the free entries
    inverse_depth_deviations: Array  # with the poses held
    optics_ahead: Array  # where an undamped step would take them


class _Schedule(NamedTuple):
    first_damping: float
    least_gain: float  # a step that lowers the cost by a smaller share is the last
    point_refits: int  # after each step


_WITH_OPTICS = _Schedule(first_damping=1e-6, least_gain=1e-4, point_refits=2)
_WITHOUT_OPTICS = _Schedule(first_damping=1e-4, least_gain=5e-3, point_refits=1)


def adjust(
    bundle: Bundle, tracks: Tracks, moving: range, iterations: int, prior: Prior | None = None
) -> Adjusted:
    """Fit the `moving` frames, every point, and the optics that `prior` leaves free."""
    prior = prior or Prior((), bundle.optics, np.zeros(OPTICS))
    free = list(prior.free)
    schedule = _WITH_OPTICS if free else _WITHOUT_OPTICS
    typical = bundle.typical_inverse_depth

    def cost_of(trial: Bundle, terms: Linearised) -> float:
        optics_residuals = ((trial.optics - prior.optics) * prior.weights)[free]
        point_costs = _point_costs(trial, tracks, terms, typical)
        return float(point_costs.sum() + (optics_residuals**2).sum())

    terms = linearise(bundle, tracks)
    cost = cost_of(bundle, terms)
    damping = schedule.first_damping
    for _ in range(iterations):
        system = _NormalEquations(bundle, tracks, terms, moving, prior, typical, damping)
        # A step is linear, and the points of a path that has bent are left behind by it.
        trial, trial_terms = _refit_points(system.stepped(), tracks, typical, schedule.point_refits)
        trial_cost = cost_of(trial, trial_terms)
        if not trial_cost < cost:
            damping *= 50
            continue
        gain = 1 - trial_cost / cost
        damping = max(damping / 10, _LEAST_DAMPING)
        bundle = trial
        terms = trial_terms
        cost = trial_cost
        if gain < schedule.least_gain:
            break

    optics_deviations = np.zeros(0)
    optics_ahead = bundle.optics
    if free:
        undamped = _NormalEquations(bundle, tracks, terms, moving, prior, typical, _NO_DAMPING)
        optics_deviations = undamped.optics_deviations()
        optics_ahead = undamped.stepped().optics
    residuals = np.hypot(*terms.residuals.T)
    depth_deviations = np.sqrt(system.point_inverses[:, 2, 2])
    return Adjusted(bundle, cost, residuals, optics_deviations, depth_deviations, optics_ahead)


def _point_costs(bundle: Bundle, tracks: Tracks, terms: Linearised, typical: float) -> Array:
    """(points,): the loss of each one's observations, and its prior."""
    losses = _CAUCHY_SCALE**2 * np.log1p((terms.residuals**2).sum(axis=1) / _CAUCHY_SCALE**2)
    prior = _INVERSE_DEPTH_PRIOR * (bundle.inverse_depths / typical - 1)
    return np.bincount(tracks.points, losses, len(prior)) + prior**2


def _cauchy_weights(terms: Linearised) -> Array:
    """(observations, 1, 1): the factors on the residuals in reweighted least squares."""
    return (1 + (terms.residuals**2).sum(axis=1) / _CAUCHY_SCALE**2)[:, None, None] ** -0.5


def _point_equations(
    bundle: Bundle,
    tracks: Tracks,
    terms: Linearised,
    weights: Array,
    typical: float,
    damping: float,
) -> tuple[Array, Array]:
    """For each point, with all else held: its inverse 3 x 3 normal matrix, and right-hand side."""
    count = len(tracks.points)
    sum_by_point = sparse.csc_array(
        (np.ones(count), tracks.points, np.arange(count + 1)), (len(bundle.inverse_depths), count)
    )
    weighted = (terms.by_point * weights**2).swapaxes(1, 2)
    normal = (sum_by_point @ (weighted @ terms.by_point).reshape(count, 9)).reshape(-1, 3, 3)
    right_side = -(sum_by_point @ (weighted @ terms.residuals[..., None])[..., 0])

    prior_precision = (_INVERSE_DEPTH_PRIOR / typical) ** 2
    normal[:, 2, 2] += prior_precision
    right_side[:, 2] -= prior_precision * (bundle.inverse_depths - typical)
    goes_beyond_infinity = (bundle.inverse_depths <= 0) & (right_side[:, 2] < 0)
    normal[goes_beyond_infinity, 2, 2] *= 1e6
    return np.linalg.inv(normal * (1 + damping * np.eye(3)) + 1e-9 * np.eye(3)), right_side


def _refit_points(
    bundle: Bundle, tracks: Tracks, typical: float, rounds: int
) -> tuple[Bundle, Linearised]:
    """Gauss-Newton steps of each point alone, kept only where they lower its cost."""
    terms = linearise(bundle, tracks)
    for _ in range(rounds):
        inverses, right_side = _point_equations(
            bundle, tracks, terms, _cauchy_weights(terms), typical, _POINT_DAMPING
        )
        steps = (inverses @ right_side[..., None])[..., 0]
        trial = bundle.with_points_moved(steps)
        trial_terms = linearise(trial, tracks)
        before = _point_costs(bundle, tracks, terms, typical)
        is_better = _point_costs(trial, tracks, trial_terms, typical) < before

        bundle = bundle.with_points_moved(steps * is_better[:, None])
        unmoved = ~is_better[tracks.points]
        for new, old in zip(trial_terms, terms, strict=True):
            new[unmoved] = old[unmoved]
        terms = trial_terms
    return bundle, terms


class _NormalEquations:
    """The damped normal equations, reduced by two Schur complements.

    The points are eliminated first, and then the poses, six unknowns for each moving frame. The
    optics touch every frame, so keeping them apart keeps the poses' matrix banded.
    """

    def __init__(
        self,
        bundle: Bundle,
        tracks: Tracks,
        terms: Linearised,
        moving: range,
        prior: Prior,
        typical: float,
        damping: float,
    ) -> None:
        free = list(prior.free)
        points = len(bundle.inverse_depths)
        self._bundle = bundle
        self._moving = moving
        self._free = free

        weights = _cauchy_weights(terms)
        residuals = (weights[..., 0] * terms.residuals).ravel()
        by_pose, by_point = _sparse_jacobians(tracks, terms, weights, moving, points)
        by_optics = (terms.by_optics[:, :, free] * weights).reshape(len(residuals), len(free))

        # The points.
        self.point_inverses, point_side = _point_equations(
            bundle, tracks, terms, weights, typical, damping
        )
        blocks = (self.point_inverses, np.arange(points), np.arange(points + 1))
        self._points_inverse = sparse.bsr_array(blocks, shape=(3 * points, 3 * points))
        self._point_step = self._points_inverse @ point_side.ravel()  # if all else were held
        self._point_pose = by_point.T @ by_pose
        self._point_optics = by_point.T @ by_optics

        # The poses, without the points.
        poses = by_pose.T @ by_pose
        ridge = sparse.diags_array(damping * poses.diagonal() + 1e-6)
        reduced = poses - self._point_pose.T @ (self._points_inverse @ self._point_pose)
        self._poses = splu(reduced.tocsc() + ridge.tocsc(), "NATURAL")
        self._pose_side = -(by_pose.T @ residuals) - self._point_pose.T @ self._point_step

        # The optics, without the points and the poses.
        points_by_optics = self._points_inverse @ self._point_optics
        pose_optics = by_pose.T @ by_optics - self._point_pose.T @ points_by_optics
        self._poses_by_optics = self._poses.solve(pose_optics) if free else pose_optics
        precision = prior.weights[free] ** 2
        optics = by_optics.T @ by_optics * (1 + damping * np.eye(len(free))) + np.diag(precision)
        optics -= self._point_optics.T @ points_by_optics
        self._optics = optics - pose_optics.T @ self._poses_by_optics
        self._optics_side = -(by_optics.T @ residuals) - self._point_optics.T @ self._point_step
        self._optics_side -= precision * (bundle.optics - prior.optics)[free]

    def optics_deviations(self) -> Array:
        return np.sqrt(np.abs(np.diag(np.linalg.inv(self._optics))))

    def stepped(self) -> Bundle:
        """Solve for the optics, and substitute back for the poses and the points."""
        optics_side = self._optics_side - self._poses_by_optics.T @ self._pose_side
        optics_step = np.linalg.solve(self._optics, optics_side)
        pose_step = self._poses.solve(self._pose_side) - self._poses_by_optics @ optics_step
        coupling = self._point_pose @ pose_step + self._point_optics @ optics_step
        point_step = self._point_step - self._points_inverse @ coupling

        bundle = self._bundle.with_points_moved(point_step.reshape(-1, 3))
        frames = slice(self._moving.start, self._moving.stop)
        pose_step = pose_step.reshape(-1, 6)
        optics = bundle.optics.copy()
        optics[self._free] += optics_step
        rotations = bundle.rotations.copy()
        rotations[frames] = Rotation.from_rotvec(pose_step[:, :3]).as_matrix() @ rotations[frames]
        centres = bundle.centres.copy()
        centres[frames] += pose_step[:, 3:]
        return replace(bundle, optics=optics, rotations=rotations, centres=centres)


def _sparse_jacobians(
    tracks: Tracks, terms: Linearised, weights: Array, moving: range, points: int
) -> tuple[sparse.bsr_array, sparse.bsr_array]:
    """By the moving poses and by the points, weighted: one block in each observation's two rows."""
    count = len(tracks.frames)
    row_starts = np.arange(count + 1)
    moves = (tracks.frames >= moving.start) & (tracks.frames < moving.stop)
    pose_blocks = terms.by_pose * weights * moves[:, None, None]
    pose_columns = np.where(moves, tracks.frames - moving.start, 0)
    by_pose = sparse.bsr_array(
        (pose_blocks, pose_columns, row_starts), shape=(2 * count, 6 * len(moving))
    )
    by_point = sparse.bsr_array(
        (terms.by_point * weights, tracks.points, row_starts), shape=(2 * count, 3 * points)
    )
    return by_pose, by_point
