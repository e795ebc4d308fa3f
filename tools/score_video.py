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
from bev.videodepth.config import video_config
from bev.videodepth.fit import Known, fit_video
from bev.videodepth.model import DepthModel

KITTI = "kitti_odometry_00"


def fitted(
    clip: Clip, out: Path, overrides: list[str], masks: list[Array] | None = None
) -> tuple[dict, Array]:
    masker = (lambda number, _: masks[number]) if masks else None
    report = fit_video(clip, Run(out, overwrite=True), video_config(overrides), Known(), masker)
    return report, np.loadtxt(out / "trajectory.txt")[:, 1:4]


def intrinsics(data: Path, out: Path, overrides: list[str]) -> None:
    """The networks do not change the intrinsics or the path, so they are not trained here."""
    for name in (KITTI, "tum_fr1_rpy"):
        clip, focal = (
            open_clip(data / name),
            json.loads((data / name / "intrinsics.json").read_text())["fx"],
        )
        for version, zoom in (
            ("whole", 1.0),
            ("cropped off centre, enlarged", 1.2),
            ("cropped off centre, shrunk", 0.8),
        ):
            images = [read_image(each) for each in clip.images]
            if zoom != 1:
                height, width = images[0].shape[:2]
                window = (
                    np.s_[height // 10 :, width // 5 : -width // 20]
                    if zoom > 1
                    else np.s_[: -height // 10, : -width // 6]
                )
                images = [
                    cv2.resize(each[window], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
                    for each in images
                ]
            report, path = fitted(
                Clip(clip.names, [*images], clip.times),
                out,
                ["train.steps=0", "pixels=1024", *overrides],
            )
            errors = [
                f"{report[key] / focal / zoom - 1:+.1%}" if report[key] else "undetermined"
                for key in ("fx", "fy")
            ]
            true = np.loadtxt(data / KITTI / "poses.txt")[: len(path), 3::4]
            print(
                f"| {name}, {version} | {' | '.join(errors)} |",
                f"{trajectory_error(path, true):.2%} |" * (name == KITTI),
                flush=True,
            )


def kitti(data: Path, out: Path, overrides: list[str]) -> None:
    report, _ = fitted(open_clip(data / KITTI), out, overrides)
    model, other, scores = DepthModel.load(out), data / "kitti_odometry_07_depth", []
    centre_row = float((other / "calib.txt").read_text().split("P2:")[1].split()[6])
    for path in sorted(other.glob("depth/*.png")):
        truth = read_scalars(path)
        flat = np.broadcast_to(
            1 / np.maximum(np.arange(len(truth)) - centre_row, 14)[:, None], truth.shape
        )  # to 80 m
        predicted = model.predict(next(other.glob(f"image_2/{path.stem}.*")))
        scores.append([depth_scores(each, truth)["abs_rel"] for each in (predicted, flat)])
    print(
        "Abs Rel {:.3f}, flat ground {:.3f}".format(*np.mean(scores, axis=0)),
        f"after {report['steps']} steps",
    )


def drive(seed: int, frames: int = 80) -> Iterator[Rendering]:
    world, camera = (
        World(seed, frames / 10),
        Camera((480, 176), intrinsic_matrix(300, 300, 240, 80), mounted((1.5, 0, 1.6), 0, 0.03)),
    )
    for _ in range(frames):
        yield render(world.scene(), camera)
        world.advance(0.1)


def simulated(seed: int, out: Path, overrides: list[str]) -> None:
    views = list(drive(seed))
    clip = Clip([str(index) for index in range(len(views))], [view.image for view in views], None)
    masks = [np.isin(view.things, view.scene.labelled) for view in views]
    travels = np.linalg.norm(views[0].scene.poses - views[-1].scene.poses, axis=(1, 2)) > 1
    for residual in ("true", "false"):
        report, _ = fitted(clip, out, [*overrides, f"residual_motion={residual}"], masks)
        model, scores = DepthModel.load(out), []
        for view in views[::4]:
            depth, truth, moves = (
                model.predict(view.image),
                view.depth(),
                np.append(travels, False)[view.things],
            )
            scale = np.median(truth[truth < 80]) / np.median(depth[truth < 80])
            scores.append(
                [
                    depth_scores(depth, truth)["abs_rel"],
                    np.abs(scale * depth / truth - 1)[moves].sum(),
                    moves.sum(),
                ]
            )
        whole, on_movers, count = np.mean(scores, axis=0)
        print(
            f"Residual field {residual}: Abs Rel {whole:.3f}, movers {on_movers / count:.3f}, {report['steps']} steps",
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
        if options.job == "simulated":
            simulated(options.seed, options.out or Path(folder), options.overrides)
        else:
            (kitti if options.job == "kitti" else intrinsics)(
                options.data, options.out or Path(folder), options.overrides
            )


if __name__ == "__main__":
    main()
