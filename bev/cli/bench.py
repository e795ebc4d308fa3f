from typing import Annotated

from typer import Option

from bev.cli.parts import PartsOption
from bev.cli.shared import AsJson, RigFile, TrustRig, Weights, load_rig, print_json, print_table


def command(
    weights: Weights,
    rig: RigFile = None,
    seconds: Annotated[float, Option(min=0, help="To spend on each stage.")] = 2.0,
    as_json: AsJson = False,
    parts: PartsOption = None,
    trust_rig: TrustRig = False,
) -> None:
    """Time a model on this machine, on made-up images of the rig's size."""
    from bev.liftsplat.bench import bench
    from bev.liftsplat.model import load

    model = load(weights, trust_rig=trust_rig, parts=parts)
    times = bench(model, load_rig(rig) or model.rig, seconds)
    if as_json:
        print_json({"milliseconds": times})
        return
    rates = {stage: 1000 / milliseconds for stage, milliseconds in times.items()}
    print_table("Stage", {"ms": times, "per second": rates}, 1)
