from pathlib import Path
from typing import Annotated

from typer import Option

from bev.cli.shared import AsJson, RigFile, TrustRig, Weights, load_rig, print_json


def command(
    weights: Weights,
    out: Annotated[Path, Option(help="FILE.onnx, or FOLDER.ncnn for 32-bit ARM.")],
    rig: RigFile = None,
    int8: Annotated[bool, Option("--int8", help="8-bit convolutions: smaller and faster.")] = False,
    data: Annotated[Path | None, Option(help="Your frames, to calibrate --int8 on and to check with.")] = None,
    views: Annotated[int, Option(min=0, max=256, help="Room for this many views, to run larger rigs too.")] = 0,
    as_json: AsJson = False,
    trust_rig: TrustRig = False,
) -> None:
    """Export a model for a rig, by default the one it was trained on."""
    from dataclasses import asdict

    from bev.datasets.opening import holds_calibration, open_dataset
    from bev.pipelines.export import export

    cameras = load_rig(rig)
    frames = open_dataset(data, None if holds_calibration(data) else cameras) if data else None
    done = export(weights, out, cameras, int8, frames, views, trust_rig)
    if as_json:
        print_json(asdict(done))
        return
    mean = "" if done.mean_error is None else f", {done.mean_error:.1e} on average"
    time = "" if done.milliseconds is None else f"; the network takes {done.milliseconds:.0f} ms here"
    print(f"Wrote {out}: {done.megabytes:.1f} MB; error against PyTorch {done.largest_error:.1e} at most{mean}{time}")
