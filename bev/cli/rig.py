from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import Overwrite, open_input, parse_mount, parse_size

_MOUNT = (
    "X,Y,Z[,YAW,PITCH,ROLL] of a file's first camera: metres, and degrees left, down and "
    "clockwise. One for each."
)


def command(
    sources: Annotated[
        list[Path], Argument(help="Calibration files, a rig file, or a nuScenes-layout root.")
    ],
    out: Annotated[Path, Option(help="The rig file to write.")],
    mount: Annotated[list[str] | None, Option(help=_MOUNT)] = None,
    name: Annotated[list[str] | None, Option(help="A name for each camera, in order.")] = None,
    size: Annotated[
        str, Option(help="WIDTHxHEIGHT of the calibrated images, if the file does not say.")
    ] = "",
    resize: Annotated[
        str, Option(help="WIDTHxHEIGHT of your images, if they were resized since.")
    ] = "",
    lens: Annotated[str, Option(help="radtan or fisheye, if the file does not say.")] = "",
    unit: Annotated[str, Option(help="m, cm or mm, if the file does not say.")] = "",
    raw: Annotated[bool, Option("--raw", help="KITTI's unrectified cameras.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a rig file from OpenCV, ROS, Kalibr, EuRoC, KITTI, Middlebury, DDAD or nuScenes."""
    from bev.calibration.convert import assemble_rig
    from bev.calibration.faults import find_faults
    from bev.calibration.formats import read_calibration
    from bev.calibration.partial_camera import cameras_of
    from bev.errors import notice
    from bev.geometry.rig import Rig
    from bev.io.output_kinds import RIG
    from bev.io.outputs import Output
    from bev.io.user_code import names_code

    with Output(*sources, overwrite=overwrite) as output:
        is_dataset = len(sources) == 1 and (sources[0].is_dir() or names_code(sources[0]))
        dataset = open_input(output, sources[0]) if is_dataset else None
        draft = output.file(out, RIG)
        if dataset is None:
            cameras = read_calibration(sources, raw)
        else:
            cameras = cameras_of(dataset.frame(0).rig)
        mounts = [parse_mount(text) for text in mount or []]
        image_size = parse_size(size) if size else None
        rig = assemble_rig(cameras, mounts, name or [], image_size, lens, unit)
        if resize:
            rig = Rig({each: camera.resized(parse_size(resize)) for each, camera in rig.items()})
        rig.save(draft)
    for fault in find_faults(rig):
        notice(f"Check {fault}")
    print(f"Wrote {', '.join(rig)} to {out}")
