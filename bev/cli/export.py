from pathlib import Path
from typing import Annotated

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
    """Export a model for a rig, by default its training rig; or `stereo` or `flow` for an image size."""
    from dataclasses import asdict

    from bev.datasets.opening import holds_calibration
    from bev.io.output_kinds import EXPORT
    from bev.io.outputs import Output
    from bev.io.user_code import code_file

    with Output(weights_file(weights), rig, code_file(parts), overwrite=overwrite) as output:
        cameras = load_rig(rig)
        frames = (
            open_input(output, data, None if holds_calibration(data) else cameras) if data else None
        )
        if out.suffix == ".ncnn":
            output.require_empty(out)
            target = out
        elif out.suffix == ".onnx":
            target = output.file(out, EXPORT)
        else:
            raise InputError(f"{out}: name the export .onnx, or .ncnn for 32-bit ARM")

        from bev.flow.export import export_flow
        from bev.io.model_files import kind_of
        from bev.liftsplat.export import export
        from bev.stereo.export import export_stereo

        if (kind := kind_of(weights)) in ("stereo", "flow"):
            if rig or int8 or data or views:
                raise InputError(
                    f"--rig, --int8, --data and --views are not for {kind} weights; give --size"
                )
            if kind == "stereo":
                done = export_stereo(weights, target, parse_size(size), max_disparity)
            else:
                done = export_flow(weights, target, parse_size(size))
        else:
            done = export(weights, target, cameras, int8, frames, views, trust_rig, parts)
    if as_json:
        print_json(asdict(done))
        return
    mean = "" if done.mean_error is None else f", {done.mean_error:.1e} on average"
    time = (
        "" if done.milliseconds is None else f"; the network takes {done.milliseconds:.0f} ms here"
    )
    print(
        f"Wrote {out}: {done.megabytes:.1f} MB; error against PyTorch {done.largest_error:.1e} at most{mean}{time}"
    )
    if done.overlap:
        print(
            "IoU with the float model:",
            ", ".join(f"{name} {iou:.3f}" for name, iou in done.overlap.items()),
        )
