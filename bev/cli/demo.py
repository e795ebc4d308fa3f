from pathlib import Path
from typing import Annotated

from typer import Option

from bev.cli.shared import AsJson, Overwrite, print_json, print_table, weights_file


def command(
    out: Annotated[Path, Option(help="The folder for demo.gif and scores.json.")] = Path("demo"),
    weights: str = "sim",
    seed: Annotated[int, Option(min=0, help="Picks the town.")] = 0,
    seconds: Annotated[float, Option(min=1, max=100, help="Of simulated driving.")] = 15.0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Drive through a simulated town from its cameras. Needs no download."""
    from bev.io.output_kinds import DEMO
    from bev.io.outputs import Output

    with Output(weights_file(weights), overwrite=overwrite) as output:
        draft = output.folder(out, DEMO, ["demo.gif", "scores.json"])

        from bev.liftsplat.demo import demo

        report = demo(draft, weights, seed, seconds)
    if as_json:
        print_json(report)
        return
    drive = report["drive"]
    print_table("IoU, simulated", report["iou"])
    ending = "ended in a collision" if drive["collided"] else "no collision"
    off_road = f"{drive['seconds_off_road']:g} s off the road"
    print(f"Drove {drive['distance']:.0f} m: {ending}, {off_road}.")
    print(f"Watch it in {out / 'demo.gif'}")
