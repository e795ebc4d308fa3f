"""`bev depth`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bev.cli.shared import Data, Minutes, Overrides, RigFile, load_rig, open_input, with_minutes


def command(
    data: Data,
    out: Annotated[Path, Option(help="A new folder, to give `bev train` as data.depth=FOLDER.")],
    overrides: Overrides = None,
    stereo: Annotated[
        tuple[str, str] | None, Option(help="A left and a right camera; else video is used.")
    ] = None,
    split: Annotated[str, Option(help="By default the training split, else everything.")] = "",
    minutes: Minutes = None,
    rig: RigFile = None,
) -> None:
    """Write depth labels without lidar: from a stereo pair, or from video and the ego's motion."""
    from bev.datasets.splits import unscored_frames
    from bev.io.outputs import Output
    from bev.videodepth.config import video_config

    output = Output(rig)
    dataset = open_input(output, data, load_rig(rig))
    indices = dataset.select(split) if split else unscored_frames(dataset)
    output.require_empty(out)

    from bev.videodepth.depth_labels import stereo_depth_labels, video_depth_labels

    if stereo:
        stereo_depth_labels(dataset, indices, *stereo, out)
    else:
        video_depth_labels(dataset, indices, video_config(with_minutes(overrides, minutes)), out)
    print(f"Wrote depth for {len(indices)} frames to {out}")
