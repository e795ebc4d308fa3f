from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from bev.cli.shared import (
    AsJson,
    Input,
    Overwrite,
    RigFile,
    TrustRig,
    load_rig,
    open_input,
    print_json,
)


def command(
    source: Input,
    rig: RigFile = None,
    out: Annotated[Path, Option(help="The picture to write.")] = Path("bev-check.jpg"),
    frame: Annotated[int, Option(help="Which frame to draw, counting from 0.")] = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    trust_rig: TrustRig = False,
) -> None:
    """Find calibration errors and broken files, and draw the rig. Exits with 1 on a fault."""
    from bev.datasets.check import check
    from bev.io.output_kinds import CHECK_PICTURE
    from bev.io.outputs import Output

    with Output(rig, overwrite=overwrite) as output:
        dataset = open_input(output, source, load_rig(rig))
        findings = check(dataset, output.file(out, CHECK_PICTURE), frame, trust_rig)
    if as_json:
        print_json({"faults": findings.faults, "frames": findings.frames, "picture": str(out)})
    else:
        for fault in findings.faults:
            print(f"fault: {fault}")
        count = len(findings.faults) or "No"
        print(f"{count} faults in {findings.frames} frames. Look at {out} too.")
    raise Exit(bool(findings.faults))
