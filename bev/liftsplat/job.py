"""`bev.train`: one whole run, from a config and data to scored weights in a guarded folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bev.datasets.dataset import Dataset
from bev.datasets.guards import guard_dataset
from bev.datasets.opening import import_dataset, open_dataset
from bev.datasets.splits import scored_after_training
from bev.io.configs import override
from bev.io.model_files import weights_file
from bev.io.outputs import Output
from bev.io.user_code import code_file, names_code
from bev.liftsplat.config import Config, load_config
from bev.training.run import Run

if TYPE_CHECKING:
    from bev.liftsplat.parts import Parts
    from bev.training.loop import BudgetSpent


@dataclass(frozen=True)
class Trained:
    """What a run made."""

    weights: Path
    effort: "BudgetSpent"
    scores: dict[str, Any] | None  # as `bev.evaluate` gives them, if there is a validation split


def train_and_score(
    config: Config | str | Path,
    data: Dataset | str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    parts: "Parts | str | None" = None,
    weights: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    trust_rig: bool = False,
) -> Trained:
    """Train a model, then score it on the validation split, as `bev train` does.

    Args:
        config: A preset's name, a YAML file or a `Config`.
        data: A dataset, its folder, or `FILE.py:NAME`.
        out: The run's folder.
        overrides: Each is `key=value`, as in `train.minutes=15`.
        parts: Your own lift, decoder, heads or loss.
        weights: To start from.
    """
    inputs = [code_file(str(parts)), code_file(str(data))]
    if isinstance(config, Config):
        config = override(config, overrides)
    else:
        inputs.append(Path(config))
        config = load_config(config, overrides)
    inputs.append(weights_file(weights or config.model.start))
    with Output(*inputs, overwrite=overwrite) as output:
        is_code = not isinstance(data, Dataset) and names_code(data)
        dataset = open_dataset(import_dataset(str(data)) if is_code else data)
        guard_dataset(output.inputs, dataset)
        if config.data.mix and not names_code(config.data.mix):
            guard_dataset(output.inputs, open_dataset(config.data.mix))
        run = Run(Path(out), resume=resume, output=output)

        # Only now, so that a wrong folder is refused before PyTorch's seconds of importing.
        from bev.evaluation.evaluate import evaluate
        from bev.liftsplat.model import load
        from bev.liftsplat.parts import Parts
        from bev.liftsplat.train import train

        parts = Parts.of(parts)
        config = run.continued(config)
        effort = train(config, dataset, run, weights, trust_rig, parts)
        scores = None
        if split := scored_after_training(dataset, config.data.val_split):
            device = "cpu" if config.train.device == "cpu" else None
            scores = evaluate(load(run.weights, device, trust_rig, parts=parts), dataset, split)
            totals = {name: value for name, value in scores.items() if name != "by_frame"}
            run.write_scores({"steps": effort.steps, **totals})
    return Trained(run.weights, effort, scores)
