"""Scores of disparity, flow and depth. Each is over the pixels whose truth is known."""

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.warping import warp_back

_BAD_PIXELS = 2
_CONFIDENT_SHARE = 0.8
# KITTI's flow outlier is off by more than both.
_OUTLIER_PIXELS = 3
_OUTLIER_SHARE = 0.05
_DEPTH_RATIO = 1.25
_NEAREST_DEPTH = 1e-3  # metres


def disparity_scores(
    predicted: Array, truth: Array, sigma: Array | None = None
) -> dict[str, float]:
    """From (rows, columns) disparities, and their uncertainty, in pixels.

    `bad_2` is the share of errors over 2 px, and `epe` the mean error. `sure_epe` is that without
    the least confident fifth.
    """
    known = _require_any(np.isfinite(truth))
    errors = np.abs(predicted - truth)[known]
    scores = {"bad_2": float((errors > _BAD_PIXELS).mean()), "epe": float(errors.mean())}
    if sigma is not None:
        count = max(int(_CONFIDENT_SHARE * len(errors)), 1)
        most_confident = np.argsort(sigma[known])[:count]
        scores["sure_epe"] = float(errors[most_confident].mean())
    return scores


def flow_scores(predicted: Array, truth: Array) -> dict[str, float]:
    """The end-point error of (rows, columns, 2) flow, and the share of outliers as in KITTI."""
    known = _require_any(np.isfinite(truth).all(axis=2))
    errors = np.linalg.norm((predicted - truth)[known], axis=1)
    if not np.isfinite(errors).all():
        raise InputError("the predicted flow is unknown at pixels that have a truth")
    lengths = np.linalg.norm(truth[known], axis=1)
    outliers = (errors > _OUTLIER_PIXELS) & (errors > _OUTLIER_SHARE * lengths)
    return {"epe": float(errors.mean()), "outliers": float(outliers.mean())}


def interpolation_error(first: Array, second: Array, flow: Array) -> float:
    """The RMS of first(x) - second(x + flow(x)), in grey levels. It needs no truth."""
    warped, inside = warp_back(second.astype(np.float32), flow)
    residuals = warped - first
    if inside.any():
        residuals = residuals[inside]
    return float(np.sqrt(np.mean(residuals**2)))


def depth_scores(predicted: Array, truth: Array, farthest: float = 80.0) -> dict[str, float]:
    """After scaling the prediction to the truth's median, as for any depth from one camera.

    `abs_rel` is the mean of |d - d*| / d*. `within_25` is the share with max(d/d*, d*/d) < 1.25.
    """
    known = _require_any((truth > 0) & (truth < farthest))
    true = truth[known]
    unscaled = predicted[known]
    scaled = (unscaled * np.median(true) / np.median(unscaled)).clip(_NEAREST_DEPTH, farthest)
    within = np.maximum(scaled / true, true / scaled) < _DEPTH_RATIO
    return {
        "abs_rel": float(np.mean(np.abs(scaled - true) / true)),
        "within_25": float(within.mean()),
    }


def mean_scores(by_pair: dict[str, dict[str, float]]) -> dict[str, float]:
    """Each score's mean over the pairs."""
    pairs = list(by_pair.values())
    means = {}
    for key in pairs[0]:
        means[key] = float(np.mean([scores[key] for scores in pairs]))
    return means


def _require_any(known: Array) -> Array:
    if not known.any():
        raise InputError("the truth is unknown at every pixel")
    return known
