import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.parts import PartsOption
from bev.cli.scores import by_row
from bev.cli.shared import (
    AllowPhotographs,
    AsJson,
    Overwrite,
    Weights,
    open_input,
    print_json,
    print_table,
    weights_file,
)

_PROTOCOL_HELP = "Of the table and the plot; by default, the one that the weights trained under."


def command(
    name: Annotated[str, Argument(help="`drop`, `noise`, `added` or `transfer`.")],
    weights: Weights,
    data: Annotated[list[Path], Option(help="A labelled dataset; for `transfer`, repeat it.")],
    out: Annotated[Path, Option(help="The folder for NAME.png and NAME.json.")],
    split: Annotated[str, Option(help="By default the validation split, else everything.")] = "",
    protocol: Annotated[str | None, Option(help=_PROTOCOL_HELP)] = None,
    parts: PartsOption = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    allow_photographs: AllowPhotographs = False,
) -> None:
    """IoU with a camera dropped, under extrinsic noise, with cameras added, or on other data."""
    from bev.datasets.labels import find_protocol
    from bev.errors import unknown
    from bev.evaluation.experiments import EXPERIMENTS, run_experiment
    from bev.io.files import write_bytes
    from bev.io.output_kinds import experiment_kind
    from bev.io.outputs import Output
    from bev.io.pictures import write_picture
    from bev.io.user_code import code_file
    from bev.liftsplat.model import load
    from bev.viz.plots import draw_bars

    if name not in EXPERIMENTS:
        raise unknown("experiment", name, EXPERIMENTS)
    if protocol:
        find_protocol(protocol)

    with Output(weights_file(weights), code_file(parts), overwrite=overwrite) as output:
        datasets = [open_input(output, root) for root in data]
        draft = output.folder(out, experiment_kind(name), [f"{name}.png", f"{name}.json"])

        trust_rig = name == "noise"  # noise is meant to look like a mistyped rig
        model = load(weights, trust_rig=trust_rig, allow_photographs=allow_photographs, parts=parts)
        protocol = protocol or model.protocol
        scores = run_experiment(name, model, datasets, split)

        shown = {case: by_protocol[protocol] for case, by_protocol in scores.items()}
        write_picture(draft / f"{name}.png", draw_bars(shown, f"IoU ({protocol})"))
        write_bytes(draft / f"{name}.json", json.dumps({"iou": scores}, indent=1).encode())

    if as_json:
        print_json({"iou": scores})
    else:
        print_table(f"IoU, {protocol}", by_row(shown))
