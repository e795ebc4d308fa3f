from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bev.cli.shared import AsJson, Overwrite, print_json, print_table

if TYPE_CHECKING:
    from bev.planning import Plan

_WHOLE_SECONDS = slice(3, None, 4)  # of a trajectory's waypoints


def command(
    frame: Annotated[
        Path,
        Argument(help="A FRAME.npz from `bev predict`, or your own with `classes` and `probs`."),
    ],
    speed: Annotated[float, Option(help="The present speed, m/s.")],
    yaw_rate: Annotated[
        float, Option(help="The present yaw rate, rad/s, positive to the left.")
    ] = 0.0,
    goal: Annotated[
        tuple[float, float] | None, Option(help="A point to reach: X Y in metres.")
    ] = None,
    route: Annotated[
        Path | None, Option(help="A JSON or YAML list of [x, y] points to follow.")
    ] = None,
    settings: Annotated[
        Path | None, Option(help="A YAML file with `vehicle`, `weights` and `threshold`.")
    ] = None,
    top: Annotated[int, Option(min=1, help="How many of the best trajectories to give.")] = 1,
    picture: Annotated[Path | None, Option(help="Draw the plan into this .png.")] = None,
    nav2: Annotated[
        Path | None, Option(help="Also write the map as this Nav2 .yaml, with its .pgm.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Plan five seconds ahead on a map."""
    from bev.errors import concerning
    from bev.io.documents import read_typed
    from bev.io.output_kinds import NAV2_MAP, PLAN_PICTURE
    from bev.io.outputs import Output
    from bev.planning import Layers, Planner, save_nav2_map
    from bev.structures.result import Result

    result = Result.load(frame)
    with concerning(frame):
        layers = Layers.of(result)
    planner = read_typed(settings, Planner) if settings else Planner()
    points = read_typed(route, list[tuple[float, float]]) if route else None
    plan = planner.plan(layers, speed, yaw_rate, goal, points, top)
    with Output(frame, route, settings, overwrite=overwrite) as output:
        if nav2:
            save_nav2_map(layers, output.file(nav2, NAV2_MAP), planner.threshold)
        if picture:
            from bev.io.pictures import write_picture
            from bev.viz.plans import draw_plan

            drawn = draw_plan(
                dict(result),
                result.grid,
                plan.candidates,
                plan.candidates_clear,
                plan.trajectory.poses,
                blocked_at=(plan.blocked_by.x, plan.blocked_by.y) if plan.blocked_by else None,
            )
            write_picture(output.file(picture, PLAN_PICTURE), drawn)
    if as_json:
        print_json(plan.to_document())
    else:
        _print_plan(plan)


def _print_plan(plan: "Plan") -> None:
    chosen = plan.trajectory
    times = [f"{time:g} s" for time in chosen.times[_WHOLE_SECONDS]]
    x, y, yaw = chosen.poses.T
    columns = {}
    for name, values in {"x": x, "y": y, "yaw": yaw, "speed": chosen.speeds}.items():
        columns[name] = dict(zip(times, values[_WHOLE_SECONDS], strict=True))
    print(plan.verdict)
    print_table("Time", columns, 2)
    print_table("Cost", {f"choice {rank}": each.costs for rank, each in enumerate(plan.best, 1)})
