import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bev.cli.scores import print_comparison, print_scores
from bev.cli.shared import (
    AllowPhotographs,
    AsJson,
    Data,
    Overwrite,
    TrustRig,
    open_input,
    print_json,
    weights_file,
)
from bev.errors import InputError, notice
from bev.io.user_code import code_file, import_object, names_code

if TYPE_CHECKING:
    from bev.evaluation.subjects import Subject

_RUNS_HELP = (
    "Any weights; saved predictions, as a folder of FRAME.npz or one .npz; or FILE.py:NAME, "
    "a function from a frame to a map. Give several to compare them."
)
_REPORT_HELP = "Also write this .html, with plots, errors, depth, and the best and worst frames."
_CLASSES_HELP = "Score only these, as in vehicle,drivable. They name a function's array's layers."
_PARTS_HELP = "FILE.py:NAME of your own `bev.Parts`: once for all runs, or once for each in order."
_PROTOCOL_HELP = "Of the tables and the report; by default, the one that the weights trained under."


def command(
    weights: Annotated[list[str], Argument(help=_RUNS_HELP)],
    data: Data,
    split: Annotated[str, Option(help="By default the validation split, else everything.")] = "",
    report: Annotated[Path | None, Option(help=_REPORT_HELP)] = None,
    classes: Annotated[str, Option(help=_CLASSES_HELP)] = "",
    protocol: Annotated[str | None, Option(help=_PROTOCOL_HELP)] = None,
    parts: Annotated[list[str] | None, Option(help=_PARTS_HELP)] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    trust_rig: TrustRig = False,
    allow_photographs: AllowPhotographs = False,
) -> None:
    """Score models, functions or another tool's predictions, under every protocol."""
    from bev.datasets.labels import find_protocol
    from bev.datasets.splits import scoring_name
    from bev.evaluation.comparison import Comparison
    from bev.evaluation.evaluate import evaluate_all
    from bev.evaluation.report import write_report
    from bev.io.output_kinds import REPORT
    from bev.io.outputs import Output
    from bev.ranks import rank

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: name the report .html")
    if protocol:
        find_protocol(protocol)

    own_parts: list[str | None] = [*parts] if parts else [None]
    if len(own_parts) == 1:
        own_parts *= len(weights)
    if len(own_parts) != len(weights):
        raise InputError(f"give --parts once, or once for each of the {len(weights)} runs")

    inputs = [*map(code_file, own_parts), *map(_input_file, weights)]
    with Output(*inputs, overwrite=overwrite) as output:
        with redirect_stdout(sys.stderr):  # what the user's code prints must not spoil --json
            dataset = open_input(output, data)
            if not split:
                split = scoring_name(dataset)
                notice(f"No --split given: scoring '{split}'.")
            dataset.select(split, images=False)  # a mistyped split shows before weights load
            page = output.file(report, REPORT) if report else None
            subjects = [
                _open(*run, trust_rig, allow_photographs)
                for run in zip(weights, own_parts, strict=True)
            ]
            evaluations = evaluate_all(subjects, dataset, split, classes)
        if rank():
            return

        comparison = Comparison(dict(zip(_run_names(weights), evaluations, strict=True)), protocol)
        for caveat in comparison.caveats():
            notice(caveat)
        if as_json:
            print_json(comparison.document())
        elif len(weights) == 1:
            print_scores(comparison.document())
        else:
            print_comparison(comparison)
        if page:
            with redirect_stdout(sys.stderr):
                write_report(page, comparison, dataset)


def _is_saved(argument: str) -> bool:
    from bev.evaluation.saved import holds_predictions

    return argument != "sim" and holds_predictions(Path(argument))


def _input_file(argument: str) -> Path | None:
    if names_code(argument):
        return code_file(argument)
    return Path(argument) if _is_saved(argument) else weights_file(argument)


def _open(argument: str, parts: str | None, trust_rig: bool, allow_photographs: bool) -> "Subject":
    from bev.evaluation.saved import SavedPredictions
    from bev.liftsplat.model import load

    if names_code(argument):
        return import_object(argument)
    if _is_saved(argument):
        return SavedPredictions(Path(argument))
    if argument.endswith(".py"):
        raise InputError(f"{argument}: name the function too, as in {argument}:predict")
    return load(argument, trust_rig=trust_rig, allow_photographs=allow_photographs, parts=parts)


def _run_names(arguments: list[str]) -> list[str]:
    """A name for each: its file's or its run folder's, or where those clash, the whole argument."""
    short = [_short_name(Path(argument)) for argument in arguments]
    clashes = Counter(short)
    names: list[str] = []
    for number, (argument, name) in enumerate(zip(arguments, short, strict=True), 1):
        name = argument if clashes[name] > 1 else name
        names.append(f"{name} ({number})" if name in names else name)
    return names


def _short_name(path: Path) -> str:
    named = path.parent if path.name == "model.safetensors" else path
    return named.name or str(path)
