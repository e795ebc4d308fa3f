from typing import Annotated

from typer import Option

from bev.cli.shared import AsJson, Data, TrustRig, Weights, print_json, print_scores


def command(
    weights: Weights,
    data: Data,
    split: Annotated[str, Option(help="By default the validation split, else everything.")] = "",
    as_json: AsJson = False,
    trust_rig: TrustRig = False,
) -> None:
    """Score a model under every protocol."""
    from bev.datasets.opening import open_dataset
    from bev.errors import notice
    from bev.pipelines.evaluate import evaluate
    from bev.runtime.model import load

    dataset = open_dataset(data)
    if not split:
        split = dataset.default_split("val")
        notice(f"No --split given: scoring '{split}'.")
    dataset.select(split)
    (print_json if as_json else print_scores)(evaluate(load(weights, trust_rig=trust_rig), dataset, split))
