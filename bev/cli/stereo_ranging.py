"""`bev stereo range` and `bev stereo target`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bev.cli.shared import AsJson, Overwrite, print_json, weights_file
from bev.cli.stereo_options import (
    CALIBRATION,
    Cameras,
    Left,
    Lens,
    Rectified,
    Right,
    Unit,
    Weights,
    always,
    file_in,
    open_pairs,
    pair_loader,
)
from bev.errors import InputError

if TYPE_CHECKING:
    from bev.stereo import Target

_TARGET_KEYS = ("xyz", "distance", "sigma", "score")


def range_(
    left: Left,
    calibration: Annotated[list[Path], CALIBRATION],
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
    rectified: Rectified = False,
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
        names, pairs = open_pairs(output, left, right)
        picture_of = None
        video = None
        if out and out.suffix.lower() in VIDEO_SUFFIXES:
            video = output.file(out, TARGETS_PICTURE)
        elif out and is_sequence(left):
            draft = output.folder(out, TARGET_PICTURES, [f"{name}.jpg" for name in names])
            picture_of = file_in(draft, ".jpg")
        elif out:
            picture_of = always(output.file(out, TARGETS_PICTURE))
        model = StereoModel.load(weights) if network else None
        load = pair_loader(calibration, cameras, unit, lens, rectified)
        for name, targets in range_targets(pairs, load, plain, model, picture_of, video):
            if as_json:
                frames.append({"frame": name, "targets": [_document(each) for each in targets]})
            else:
                _print_targets(name, targets)
    if as_json:
        print_json({"frames": frames} if is_sequence(left) else frames[0])


def _document(target: "Target") -> dict[str, object]:
    return {key: getattr(target, key) for key in _TARGET_KEYS}


def _print_targets(frame: str, targets: "list[Target]") -> None:
    for each in targets:
        distance = f"{each.distance:.4f} +- {each.sigma:.4f} m"
        place = ", ".join(f"{value:.4f}" for value in each.xyz)
        print(f"{frame}: {distance}, at ({place}), score {each.score:.2f}")
    if not targets:
        print(f"{frame}: no target")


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
