from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from bev.cli import pair_training
from bev.cli.shared import AsJson, Overwrite, parse_mount, parse_size, print_json, print_pair_scores
from bev.errors import InputError, notice

if TYPE_CHECKING:
    from bev.pipelines.stereo_frames import LoadPair

app = Typer(
    help="Calibration, disparity, circle ranging and obstacle maps.", no_args_is_help=True, rich_markup_mode=None
)

Left = Annotated[Path, Argument(help="An image, a folder or a video.")]
Right = Annotated[Path | None, Argument(help="Leave it out if each frame holds both, side by side.")]
_CALIBRATION = Option(help="A rig file, or another tool's; repeat it for a second file.")
Cameras = Annotated[tuple[str, str] | None, Option(help="The names of the left and the right camera.")]
Unit = Annotated[str, Option(help="m, cm or mm, if the calibration does not say.")]
Lens = Annotated[str, Option(help="radtan or fisheye, if the calibration does not say.")]
Weights = Annotated[str, Option(help="A .safetensors, an exported .onnx, or the shipped `stereo`.")]
MaxDisparity = Annotated[int | None, Option(help="In pixels; by default a fifth of the width.")]
Upscale = Annotated[float | None, Option(help="Enlarge the images for the network: 2 is finer, and slower.")]


def _loader(files: list[Path], cameras: tuple[str, str] | None, unit: str, lens: str) -> "LoadPair":
    from bev.stereo import StereoPair

    return lambda size: StereoPair.load(files, size, cameras or (), unit, lens)


@app.command()
def calibrate(
    left: Annotated[Path, Argument(help="A folder of images, or a video.")],
    right: Annotated[Path, Argument(help="The same of the right camera; the same folder if names say left and right.")],
    pattern: Annotated[str, Option(help="Inner corners or circles, across and down, as in 9x6.")],
    square: Annotated[float, Option(help="Metres from one corner or circle to the next.")],
    out: Annotated[Path, Option(help="The rig file to write.")],
    mount: Annotated[str, Option(help="X,Y,Z[,YAW,PITCH,ROLL] of the left camera on the vehicle.")] = "0,0,0",
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate from pairs of pictures of a chessboard or a grid of circles."""
    from bev.datasets.pairs import stereo_pairs
    from bev.files import refuse_to_replace_file
    from bev.stereo.calibrate import calibrate

    refuse_to_replace_file(out, overwrite)
    done = calibrate(stereo_pairs(left, right), parse_size(pattern), square, parse_mount(mount))
    done.rig.save(out)
    for name, reason in done.dropped.items():
        notice(f"Dropped {name}: {reason}")
    if as_json:
        print_json({name: value for name, value in vars(done).items() if name != "rig"})
    else:
        print(f"Wrote {out} from {len(done.used)} pairs; the baseline is {1000 * done.baseline:.2f} mm")
        print(f"Reprojection error {done.reprojection_error:.3f} px, row error {done.row_error:.3f} px")


@app.command("range")
def range_(
    left: Left,
    calibration: Annotated[list[Path], _CALIBRATION],
    right: Right = None,
    plain: Annotated[bool, Option("--plain", help="Also take single circles.")] = False,
    network: Annotated[bool, Option("--network", help="Range by the network's disparity; less accurate.")] = False,
    out: Annotated[Path | None, Option(help="Draw what was found: a picture, or a folder or .mp4 for many.")] = None,
    weights: Weights = "stereo",
    cameras: Cameras = None,
    unit: Unit = "",
    lens: Lens = "",
    as_json: AsJson = False,
) -> None:
    """Find concentric-circle targets in raw images, and say where they are."""
    from bev.datasets.pairs import is_sequence
    from bev.pipelines.stereo_frames import range_targets
    from bev.stereo import StereoModel

    frames, model = [], StereoModel.load(weights) if network else None
    for name, targets in range_targets(left, right, _loader(calibration, cameras, unit, lens), plain, out, model):
        if as_json:
            listed = [{key: getattr(each, key) for key in ("xyz", "distance", "sigma", "score")} for each in targets]
            frames.append({"frame": name, "targets": listed})
            continue
        for each in targets:
            place = ", ".join(f"{value:.4f}" for value in each.xyz)
            print(f"{name}: {each.distance:.4f} +- {each.sigma:.4f} m, at ({place}), score {each.score:.2f}")
        if not targets:
            print(f"{name}: no target")
    if as_json:
        print_json({"frames": frames} if is_sequence(left) else frames[0])


@app.command()
def target(
    out: Annotated[Path, Option(help="The .svg to write.")],
    diameter: Annotated[float, Option(help="Of the outer ring, in metres.")] = 0.1,
) -> None:
    """Write a target to print at 100 %."""
    from bev.files import write_bytes
    from bev.geometry.ring_target import target_svg

    if out.suffix.lower() != ".svg":
        raise InputError(f"{out}: name the target .svg")
    write_bytes(out, target_svg(diameter).encode())
    print(f"Wrote {out}; print it at 100 % on matt paper")


@app.command()
def disparity(
    left: Left,
    out: Annotated[Path, Option(help="A .pfm or KITTI .png for one pair; a folder for many.")],
    right: Right = None,
    calibration: Annotated[list[Path] | None, _CALIBRATION] = None,
    max_disparity: MaxDisparity = None,
    upscale: Upscale = None,
    weights: Weights = "stereo",
    cameras: Cameras = None,
    unit: Unit = "",
    lens: Lens = "",
    overwrite: Overwrite = False,
) -> None:
    """Disparity and its uncertainty. With a calibration, raw images are rectified and depth is written too."""
    from bev.pipelines.stereo_frames import calibrated_frames, disparity_files, write_disparity
    from bev.progress import progress
    from bev.stereo import StereoModel

    path_of, model = disparity_files(left, out, overwrite), None
    frames = calibrated_frames(left, right, _loader(calibration, cameras, unit, lens) if calibration else None)
    for name, first, second, pair in progress(frames, "Matching"):
        model = model or StereoModel.load(weights)
        write_disparity(path_of(name), model.predict(first, second, pair, max_disparity, upscale))
    print(f"Wrote {out}")


@app.command("map")
def map_(
    left: Left,
    calibration: Annotated[list[Path], _CALIBRATION],
    out: Annotated[Path, Option(help="The folder for FRAME.npz, FRAME.json and FRAME.jpg.")],
    right: Right = None,
    mount: Annotated[str, Option(help="X,Y,Z[,YAW,PITCH,ROLL] of the left camera, unless the rig file has it.")] = "",
    vehicle: Annotated[str, Option(help="`car`, `robot`, or a YAML file of settings.")] = "car",
    speed: Annotated[float, Option(help="The present speed, m/s.")] = 0.0,
    goal: Annotated[tuple[float, float] | None, Option(help="A point to reach: X Y in metres.")] = None,
    max_disparity: MaxDisparity = None,
    upscale: Upscale = None,
    weights: Weights = "stereo",
    cameras: Cameras = None,
    unit: Unit = "",
    lens: Lens = "",
    overwrite: Overwrite = False,
) -> None:
    """Make an obstacle map from a calibrated pair, and plan a path on it."""
    import json

    from bev.files import refuse_to_replace, write_bytes
    from bev.pipelines.stereo_frames import calibrated_frames
    from bev.pipelines.stereo_map import draw_stereo_plan, find_surroundings, plan_on, stereo_map
    from bev.stereo import StereoModel
    from bev.viz.output import write_picture

    refuse_to_replace(out, ["*.npz"], overwrite)
    surroundings, model, load = (
        find_surroundings(vehicle),
        StereoModel.load(weights),
        _loader(calibration, cameras, unit, lens),
    )
    frames = calibrated_frames(left, right, (lambda size: load(size).mounted(parse_mount(mount))) if mount else load)
    for name, first, second, pair in frames:
        found = model.predict(first, second, pair, max_disparity, upscale)
        result = stereo_map(found, surroundings)
        plan = plan_on(result, found, surroundings, speed, goal)
        result.save(out / f"{name}.npz")
        write_bytes(out / f"{name}.json", json.dumps(plan.trajectory.to_document()).encode())
        write_picture(out / f"{name}.jpg", draw_stereo_plan(found, result, plan))
        x, y, _ = plan.trajectory.poses[-1]
        print(f"{name}: {'clear' if plan.clear else 'NOT CLEAR, braking'} to ({x:.2f}, {y:.2f}) m")


@app.command("eval")
def eval_(
    data: Annotated[Path, Argument(help="A folder that holds Middlebury or KITTI pairs with their truth.")],
    max_disparity: MaxDisparity = None,
    upscale: Upscale = None,
    weights: Weights = "stereo",
    as_json: AsJson = False,
) -> None:
    """Score the disparity network."""
    from bev.pipelines.score_pairs import score_stereo
    from bev.stereo import StereoModel

    (print_json if as_json else print_pair_scores)(
        score_stereo(StereoModel.load(weights), data, max_disparity, upscale)
    )


pair_training.add_commands(app, "stereo")
