from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import (
    Data,
    Minutes,
    Overrides,
    Overwrite,
    Resume,
    RunFolder,
    TrustRig,
    open_input,
    print_effort,
    print_scores,
    weights_file,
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
    trust_rig: TrustRig = False,
) -> None:
    """Train a model, then score it on the validation split. For several devices, run it under torchrun."""
    from bev.io.outputs import Output
    from bev.liftsplat.config import load_config
    from bev.ranks import rank
    from bev.training.run import Run

    config = load_config(preset, with_minutes(overrides, minutes))
    with Output(
        Path(preset), weights_file(weights or config.model.start), overwrite=overwrite
    ) as output:
        dataset = open_input(output, data)
        if config.data.mix:
            open_input(output, Path(config.data.mix))
        run = Run(out, resume=resume, output=output)

        from bev.evaluation.evaluate import evaluate
        from bev.liftsplat.model import load
        from bev.liftsplat.train import train, validation_split

        config = run.continued(config)
        effort = train(config, dataset, run, weights, trust_rig)
        if rank() == 0:
            print_effort(run.weights, effort)
        if split := validation_split(config, dataset):
            model = load(run.weights, "cpu" if config.train.device == "cpu" else None, trust_rig)
            report = evaluate(model, dataset, split)
            run.write_scores({"steps": effort.steps, **report})
            if rank() == 0:
                print_scores(report)
