"""Scoring the disparity network on a set, pair by pair."""

from pathlib import Path
from typing import Any

from bev.datasets.matched_sets import stereo_set
from bev.errors import concerning
from bev.evaluation.dense_scores import disparity_scores, mean_scores
from bev.progress import progress
from bev.stereo.disparity import StereoModel


def score_stereo(
    model: StereoModel, root: Path, max_disparity: int | None = None, upscale: float | None = None
) -> dict[str, Any]:
    """The scores of the `pairs` under `root`, and their `mean`."""
    scores = {}
    for pair in progress(stereo_set(root), "Scoring"):
        left, right, truth = pair.load()
        disparity = model.predict(left, right, None, max_disparity, upscale)
        with concerning(pair.truth_file):
            scores[pair.name] = disparity_scores(disparity.pixels, truth, disparity.sigma)
    return {"mean": mean_scores(scores), "pairs": scores}
