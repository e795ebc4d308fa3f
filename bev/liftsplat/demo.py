"""The shipped model driving through a newly simulated town."""

import json
from pathlib import Path
from typing import Any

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
from bev.viz.panels import camera_sheet, side_by_side, stacked, titled
from bev.viz.plans import draw_plan, draw_plan_in_image

_FRONT = "CAM_FRONT"
_DEMO_TOWNS = 7_000_000  # a seed that no training data uses
_MAP_SIDE = 420  # pixels
_TILE_WIDTH = 2 * _MAP_SIDE // 3  # three cameras stand above two maps
_PLAYBACK_SPEED = 2  # times real time


def demo(out: Path, weights: str = "sim", seed: int = 0, seconds: float = 15.0) -> dict[str, Any]:
    """Drive through the town `seed`, write demo.gif and scores.json, and return the scores."""
    model = load(weights)
    overlap = IoU(model.classes)
    pictures = []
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
    write_animation(out / "demo.gif", pictures, _PLAYBACK_SPEED / STEP_SECONDS)
    write_bytes(out / "scores.json", json.dumps(report, indent=1).encode())
    return report


def _draw_step(step: Step, labels: Array) -> Array:
    """The cameras, above the predicted map with its plan and the true map."""
    result = step.result
    plan = step.plan
    rig = step.frame.rig
    paths = (plan.candidates, plan.candidates_clear, plan.trajectory.poses)
    images = {name: read_image(source) for name, source in step.frame.images.items()}
    images[_FRONT] = draw_plan_in_image(images[_FRONT], rig[_FRONT], *paths)
    cameras = titled(camera_sheet(images, rig, _TILE_WIDTH), "Cameras")

    predicted = draw_plan(dict(result), result.grid, *paths, _MAP_SIDE)
    true_layers = dict(zip(result.classes, labels == 1, strict=True))
    true = draw_map(true_layers, result.grid, _MAP_SIDE)
    maps = {f"Predicted map and plan, {step.speed:.1f} m/s": predicted, "True map": true}
    return stacked([cameras, side_by_side(maps)])
