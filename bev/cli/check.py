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
    """Find calibration errors, broken files and failed cameras. Exits with 1 on a fault.

    It draws the rig, and proposes masks for the vehicle's own body.
    """
    from bev.datasets.check import MASKED_RIG, check, write_masks
    from bev.errors import InputError
    from bev.io.output_kinds import CHECK_PICTURE
    from bev.io.outputs import Output

    with Output(rig, overwrite=overwrite) as output:
        dataset = open_input(output, source, load_rig(rig))
        findings = check(dataset, output.file(out, CHECK_PICTURE), frame, trust_rig)

    notes = list(findings.notes)
    masked_rig = None
    if findings.masks:
        folder = out.with_suffix(".masks")
        found = f"the vehicle's own body seems to show in {', '.join(findings.masks)}"
        try:
            with Output(overwrite=overwrite) as proposal:
                proposal.inputs = output.inputs
                proposal.inputs.add(*findings.rig.mask_files)
                write_masks(findings, proposal, folder)
        except InputError as error:  # an offer that cannot be written must not cost the findings
            notes.append(f"{found}, but no masks were written: {error}")
        else:
            masked_rig = str(folder / MASKED_RIG)
            notes.append(f"{found}. If the masks in {out} are right, use the rig {masked_rig}")

    if as_json:
        report = {"faults": findings.faults, "frames": findings.frames, "picture": str(out)}
        print_json({**report, "notes": notes, "masked_rig": masked_rig})
    else:
        for fault in findings.faults:
            print(f"fault: {fault}")
        for note in notes:
            print(f"note: {note}")
        count = len(findings.faults) or "No"
        print(f"{count} faults in {findings.frames} frames. Look at {out} too.")
    raise Exit(bool(findings.faults))
