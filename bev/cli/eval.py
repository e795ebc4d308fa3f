from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import (
    AllowPhotographs,
    AsJson,
    Data,
    Overwrite,
    TrustRig,
    open_input,
    print_json,
    print_scores,
    weights_file,
)


def command(
    weights: Annotated[
        str, Argument(help="Any weights; or saved predictions, a folder of FRAME.npz or one .npz.")
    ],
    data: Data,
    split: Annotated[str, Option(help="By default the validation split, else everything.")] = "",
    report: Annotated[
        Path | None, Option(help="Also write this .html, with plots and the best and worst frames.")
    ] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    trust_rig: TrustRig = False,
    allow_photographs: AllowPhotographs = False,
) -> None:
    """Score a model, or another tool's predictions, under every protocol."""
    from bev.datasets.splits import scoring_name
    from bev.errors import InputError, notice
    from bev.evaluation.evaluate import evaluation
    from bev.evaluation.saved import SavedPredictions, holds_predictions
    from bev.io.output_kinds import REPORT
    from bev.io.outputs import Output
    from bev.liftsplat.model import load
    from bev.ranks import rank

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: name the report .html")
    is_saved = weights != "sim" and holds_predictions(Path(weights))
    with Output(
        Path(weights) if is_saved else weights_file(weights), overwrite=overwrite
    ) as output:
        dataset = open_input(output, data)
        if not split:
            split = scoring_name(dataset)
            notice(f"No --split given: scoring '{split}'.")
        dataset.select(split, images=False)
        page = output.file(report, REPORT) if report else None
        model = (
            SavedPredictions(Path(weights))
            if is_saved
            else load(weights, None, trust_rig, allow_photographs)
        )
        done = evaluation(model, dataset, split)
        if rank() == 0:
            (print_json if as_json else print_scores)(done.report)
            if page:
                from bev.evaluation.report import write_report

                write_report(page, Path(weights).name, model, dataset, done)
