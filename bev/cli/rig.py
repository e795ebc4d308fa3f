from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bev.cli.shared import Overwrite, open_input, parse_mount, parse_size

if TYPE_CHECKING:
    from bev.calibration.partial_camera import PartialCamera
    from bev.io.outputs import Output

_MOUNT = (
    "X,Y,Z[,YAW,PITCH,ROLL] of a file's first camera: metres, and degrees left, down and "
    "clockwise. One for each."
)


def command(
    sources: Annotated[
        list[Path], Argument(help="Calibration files, a rig file, a bag, or a dataset's folder.")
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
    lens: Annotated[str, Option(help="radtan or fisheye, if the file is silent or wrong.")] = "",
    unit: Annotated[str, Option(help="m, cm or mm, if the file does not say.")] = "",
    raw: Annotated[
        bool, Option("--raw", help="Your images are unrectified: the default, except for KITTI.")
    ] = False,
    rectified: Annotated[
        bool, Option("--rectified", help="Your images are rectified, as ROS's image_rect is.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a rig file from the calibration of another tool, a bag or a dataset."""
    from bev.calibration.convert import assemble_rig
    from bev.calibration.faults import find_faults
    from bev.calibration.formats import read_calibration
    from bev.errors import InputError, notice
    from bev.geometry.rig import Rig
    from bev.io.output_kinds import RIG
    from bev.io.outputs import Output

    with Output(*sources, overwrite=overwrite) as output:
        image_size = parse_size(size) if size else None
        cameras = _recorded_cameras(output, sources)
        if cameras is None:
            cameras = read_calibration(sources, raw, rectified, image_size)
        elif raw or rectified:
            raise InputError(
                f"{sources[0]} comes with its images, and the rig is for those; "
                "--raw and --rectified are for calibration files"
            )
        for camera in cameras:
            if camera.mask and camera.mask.file:
                output.inputs.add(camera.mask.file)
        draft = output.file(out, RIG)
        mounts = [parse_mount(text) for text in mount or []]
        rig = assemble_rig(cameras, mounts, name or [], image_size, lens, unit)
        if resize:
            rig = Rig({each: camera.resized(parse_size(resize)) for each, camera in rig.items()})
        rig.save(draft)
    for fault in find_faults(rig):
        notice(f"Check {fault}")
    print(f"Wrote {', '.join(rig)} to {out}")


def _recorded_cameras(output: "Output", sources: list[Path]) -> "list[PartialCamera] | None":
    """The cameras of a bag or a dataset. None for calibration files."""
    from bev.calibration.partial_camera import cameras_of
    from bev.datasets.bags import bag_cameras, find_bags
    from bev.datasets.bags.settings import settings_files
    from bev.datasets.guards import guard_names
    from bev.io.user_code import names_code
    from bev.io.video import VIDEO_SUFFIXES

    if len(sources) > 1:
        return None
    source = sources[0]
    if bags := find_bags(source):  # they do not open as a dataset until each camera is placed
        for bag in bags:
            guard_names(output.inputs, bag, *settings_files(bag))
        return bag_cameras(source)
    if source.is_dir() or names_code(source) or source.suffix.lower() in VIDEO_SUFFIXES:
        return cameras_of(open_input(output, source).frame(0).rig)
    return None
