"""Scoring the stereo and flow models on a set, pair by pair."""

from pathlib import Path
from typing import Any

import numpy as np

from bev.datasets.matched_sets import flow_set, stereo_set
from bev.datasets.pairs import consecutive_pairs, is_footage
from bev.errors import concerning
from bev.evaluation.dense_scores import (
    disparity_scores,
    flow_scores,
    interpolation_error,
    mean_scores,
)
from bev.flow import FlowModel
from bev.io.images import read_pair
from bev.progress import progress
from bev.stereo import StereoModel


def score_stereo(
    model: StereoModel, root: Path, max_disparity: int | None = None, upscale: float | None = None
) -> dict[str, Any]:
    scores = {}
    for pair in progress(stereo_set(root), "Scoring"):
        left, right, truth = pair.load()
        found = model.predict(left, right, None, max_disparity, upscale)
        with concerning(pair.truth_file):
            scores[pair.name] = disparity_scores(found.pixels, truth, found.sigma)
    return {"mean": mean_scores(scores), "pairs": scores}


def score_flow(
    model: FlowModel, source: Path, refine: bool = True, upscale: float = 1.0
) -> dict[str, Any]:
    """A set with truth; or a video or a folder of frames, which has only the interpolation error."""
    scores = {}
    if is_footage(source):
        for name, *sources in progress(consecutive_pairs(source), "Scoring"):
            first, second = read_pair(*sources)
            scores[name] = {
                "interpolation": interpolation_error(
                    first, second, model.predict(first, second, refine, upscale)
                )
            }
    else:
        for pair in progress(flow_set(source), "Scoring"):
            first, second, truth = pair.load()
            flow = model.predict(first, second, refine, upscale)
            with concerning(pair.truth_file):
                scores[pair.name] = flow_scores(flow, truth)
            scores[pair.name] |= {
                "zero_flow_epe": flow_scores(np.zeros_like(flow), truth)["epe"],
                "interpolation": interpolation_error(first, second, flow),
            }
    return {"mean": mean_scores(scores), "pairs": scores}
