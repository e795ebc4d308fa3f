"""`bev stereo`: its list of commands, and those for calibration and disparity."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bev.cli import pair_training, stereo_map, stereo_ranging
from bev.cli.shared import (
    AsJson,
    Overwrite,
    parse_mount,
    parse_size,
    print_json,
    print_pair_scores,
    weights_file,
)
from bev.cli.stereo_options import (
    CALIBRATION,
    Cameras,
    Left,
    Lens,
    MaxDisparity,
    Rectified,
    Right,
    Unit,
    Upscale,
    Weights,
    always,
    file_in,
    open_pairs,
    pair_loader,
)
from bev.errors import InputError, notice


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
        _, pairs = open_pairs(output, left, right)
        draft = output.file(out, RIG)

        from bev.stereo.calibrate import calibrate

        done = calibrate(pairs, parse_size(pattern), square, parse_mount(mount))
        done.rig.save(draft)
    for name, reason in done.dropped.items():
        notice(f"Dropped {name}: {reason}")
    if as_json:
        print_json({name: value for name, value in vars(done).items() if name != "rig"})
    else:
        millimetres = 1000 * done.baseline
        print(f"Wrote {out} from {len(done.used)} pairs; the baseline is {millimetres:.2f} mm")
        print(
            f"Reprojection error {done.reprojection_error:.3f} px, "
            f"row error {done.row_error:.3f} px"
        )


def disparity(
    left: Left,
    out: Annotated[Path, Option(help="A .pfm or KITTI .png for one pair; a folder for many.")],
    right: Right = None,
    calibration: Annotated[list[Path] | None, CALIBRATION] = None,
    max_disparity: MaxDisparity = None,
    upscale: Upscale = None,
    weights: Weights = "stereo",
    cameras: Cameras = None,
    unit: Unit = "",
    lens: Lens = "",
    rectified: Rectified = False,
    overwrite: Overwrite = False,
) -> None:
    """Disparity and its uncertainty. A calibration rectifies raw images, and gives depth too."""
    from bev.datasets.pairs import is_sequence
    from bev.io.output_kinds import DISPARITIES, DISPARITY
    from bev.io.outputs import Output
    from bev.progress import progress
    from bev.stereo import StereoModel
    from bev.stereo.frames import calibrated_frames, write_disparity

    with Output(*calibration or (), weights_file(weights), overwrite=overwrite) as output:
        names, pairs = open_pairs(output, left, right)
        if is_sequence(left):
            files = [name + suffix for name in names for suffix in (".pfm", *DISPARITY.companions)]
            path_of = file_in(output.folder(out, DISPARITIES, files), ".pfm")
        elif out.suffix.lower() in (".pfm", ".png"):
            path_of = always(output.file(out, DISPARITY))
        else:
            raise InputError(f"{out}: name the disparity .pfm, or .png for KITTI's format")
        model = None
        load = pair_loader(calibration, cameras, unit, lens, rectified) if calibration else None
        frames = calibrated_frames(pairs, load)
        for name, first, second, pair in progress(frames, "Matching", len(names)):
            model = model or StereoModel.load(weights)
            predicted = model.predict(first, second, pair, max_disparity, upscale)
            write_disparity(path_of(name), predicted)
    print(f"Wrote {out}")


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
    from bev.stereo.score import score_stereo

    report = score_stereo(StereoModel.load(weights), data, max_disparity, upscale)
    if as_json:
        print_json(report)
    else:
        print_pair_scores(report)


app = Typer(
    help="Calibration, disparity, circle ranging and obstacle maps.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.command()(calibrate)
app.command("range")(stereo_ranging.range_)
app.command()(stereo_ranging.target)
app.command()(disparity)
app.command("map")(stereo_map.map_)
app.command("eval")(eval_)
pair_training.add_commands(app, "stereo")
