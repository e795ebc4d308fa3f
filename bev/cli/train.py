from typing import Annotated

from typer import Argument, Option

from bev.cli.parts import PartsOption
from bev.cli.scores import print_scores
from bev.cli.shared import (
    Data,
    Minutes,
    Overrides,
    Overwrite,
    Resume,
    RunFolder,
    TrustRig,
    print_effort,
    with_minutes,
)


def command(
    preset: Annotated[str, Argument(help="`fast`, `accurate`, `lss`, or a YAML config.")],
    data: Data,
    out: RunFolder,
    overrides: Overrides = None,
    minutes: Minutes = None,
    weights: Annotated[str | None, Option(help="Weights to start from.")] = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    parts: PartsOption = None,
    trust_rig: TrustRig = False,
) -> None:
    """Train a model, then score it on the validation split. For several devices, use torchrun."""
    from bev.liftsplat.job import train_and_score
    from bev.ranks import rank

    trained = train_and_score(
        preset,
        data,
        out,
        with_minutes(overrides, minutes),
        parts=parts,
        weights=weights,
        overwrite=overwrite,
        resume=resume,
        trust_rig=trust_rig,
    )
    if rank() == 0:
        print_effort(trained.weights, trained.effort)
        if trained.scores:
            print_scores(trained.scores)
