"""Score `bev video fit` on clips whose truth is known."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.datasets.clips import Clip, open_clip
from bev.evaluation.dense_scores import depth_scores
from bev.evaluation.trajectory import trajectory_error
from bev.geometry.camera import Camera, intrinsic_matrix
from bev.geometry.poses import mounted
from bev.io.fields import read_scalars
from bev.io.images import read_image
from bev.sim.render import Rendering, render
from bev.sim.world import World
from bev.training.run import Run
from bev.videodepth.config import CameraPriors, video_config
from bev.videodepth.fit import fit_video
from bev.videodepth.model import DepthModel

KITTI = "kitti_odometry_00"
ZOOMS = {"whole": 1.0, "cropped off centre, enlarged": 1.2, "cropped off centre, shrunk": 0.8}
FURTHEST = 80  # metres that are scored


def fitted(
    clip: Clip, out: Path, overrides: list[str], masks: list[Array] | None = None
) -> tuple[dict, Array]:
    """A fit's report, and its (frames, 3) path."""
    masker = (lambda number, _: masks[number]) if masks else None
    run = Run(out, overwrite=True)
    report = fit_video(clip, run, video_config(overrides), CameraPriors(), masker)
    return report, np.loadtxt(out / "trajectory.txt")[:, 1:4]


def cropped(image: Array, zoom: float) -> Array:
    """Off centre, and resized. A zoom of 1 leaves the image whole."""
    if zoom == 1:
        return image
    height, width = image.shape[:2]
    if zoom > 1:
        window = image[height // 10 :, width // 5 : -width // 20]
    else:
        window = image[: -height // 10, : -width // 6]
    return cv2.resize(window, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)


def intrinsics(data: Path, out: Path, overrides: list[str]) -> None:
    """The networks do not change the intrinsics or the path, so they are not trained here."""
    overrides = ["train.steps=0", "pixels=1024", *overrides]
    for name in (KITTI, "tum_fr1_rpy"):
        clip = open_clip(data / name)
        focal = json.loads((data / name / "intrinsics.json").read_text())["fx"]
        for version, zoom in ZOOMS.items():
            images = [cropped(read_image(each), zoom) for each in clip.images]
            report, path = fitted(Clip(clip.names, [*images], clip.times), out, overrides)
            cells = [
                f"{report[key] / focal / zoom - 1:+.1%}" if report[key] else "undetermined"
                for key in ("fx", "fy")
            ]
            if name == KITTI:
                true_path = np.loadtxt(data / KITTI / "poses.txt")[: len(path), 3::4]
                cells.append(f"{trajectory_error(path, true_path):.2%}")
            print(f"| {name}, {version} | {' | '.join(cells)} |", flush=True)


def kitti(data: Path, out: Path, overrides: list[str]) -> None:
    """Fit on one drive, and score depth on another, beside that of flat ground."""
    report, _ = fitted(open_clip(data / KITTI), out, overrides)
    model = DepthModel.load(out)
    other = data / "kitti_odometry_07_depth"
    centre_row = float((other / "calib.txt").read_text().split("P2:")[1].split()[6])
    scores = []
    for path in sorted(other.glob("depth/*.png")):
        truth = read_scalars(path)
        below_horizon = np.maximum(np.arange(len(truth)) - centre_row, 14)  # rows; 14 is 80 m
        flat = np.broadcast_to(1 / below_horizon[:, None], truth.shape)
        predicted = model.predict(next(other.glob(f"image_2/{path.stem}.*")))
        scores.append([depth_scores(each, truth)["abs_rel"] for each in (predicted, flat)])
    ours, baseline = np.mean(scores, axis=0)
    print(f"Abs Rel {ours:.3f}, flat ground {baseline:.3f} after {report['steps']} steps")


def drive(seed: int, frames: int = 80) -> Iterator[Rendering]:
    """A front camera's views of a simulated town, ten a second."""
    world = World(seed, frames / 10)
    pose = mounted((1.5, 0, 1.6), 0, 0.03)
    camera = Camera((480, 176), intrinsic_matrix(300, 300, 240, 80), pose)
    for _ in range(frames):
        yield render(world.scene(), camera)
        world.advance(0.1)


def simulated(seed: int, out: Path, overrides: list[str]) -> None:
    """Depth's error with and without the residual motion: everywhere, and on what moves."""
    views = list(drive(seed))
    clip = Clip([str(index) for index in range(len(views))], [view.image for view in views], None)
    masks = [np.isin(view.things, view.scene.labelled) for view in views]
    travels = np.linalg.norm(views[0].scene.poses - views[-1].scene.poses, axis=(1, 2)) > 1
    for residual in ("true", "false"):
        report, _ = fitted(clip, out, [*overrides, f"residual_motion={residual}"], masks)
        model = DepthModel.load(out)
        abs_rels = []
        mover_errors = []
        for view in views[::4]:
            depth = model.predict(view.image)
            truth = view.depth()
            moves = np.append(travels, False)[view.things]
            scale = np.median(truth[truth < FURTHEST]) / np.median(depth[truth < FURTHEST])
            abs_rels.append(depth_scores(depth, truth)["abs_rel"])
            mover_errors.append(np.abs(scale * depth / truth - 1)[moves])
        print(
            f"Residual field {residual}: Abs Rel {np.mean(abs_rels):.3f}, "
            f"movers {np.concatenate(mover_errors).mean():.3f}, {report['steps']} steps",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["intrinsics", "kitti", "simulated"])
    parser.add_argument("overrides", nargs="*", help="key=value")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/video"))
    parser.add_argument("--seed", type=int, default=9200, help="of the town; tune on any other")
    parser.add_argument("--out", type=Path, help="keep the last fit here")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        out = options.out or Path(folder)
        if options.job == "simulated":
            simulated(options.seed, out, options.overrides)
        elif options.job == "kitti":
            kitti(options.data, out, options.overrides)
        else:
            intrinsics(options.data, out, options.overrides)


if __name__ == "__main__":
    main()
