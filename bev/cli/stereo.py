from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from bev.cli import pair_training
from bev.cli.shared import (
    AsJson,
    Overwrite,
    parse_mount,
    parse_size,
    print_json,
    print_pair_scores,
    weights_file,
)
from bev.errors import InputError, notice

if TYPE_CHECKING:
    from bev.datasets.pairs import Pair
    from bev.io.outputs import Output
    from bev.stereo.frames import LoadPair

app = Typer(
    help="Calibration, disparity, circle ranging and obstacle maps.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Left = Annotated[Path, Argument(help="An image, a folder or a video.")]
Right = Annotated[
    Path | None, Argument(help="Leave it out if each frame holds both, side by side.")
]
_CALIBRATION = Option(help="A rig file, or another tool's; repeat it for a second file.")
Cameras = Annotated[
    tuple[str, str] | None, Option(help="The names of the left and the right camera.")
]
Unit = Annotated[str, Option(help="m, cm or mm, if the calibration does not say.")]
Lens = Annotated[str, Option(help="radtan or fisheye, if the calibration does not say.")]
Weights = Annotated[str, Option(help="A .safetensors, an exported .onnx, or the shipped `stereo`.")]
MaxDisparity = Annotated[int | None, Option(help="In pixels; by default a fifth of the width.")]
Upscale = Annotated[
    float | None, Option(help="Enlarge the images for the network: 2 is finer, and slower.")
]
_TARGET_KEYS = ("xyz", "distance", "sigma", "score")


def _loader(files: list[Path], cameras: tuple[str, str] | None, unit: str, lens: str) -> "LoadPair":
    from bev.stereo import StereoPair

    return lambda size: StereoPair.load(files, size, cameras or (), unit, lens)


def _open_pairs(
    output: "Output", left: Path, right: Path | None
) -> "tuple[list[str], Iterable[Pair]]":
    from bev.datasets.guards import guard_frames
    from bev.datasets.pairs import named_stereo_pairs

    guard_frames(output.inputs, left, right)
    return named_stereo_pairs(left, right)


def _file_in(folder: Path, suffix: str) -> Callable[[str], Path]:
    return lambda frame: folder / f"{frame}{suffix}"


def _always(path: Path) -> Callable[[str], Path]:
    return lambda _: path


@app.command()
def calibrate(
    left: Annotated[Path, Argument(help="A folder of images, or a video.")],
    right: Annotated[
        Path,
        Argument(help="The same of the right camera; the same folder if names say left and right."),
    ],
    pattern: Annotated[str, Option(help="Inner corners or circles, across and down, as in 9x6.")],
    square: Annotated[float, Option(help="Metres from one corner or circle to the next.")],
    out: Annotated[Path, Option(help="The rig file to write.")],
    mount: Annotated[
        str, Option(help="X,Y,Z[,YAW,PITCH,ROLL] of the left camera on the vehicle.")
    ] = "0,0,0",
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate from pairs of pictures of a chessboard or a grid of circles."""
    from bev.io.output_kinds import RIG
    from bev.io.outputs import Output

    with Output(overwrite=overwrite) as output:
        _, pairs = _open_pairs(output, left, right)
        draft = output.file(out, RIG)

        from bev.stereo.calibrate import calibrate

        done = calibrate(pairs, parse_size(pattern), square, parse_mount(mount))
        done.rig.save(draft)
    for name, reason in done.dropped.items():
        notice(f"Dropped {name}: {reason}")
    if as_json:
        print_json({name: value for name, value in vars(done).items() if name != "rig"})
    else:
        print(
            f"Wrote {out} from {len(done.used)} pairs; the baseline is {1000 * done.baseline:.2f} mm"
        )
        print(
            f"Reprojection error {done.reprojection_error:.3f} px, row error {done.row_error:.3f} px"
        )


@app.command("range")
def range_(
    left: Left,
    calibration: Annotated[list[Path], _CALIBRATION],
    right: Right = None,
    plain: Annotated[bool, Option("--plain", help="Also take single circles.")] = False,
    network: Annotated[
        bool, Option("--network", help="Range by the network's disparity; less accurate.")
    ] = False,
    out: Annotated[
        Path | None, Option(help="Draw what was found: a picture, or a folder or .mp4 for many.")
    ] = None,
    weights: Weights = "stereo",
    cameras: Cameras = None,
    unit: Unit = "",
    lens: Lens = "",
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Find concentric-circle targets in raw images, and say where they are."""
    from bev.datasets.pairs import is_sequence
    from bev.io.output_kinds import TARGET_PICTURES, TARGETS_PICTURE
    from bev.io.outputs import Output
    from bev.io.video import VIDEO_SUFFIXES
    from bev.stereo import StereoModel
    from bev.stereo.frames import range_targets

    frames = []
    with Output(*calibration, weights_file(weights), overwrite=overwrite) as output:
        names, pairs = _open_pairs(output, left, right)
        picture_of = video = None
        if out and out.suffix.lower() in VIDEO_SUFFIXES:
            video = output.file(out, TARGETS_PICTURE)
        elif out and is_sequence(left):
            picture_of = _file_in(
                output.folder(out, TARGET_PICTURES, [f"{name}.jpg" for name in names]), ".jpg"
            )
        elif out:
            picture_of = _always(output.file(out, TARGETS_PICTURE))
        model = StereoModel.load(weights) if network else None
        load = _loader(calibration, cameras, unit, lens)
        for name, targets in range_targets(pairs, load, plain, model, picture_of, video):
            if as_json:
                listed = [{key: getattr(each, key) for key in _TARGET_KEYS} for each in targets]
                frames.append({"frame": name, "targets": listed})
                continue
            for each in targets:
                place = ", ".join(f"{value:.4f}" for value in each.xyz)
                print(
                    f"{name}: {each.distance:.4f} +- {each.sigma:.4f} m, at ({place}), score {each.score:.2f}"
                )
            if not targets:
                print(f"{name}: no target")
    if as_json:
        print_json({"frames": frames} if is_sequence(left) else frames[0])


@app.command()
def target(
    out: Annotated[Path, Option(help="The .svg to write.")],
    diameter: Annotated[float, Option(help="Of the outer ring, in metres.")] = 0.1,
    overwrite: Overwrite = False,
) -> None:
    """Write a target to print at 100 %."""
    from bev.geometry.ring_target import target_svg
    from bev.io.files import write_bytes
    from bev.io.output_kinds import TARGET
    from bev.io.outputs import Output

    if out.suffix.lower() != ".svg":
        raise InputError(f"{out}: name the target .svg")
    with Output(overwrite=overwrite) as output:
        write_bytes(output.file(out, TARGET), target_svg(diameter).encode())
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
    from bev.datasets.pairs import is_sequence
    from bev.io.output_kinds import DISPARITIES, DISPARITY
    from bev.io.outputs import Output
    from bev.progress import progress
    from bev.stereo import StereoModel
    from bev.stereo.frames import calibrated_frames, write_disparity

    with Output(*calibration or (), weights_file(weights), overwrite=overwrite) as output:
        names, pairs = _open_pairs(output, left, right)
        if is_sequence(left):
            files = [name + suffix for name in names for suffix in (".pfm", *DISPARITY.companions)]
            path_of = _file_in(output.folder(out, DISPARITIES, files), ".pfm")
        elif out.suffix.lower() in (".pfm", ".png"):
            path_of = _always(output.file(out, DISPARITY))
        else:
            raise InputError(f"{out}: name the disparity .pfm, or .png for KITTI's format")
        model = None
        frames = calibrated_frames(
            pairs, _loader(calibration, cameras, unit, lens) if calibration else None
        )
        for name, first, second, pair in progress(frames, "Matching", len(names)):
            model = model or StereoModel.load(weights)
            write_disparity(
                path_of(name), model.predict(first, second, pair, max_disparity, upscale)
            )
    print(f"Wrote {out}")


@app.command("map")
def map_(
    left: Left,
    calibration: Annotated[list[Path], _CALIBRATION],
    out: Annotated[Path, Option(help="The folder for FRAME.npz, FRAME.json and FRAME.jpg.")],
    right: Right = None,
    mount: Annotated[
        str, Option(help="X,Y,Z[,YAW,PITCH,ROLL] of the left camera, unless the rig file has it.")
    ] = "",
    vehicle: Annotated[str, Option(help="`car`, `robot`, or a YAML file of settings.")] = "car",
    speed: Annotated[float, Option(help="The present speed, m/s.")] = 0.0,
    goal: Annotated[
        tuple[float, float] | None, Option(help="A point to reach: X Y in metres.")
    ] = None,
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

    from bev.io.files import write_bytes
    from bev.io.output_kinds import MAPS
    from bev.io.outputs import Output
    from bev.io.pictures import write_picture
    from bev.stereo import StereoModel
    from bev.stereo.frames import calibrated_frames
    from bev.stereo.obstacle_map import StereoMapper, draw_stereo_plan, find_surroundings, plan_on

    surroundings = find_surroundings(vehicle)
    load = _loader(calibration, cameras, unit, lens)
    with Output(*calibration, Path(vehicle), weights_file(weights), overwrite=overwrite) as output:
        names, pairs = _open_pairs(output, left, right)
        draft = output.folder(
            out, MAPS, [name + suffix for name in names for suffix in (".npz", ".json", ".jpg")]
        )
        mapper = StereoMapper(StereoModel.load(weights), surroundings)
        frames = calibrated_frames(
            pairs, (lambda size: load(size).mounted(parse_mount(mount))) if mount else load
        )
        for name, first, second, pair in frames:
            assert pair is not None
            found, result = mapper.map(first, second, pair, max_disparity, upscale)
            plan = plan_on(result, found, surroundings, speed, goal)
            result.save(draft / f"{name}.npz")
            write_bytes(draft / f"{name}.json", json.dumps(plan.trajectory.to_document()).encode())
            write_picture(draft / f"{name}.jpg", draw_stereo_plan(found, result, plan))
            x, y, _ = plan.trajectory.poses[-1]
            line = (
                f"{name}: {'clear' if plan.clear else 'NOT CLEAR, braking'} to ({x:.2f}, {y:.2f}) m"
            )
            blockage = plan.blocked_by or plan.goal_blocked_by
            print(f"{line}. In the way: {blockage}" if blockage else line)


@app.command("eval")
def eval_(
    data: Annotated[
        Path, Argument(help="A folder that holds Middlebury or KITTI pairs with their truth.")
    ],
    max_disparity: MaxDisparity = None,
    upscale: Upscale = None,
    weights: Weights = "stereo",
    as_json: AsJson = False,
) -> None:
    """Score the disparity network."""
    from bev.stereo import StereoModel
    from bev.twoview.score import score_stereo

    (print_json if as_json else print_pair_scores)(
        score_stereo(StereoModel.load(weights), data, max_disparity, upscale)
    )


pair_training.add_commands(app, "stereo")
