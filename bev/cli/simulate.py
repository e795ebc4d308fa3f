from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import RigFile, load_rig


def command(
    out: Annotated[Path, Argument(help="A new folder, or a new bag: .mcap, .bag or .db3.")],
    scenes: Annotated[int | None, Option(help="10 in a folder; a bag holds 1.")] = None,
    frames: Annotated[int, Option(help="Keyframes in each scene, two a second.")] = 20,
    rig: RigFile = None,
    vary_rig: Annotated[bool, Option("--vary-rig", help="Give each scene a random rig.")] = False,
    depth: Annotated[
        bool, Option("--depth", help="Also write exact depth, for data.depth=depth.")
    ] = False,
    seed: int = 0,
) -> None:
    """Write simulated drives in the nuScenes layout, or one drive as a ROS bag."""
    from bev.datasets.simulate import Simulation, is_bag_name, simulate
    from bev.errors import InputError

    if rig and vary_rig:
        raise InputError("give --rig or --vary-rig, not both")
    if scenes is None:
        scenes = 1 if is_bag_name(out) else Simulation.scenes
    simulate(out, Simulation(scenes, frames, seed, load_rig(rig), vary_rig, depth))
    print(f"Wrote {scenes * frames} keyframes to {out}")
