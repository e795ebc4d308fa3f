import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import Data, Overwrite, TrustRig, print_scores


def command(
    preset: Annotated[str, Argument(help="`fast`, `lss`, or a YAML config.")],
    data: Data,
    out: Annotated[Path, Option(help="The folder of the run.")],
    overrides: Annotated[list[str] | None, Argument(help="key=value, as in train.batch_size=8.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this long; the schedule is fitted to it.")] = None,
    weights: Annotated[str | None, Option(help="Weights to start from.")] = None,
    overwrite: Overwrite = False,
    trust_rig: TrustRig = False,
) -> None:
    """Train a model, then score it on the validation split."""
    from bev.datasets.frame import EVERYTHING
    from bev.datasets.opening import open_dataset, refuse_broken_images
    from bev.errors import InputError
    from bev.files import write_bytes
    from bev.runtime.config import load_config

    if minutes is not None and not minutes > 0:
        raise InputError("--minutes must be more than 0")
    config = load_config(preset, [*(overrides or []), *([f"train.minutes={minutes}"] if minutes else [])])
    dataset = open_dataset(data)
    val_split = config.data.val_split or dataset.default_split("val")
    scored = val_split != "none" and (config.data.val_split or val_split != EVERYTHING)
    if scored:
        refuse_broken_images(dataset, dataset.select(val_split))

    from bev.pipelines.evaluate import evaluate
    from bev.pipelines.train import WEIGHTS_NAME, train
    from bev.runtime.model import load

    effort = train(config, dataset, out, weights, overwrite, trust_rig)
    print(f"Wrote {out / WEIGHTS_NAME} after {effort.steps} steps in {effort.seconds / 60:.1f} minutes")
    (out / "scores.json").unlink(missing_ok=True)
    if scored:
        report = evaluate(load(out / WEIGHTS_NAME, trust_rig=trust_rig), dataset, val_split)
        write_bytes(out / "scores.json", json.dumps({"steps": effort.steps, **report}, indent=1).encode())
        print_scores(report)
