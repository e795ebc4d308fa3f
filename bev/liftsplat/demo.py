"""The shipped model driving through a newly simulated town."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bev.arrays import Array
from bev.datasets.labels import PROTOCOLS, draw_labels
from bev.evaluation.closed_loop import Step, drive_episode
from bev.evaluation.evaluate import THRESHOLD
from bev.evaluation.iou import IoU
from bev.io.files import write_bytes
from bev.io.images import read_image
from bev.io.pictures import write_animation
from bev.liftsplat.model import load
from bev.planning.driven import STEP_SECONDS
from bev.progress import progress
from bev.viz.maps import draw_map
from bev.viz.panels import camera_sheet, side_by_side, write
from bev.viz.plans import draw_plan, draw_plan_in_image

_FRONT = "CAM_FRONT"
_DEMO_TOWNS = 7_000_000  # a seed that no training data uses
_MAP_SIDE = 420


def demo(out: Path, weights: str = "sim", seed: int = 0, seconds: float = 15.0) -> dict[str, Any]:
    """Write demo.gif and scores.json, and return the scores."""
    model = load(weights)
    overlap, pictures = IoU(model.classes), []
    drive = {"distance": 0.0, "seconds_off_road": 0.0, "collided": False}
    steps = drive_episode(model, (_DEMO_TOWNS, seed), seconds, waypoints_followed=1)
    for step in progress(steps, "Driving", round(seconds / STEP_SECONDS)):
        labels = draw_labels(step.frame, step.truth, model.table, model.grid, PROTOCOLS["exact"])
        overlap.add(step.result.probs > THRESHOLD, labels)
        drive["distance"] += step.distance
        drive["seconds_off_road"] += step.seconds_off_road
        drive["collided"] = step.collided
        pictures.append(_draw_step(step, labels))
    report = {
        "data": "simulated",
        "frames": len(pictures),
        "iou": {"exact": overlap.scores()},
        "drive": drive,
    }
    write_animation(out / "demo.gif", pictures, 2 / STEP_SECONDS)
    write_bytes(out / "scores.json", json.dumps(report, indent=1).encode())
    return report


def _draw_step(step: Step, labels: Array) -> Array:
    result, plan, rig = step.result, step.plan, step.frame.rig
    paths = plan.candidates, plan.candidates_clear, plan.trajectory.poses
    images = {name: read_image(source) for name, source in step.frame.images.items()}
    images[_FRONT] = draw_plan_in_image(images[_FRONT], rig[_FRONT], *paths)
    predicted = draw_plan(dict(result), result.grid, *paths, _MAP_SIDE)
    truth = draw_map(dict(zip(result.classes, labels == 1, strict=True)), result.grid, _MAP_SIDE)
    write(predicted, f"predicted, {step.speed:.1f} m/s", (_MAP_SIDE - 145, 19))
    write(truth, "true", (_MAP_SIDE - 40, 19))
    cv2.line(truth, (0, 0), (0, _MAP_SIDE), (70, 70, 70))
    return np.vstack(
        [camera_sheet(images, rig, 2 * _MAP_SIDE // 3), side_by_side([predicted, truth])]
    )
