"""`bev stereo map`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bev.cli.shared import Overwrite, parse_mount, weights_file
from bev.cli.stereo_options import (
    CALIBRATION,
    Cameras,
    Left,
    Lens,
    MaxDisparity,
    Rectified,
    Right,
    Unit,
    Upscale,
    Weights,
    open_pairs,
    pair_loader,
)

if TYPE_CHECKING:
    from bev.planning import Plan


def map_(
    left: Left,
    calibration: Annotated[list[Path], CALIBRATION],
    out: Annotated[Path, Option(help="The folder for FRAME.npz, FRAME.json and FRAME.jpg.")],
    right: Right = None,
    mount: Annotated[
        str, Option(help="X,Y,Z[,YAW,PITCH,ROLL] of the left camera, unless the rig file has it.")
    ] = "",
    vehicle: Annotated[str, Option(help="`car`, `robot`, or a YAML file of settings.")] = "car",
    speed: Annotated[float, Option(help="The present speed, m/s.")] = 0.0,
    goal: Annotated[
        tuple[float, float] | None, Option(help="A point to reach: X Y in metres.")
    ] = None,
    max_disparity: MaxDisparity = None,
    upscale: Upscale = None,
    weights: Weights = "stereo",
    cameras: Cameras = None,
    unit: Unit = "",
    lens: Lens = "",
    rectified: Rectified = False,
    overwrite: Overwrite = False,
) -> None:
    """Make an obstacle map from a calibrated pair, and plan a path on it."""
    import json

    from bev.io.files import write_bytes
    from bev.io.output_kinds import MAPS
    from bev.io.outputs import Output
    from bev.io.pictures import write_picture
    from bev.stereo import StereoModel, StereoPair
    from bev.stereo.frames import calibrated_frames
    from bev.stereo.obstacle_map import StereoMapper, draw_stereo_plan, find_map_settings

    settings = find_map_settings(vehicle)
    load = pair_loader(calibration, cameras, unit, lens, rectified)

    def load_mounted(size: tuple[int, int]) -> StereoPair:
        pair = load(size)
        return pair.mounted(parse_mount(mount)) if mount else pair

    with Output(*calibration, Path(vehicle), weights_file(weights), overwrite=overwrite) as output:
        names, pairs = open_pairs(output, left, right)
        files = [name + suffix for name in names for suffix in (".npz", ".json", ".jpg")]
        draft = output.folder(out, MAPS, files)
        mapper = StereoMapper(StereoModel.load(weights), settings)
        for name, first, second, pair in calibrated_frames(pairs, load_mounted):
            assert pair is not None
            disparity, result = mapper.map(first, second, pair, max_disparity, upscale)
            plan = settings.planner.plan(result, speed, goal=goal)
            result.save(draft / f"{name}.npz")
            write_bytes(draft / f"{name}.json", json.dumps(plan.trajectory.to_document()).encode())
            write_picture(draft / f"{name}.jpg", draw_stereo_plan(disparity, result, plan))
            print(f"{name}: {_summary(plan)}")


def _summary(plan: "Plan") -> str:
    x, y, _ = plan.trajectory.poses[-1]
    state = "clear" if plan.clear else "NOT CLEAR, braking"
    line = f"{state} to ({x:.2f}, {y:.2f}) m"
    blockage = plan.blocked_by or plan.goal_blocked_by
    return f"{line}. In the way: {blockage}" if blockage else line
