from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bev.cli.parts import PartsOption
from bev.cli.shared import (
    AsJson,
    Overwrite,
    RigFile,
    TrustRig,
    Weights,
    load_rig,
    open_input,
    parse_size,
    print_json,
    weights_file,
)
from bev.errors import InputError

if TYPE_CHECKING:
    from bev.export.checks import Exported


def command(
    weights: Weights,
    out: Annotated[Path, Option(help="FILE.onnx, or FOLDER.ncnn for 32-bit ARM.")],
    rig: RigFile = None,
    int8: Annotated[bool, Option("--int8", help="8-bit convolutions: smaller and faster.")] = False,
    data: Annotated[
        Path | None, Option(help="Your frames, to calibrate --int8 on and to check with.")
    ] = None,
    views: Annotated[
        int, Option(min=0, max=256, help="Room for this many views, to run larger rigs too.")
    ] = 0,
    size: Annotated[
        str, Option(help="For stereo and flow weights: the largest image.")
    ] = "720x480",
    max_disparity: Annotated[
        int | None, Option(help="For stereo weights; by default a fifth of the width.")
    ] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    parts: PartsOption = None,
    trust_rig: TrustRig = False,
) -> None:
    """Export a model for a rig, by default its own; or `stereo` or `flow` for an image size."""
    from dataclasses import asdict

    from bev.datasets.opening import holds_calibration
    from bev.export.checks import require_export_name
    from bev.io.output_kinds import EXPORT
    from bev.io.outputs import Output
    from bev.io.user_code import code_file

    with Output(weights_file(weights), rig, code_file(parts), overwrite=overwrite) as output:
        cameras = load_rig(rig)
        frames = None
        if data:
            frames = open_input(output, data, None if holds_calibration(data) else cameras)
        require_export_name(out)
        if out.suffix == ".ncnn":
            output.require_empty(out)
            target = out
        else:
            target = output.file(out, EXPORT)

        from bev.flow.export import export_flow
        from bev.io.model_files import kind_of
        from bev.liftsplat.export import export
        from bev.stereo.export import export_stereo

        kind = kind_of(weights)
        if kind in ("stereo", "flow") and (rig or int8 or data or views):
            raise InputError(
                f"--rig, --int8, --data and --views are not for {kind} weights; give --size"
            )
        if kind == "stereo":
            exported = export_stereo(weights, target, parse_size(size), max_disparity)
        elif kind == "flow":
            exported = export_flow(weights, target, parse_size(size))
        else:
            exported = export(weights, target, cameras, int8, frames, views, trust_rig, parts)
    if as_json:
        print_json(asdict(exported))
    else:
        _print_summary(out, exported)


def _print_summary(out: Path, exported: "Exported") -> None:
    line = f"Wrote {out}: {exported.megabytes:.1f} MB"
    line += f"; error against PyTorch {exported.largest_error:.1e} at most"
    if exported.mean_error is not None:
        line += f", {exported.mean_error:.1e} on average"
    if exported.milliseconds is not None:
        line += f"; the network takes {exported.milliseconds:.0f} ms here"
    print(line)
    if exported.overlap:
        overlaps = ", ".join(f"{name} {iou:.3f}" for name, iou in exported.overlap.items())
        print(f"IoU with the float model: {overlaps}")
