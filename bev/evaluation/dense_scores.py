"""Scores of disparity, flow and depth. Each is over the pixels whose truth is known."""

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.warping import warp_back


def disparity_scores(
    predicted: Array, truth: Array, sigma: Array | None = None
) -> dict[str, float]:
    """`bad_2` is the share of errors over 2 px; `sure_epe` is the mean error without the least certain fifth."""
    known = _known(np.isfinite(truth))
    errors = np.abs(predicted - truth)[known]
    scores = {"bad_2": float((errors > 2).mean()), "epe": float(errors.mean())}
    if sigma is not None:
        scores["sure_epe"] = float(
            errors[np.argsort(sigma[known])[: max(int(0.8 * len(errors)), 1)]].mean()
        )
    return scores


def flow_scores(predicted: Array, truth: Array) -> dict[str, float]:
    """An outlier is off by over 3 px and over 5 %, as in KITTI."""
    known = _known(np.isfinite(truth).all(axis=2))
    errors, speeds = (np.linalg.norm(each[known], axis=1) for each in (predicted - truth, truth))
    if not np.isfinite(errors).all():
        raise InputError("the predicted flow is unknown at pixels that have a truth")
    return {
        "epe": float(errors.mean()),
        "outliers": float(((errors > 3) & (errors > 0.05 * speeds)).mean()),
    }


def interpolation_error(first: Array, second: Array, flow: Array) -> float:
    """The root mean square, in grey levels, of the first image less the second warped onto it. Needs no truth."""
    moved, inside = warp_back(second.astype(np.float32), flow)
    return float(np.sqrt(np.mean((moved - first)[inside if inside.any() else ...] ** 2)))


def depth_scores(predicted: Array, truth: Array, farthest: float = 80.0) -> dict[str, float]:
    """After scaling the prediction to the truth's median, as for any depth from one camera."""
    known = _known((truth > 0) & (truth < farthest))
    ours, true = predicted[known], truth[known]
    ours = (ours * np.median(true) / np.median(ours)).clip(1e-3, farthest)
    within = np.maximum(ours / true, true / ours) < 1.25
    return {
        "abs_rel": float(np.mean(np.abs(ours - true) / true)),
        "within_25": float(within.mean()),
    }


def mean_scores(by_pair: dict[str, dict[str, float]]) -> dict[str, float]:
    return {
        key: float(np.mean([each[key] for each in by_pair.values()]))
        for key in next(iter(by_pair.values()))
    }


def _known(mask: Array) -> Array:
    if not mask.any():
        raise InputError("the truth is unknown at every pixel")
    return mask
