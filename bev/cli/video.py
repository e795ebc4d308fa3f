"""`bev video`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from bev.cli.shared import (
    AsJson,
    Overrides,
    Overwrite,
    RigFile,
    RunFolder,
    load_rig,
    print_json,
    weights_file,
    with_minutes,
)
from bev.errors import InputError

if TYPE_CHECKING:
    from bev.datasets.clips import Clip
    from bev.geometry.camera import Camera

_FIT_FILES = (
    "report.json camera.yaml trajectory.txt model.safetensors resume.pt config.yaml".split()
)

app = Typer(
    help="Depth, motion and intrinsics from the video of an unknown camera.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _depth_files(clip: "Clip") -> list[str]:
    from bev.io.outputs import plain_name

    return [
        "preview.mp4",
        "preview.jpg",
        *(f"depth/{plain_name(name, 'frame')}.png" for name in clip.names),
    ]


@app.command()
def fit(
    source: Annotated[
        Path, Argument(help="A video, a folder of frames, or a dataset with --scene and --camera.")
    ],
    out: RunFolder,
    overrides: Overrides = None,
    minutes: Annotated[float | None, Option(help="For the whole job; 10 by default.")] = None,
    height: Annotated[
        float | None, Option(help="Metres above flat ground, which gives the scale.")
    ] = None,
    speed: Annotated[
        float | None, Option(help="The mean speed in m/s, which gives the scale.")
    ] = None,
    masks: Annotated[str, Option(help="What may move: a folder of masks, or `detect`.")] = "",
    fps: Annotated[
        float | None, Option(min=0.001, max=10_000, help="The frame rate of a folder.")
    ] = None,
    every: Annotated[int, Option(min=1, help="Take one frame in this many.")] = 1,
    rig: RigFile = None,
    camera: Annotated[
        str, Option(help="The camera's name in --rig, whose intrinsics are kept, or in a dataset.")
    ] = "",
    scene: Annotated[str, Option(help="The scene of a dataset.")] = "",
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the camera's intrinsics and path, and train a depth network on its frames."""
    from bev.datasets.clips import open_clip
    from bev.datasets.guards import guard_clip, guard_frames
    from bev.io.output_kinds import VIDEO_FIT
    from bev.io.outputs import Output
    from bev.training.run import Run
    from bev.videodepth.config import CameraPriors, video_config

    config = video_config(with_minutes(overrides, minutes))
    priors = CameraPriors(_given_camera(rig, camera), height, speed)
    whole = open_clip(source, fps, scene, camera if scene or not priors.camera else "")
    clip = whole.every(every)
    with Output(rig, overwrite=overwrite) as output:
        guard_clip(output.inputs, source, whole)
        guard_frames(output.inputs, Path(masks) if masks else None)
        draft = output.folder(out, VIDEO_FIT, [*_FIT_FILES, *_depth_files(clip)])

        from bev.videodepth.fit import fit_video
        from bev.videodepth.masks import find_masks

        masker = find_masks(masks, whole)
        thinned = masker and (lambda number, image: masker(number * every, image))
        with closing(Run(draft)) as run:
            report = fit_video(clip, run, config, priors, thinned)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
        print(f"Wrote {out}")


def _given_camera(rig: Path | None, name: str) -> "Camera | None":
    cameras = load_rig(rig)
    if not cameras:
        return None
    if name:
        return cameras.subset([name])[name]
    if len(cameras) > 1:
        raise InputError(f"{rig} has several cameras; give --camera, from {', '.join(cameras)}")
    return next(iter(cameras.values()))


def _print_report(report: Mapping[str, Any]) -> None:
    if report["intrinsics"] == "undetermined":
        print(
            "The intrinsics are undetermined: "
            f"the camera turns by {report['turn_degrees']:.1f} degrees, and the fit\n"
            "does not pin them down. Film wider turns, before a still scene."
        )
    else:
        names = ("fx", "fy", "cx", "cy", "k1", "k2")
        line = ", ".join(f"{name} {report[name]:.5g}" for name in names)
        if report["focal_deviation"]:
            line += f"; the focal length to about {report['focal_deviation']:.1%}"
        print(line)
    if report["scale"] == "none":
        print("Depth has no scale; --height or --speed gives metres")
    else:
        print(f"Depth is in {report['scale']}")


@app.command()
def depth(
    weights: Annotated[str, Argument(help="The model.safetensors of `bev video fit`.")],
    source: Annotated[Path, Argument(help="An image, a folder or a video.")],
    out: Annotated[Path, Option(help="The folder for depth/FRAME.png and the preview.")],
    overwrite: Overwrite = False,
) -> None:
    """Predict depth from single images."""
    from bev.datasets.clips import Clip, open_clip
    from bev.datasets.guards import guard_clip
    from bev.datasets.pairs import is_sequence
    from bev.io.output_kinds import DEPTH_MAPS
    from bev.io.outputs import Output

    clip = open_clip(source) if is_sequence(source) else Clip([source.stem], [source], None)
    with Output(weights_file(weights), overwrite=overwrite) as output:
        guard_clip(output.inputs, source, clip)
        draft = output.folder(out, DEPTH_MAPS, _depth_files(clip))

        from bev.videodepth.model import DepthModel
        from bev.videodepth.results import write_depths

        model = DepthModel.load(weights)
        write_depths(model, clip, draft)
    print(f"Wrote {out}; depth {'is in metres' if model.metadata.metres else 'has no scale'}")
