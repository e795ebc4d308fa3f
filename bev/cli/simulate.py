from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import RigFile, load_rig


def command(
    out: Annotated[Path, Argument(help="A new folder.")],
    scenes: int = 10,
    frames: Annotated[int, Option(help="Keyframes in each scene, two a second.")] = 20,
    rig: RigFile = None,
    vary_rig: Annotated[bool, Option("--vary-rig", help="Give each scene a random rig.")] = False,
    depth: Annotated[
        bool, Option("--depth", help="Also write exact depth, for data.depth=depth.")
    ] = False,
    seed: int = 0,
) -> None:
    """Write simulated drives in the nuScenes layout."""
    from bev.datasets.simulate import Simulation, simulate
    from bev.errors import InputError

    if rig and vary_rig:
        raise InputError("give --rig or --vary-rig, not both")
    simulate(out, Simulation(scenes, frames, seed, load_rig(rig), vary_rig, depth))
    print(f"Wrote {scenes * frames} keyframes to {out}")
