import json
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
    print_effort,
    print_scores,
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
    from bev.datasets.opening import open_dataset
    from bev.files import write_bytes
    from bev.ranks import rank
    from bev.runtime.config import load_config

    config, dataset = load_config(preset, with_minutes(overrides, minutes)), open_dataset(data)

    from bev.pipelines.evaluate import evaluate
    from bev.pipelines.train import train, validation_split
    from bev.runtime.model import load
    from bev.training.run import Run

    effort = train(config, dataset, run := Run(out, overwrite, resume), weights, trust_rig)
    if rank() == 0:
        print_effort(run.weights, effort)
        (out / "scores.json").unlink(missing_ok=True)
    if split := validation_split(config, dataset):
        report = evaluate(load(run.weights, "cpu" if config.train.device == "cpu" else None, trust_rig), dataset, split)
        if rank() == 0:
            write_bytes(out / "scores.json", json.dumps({"steps": effort.steps, **report}, indent=1).encode())
            print_scores(report)
