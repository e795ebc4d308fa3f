from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bev.cli.shared import AsJson, Overwrite, parse_mount, parse_size, print_json
from bev.errors import InputError, notice

app = Typer(help="Calibrate two cameras, and range circle targets.", no_args_is_help=True, rich_markup_mode=None)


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
    left: Annotated[Path, Argument(help="An image, a folder or a video.")],
    calibration: Annotated[list[Path], Option(help="A rig file, or another tool's; repeat it for a second file.")],
    right: Annotated[Path | None, Argument(help="Leave it out if each frame holds both, side by side.")] = None,
    plain: Annotated[bool, Option("--plain", help="Also take single circles.")] = False,
    out: Annotated[Path | None, Option(help="Draw what was found: a picture, or a folder or .mp4 for many.")] = None,
    cameras: Annotated[tuple[str, str] | None, Option(help="The names of the left and the right camera.")] = None,
    unit: Annotated[str, Option(help="m, cm or mm, if the calibration does not say.")] = "",
    lens: Annotated[str, Option(help="radtan or fisheye, if the calibration does not say.")] = "",
    as_json: AsJson = False,
) -> None:
    """Find concentric-circle targets in raw images, and say where they are."""
    from bev.datasets.pairs import is_sequence
    from bev.pipelines.stereo_range import range_targets
    from bev.stereo import StereoPair

    frames = []
    found = range_targets(
        left, right, lambda size: StereoPair.load(calibration, size, cameras or (), unit, lens), plain, out
    )
    for name, targets in found:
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
