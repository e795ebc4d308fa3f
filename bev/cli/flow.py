from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bev.cli import pair_training
from bev.cli.shared import AsJson, Overwrite, print_json, print_pair_scores
from bev.errors import InputError

app = Typer(help="Optical flow.", no_args_is_help=True, rich_markup_mode=None)

Weights = Annotated[str, Option(help="A .safetensors, an .onnx, a FlowNetPytorch checkpoint, or the shipped `flow`.")]
Refine = Annotated[bool, Option(help="Variational refinement; without it, the flow is enlarged bilinearly.")]
Upscale = Annotated[float, Option(help="Enlarge the images for the network by this factor.")]


@app.command()
def predict(
    first: Annotated[
        Path, Argument(help="An image; or a folder or a video, for the flow from each frame to the next.")
    ],
    out: Annotated[Path, Option(help="A .flo or KITTI .png for one pair; a folder for many.")],
    second: Annotated[Path | None, Argument(help="The second image.")] = None,
    kitti: Annotated[bool, Option("--kitti", help="Fill a folder with KITTI's PNGs, not with .flo files.")] = False,
    weights: Weights = "flow",
    refine: Refine = True,
    upscale: Upscale = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Write the flow, and beside it a picture in the colour wheel."""
    from bev.datasets.fields import write_flow
    from bev.datasets.images import ImageSource
    from bev.datasets.pairs import consecutive_pairs, is_sequence
    from bev.files import refuse_to_replace
    from bev.flow import FlowModel
    from bev.progress import progress
    from bev.viz.fields import draw_flow
    from bev.viz.output import write_picture

    jobs: list[tuple[Path, ImageSource, ImageSource]]
    if is_sequence(first) and second is None:
        suffix = ".png" if kitti else ".flo"
        refuse_to_replace(out, [f"*{suffix}"], overwrite)
        jobs = [(out / f"{name}{suffix}", earlier, later) for name, earlier, later in consecutive_pairs(first)]
    elif second is None or is_sequence(first):
        raise InputError("give two images, or one folder or video")
    elif out.suffix.lower() not in (".flo", ".png") or out.resolve() in (first.resolve(), second.resolve()):
        raise InputError(f"{out}: name the flow .flo, or .png for KITTI's format, and not as an input")
    else:
        jobs = [(out, first, second)]
    model = FlowModel.load(weights)
    for path, earlier, later in progress(jobs, "Predicting"):
        write_flow(path, flow := model.predict(earlier, later, refine, upscale))
        write_picture(path.with_suffix(".preview.jpg"), draw_flow(flow))
    print(f"Wrote {out}")


@app.command("eval")
def eval_(
    source: Annotated[Path, Argument(help="A set with truth; a video or a folder of frames; or a flow file.")],
    truth: Annotated[Path | None, Argument(help="The true flow, to score a flow file against.")] = None,
    weights: Weights = "flow",
    refine: Refine = True,
    upscale: Upscale = 1.0,
    as_json: AsJson = False,
) -> None:
    """End-point error and outliers; where there is no truth, the interpolation error."""
    from bev.datasets.fields import read_flow
    from bev.datasets.images import size_text
    from bev.flow import FlowModel
    from bev.metrics.matching import flow_scores
    from bev.pipelines.score_pairs import score_flow

    if truth is None:
        report = score_flow(FlowModel.load(weights), source, refine, upscale)
    else:
        ours, true = read_flow(source), read_flow(truth)
        if ours.shape != true.shape:
            raise InputError(f"{source} is {size_text(ours)}, but {truth} is {size_text(true)}")
        report = {"mean": (scores := flow_scores(ours, true)), "pairs": {source.name: scores}}
    (print_json if as_json else print_pair_scores)(report)


pair_training.add_commands(app, "flow")
