"""Scoring optical flow on a set, pair by pair."""

from pathlib import Path
from typing import Any

import numpy as np

from bev.datasets.matched_sets import flow_set
from bev.datasets.pairs import consecutive_pairs, is_footage
from bev.errors import concerning
from bev.evaluation.dense_scores import flow_scores, interpolation_error, mean_scores
from bev.flow.model import FlowModel
from bev.io.images import read_pair
from bev.progress import progress


def score_flow(
    model: FlowModel, source: Path, refine: bool = True, upscale: float = 1.0
) -> dict[str, Any]:
    """The scores of the `pairs` in `source`, and their `mean`.

    A video or a folder of frames has no true flow, and gets only the interpolation error.
    """
    scores = {}
    if is_footage(source):
        for name, *sources in progress(consecutive_pairs(source), "Scoring"):
            first, second = read_pair(*sources)
            flow = model.predict(first, second, refine, upscale)
            scores[name] = {"interpolation": interpolation_error(first, second, flow)}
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
