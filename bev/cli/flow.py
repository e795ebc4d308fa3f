"""`bev flow`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bev.cli import pair_training
from bev.cli.shared import AsJson, Overwrite, print_json, print_pair_scores, weights_file
from bev.errors import InputError

app = Typer(help="Optical flow.", no_args_is_help=True, rich_markup_mode=None)

Weights = Annotated[
    str,
    Option(help="A .safetensors, an .onnx, a FlowNetPytorch checkpoint, or the shipped `flow`."),
]
Refine = Annotated[
    bool, Option(help="Variational refinement; without it, the flow is enlarged bilinearly.")
]
Upscale = Annotated[float, Option(help="Enlarge the images for the network by this factor.")]


@app.command()
def predict(
    first: Annotated[
        Path,
        Argument(
            help="An image; or a folder or a video, for the flow from each frame to the next."
        ),
    ],
    out: Annotated[Path, Option(help="A .flo or KITTI .png for one pair; a folder for many.")],
    second: Annotated[Path | None, Argument(help="The second image.")] = None,
    kitti: Annotated[
        bool, Option("--kitti", help="Fill a folder with KITTI's PNGs, not with .flo files.")
    ] = False,
    weights: Weights = "flow",
    refine: Refine = True,
    upscale: Upscale = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Write the flow, and beside it a picture in the colour wheel."""
    from bev.datasets.guards import guard_frames
    from bev.datasets.pairs import consecutive_pairs, is_sequence
    from bev.flow import FlowModel
    from bev.io.fields import write_flow
    from bev.io.output_kinds import FLOW, FLOWS
    from bev.io.outputs import Output
    from bev.io.pictures import write_picture
    from bev.progress import progress
    from bev.viz.fields import draw_flow

    with Output(weights_file(weights), overwrite=overwrite) as output:
        guard_frames(output.inputs, first, second)
        if is_sequence(first) and second is None:
            suffix = ".png" if kitti else ".flo"
            pairs = consecutive_pairs(first)
            endings = (suffix, *FLOW.companions)
            names = [name + ending for name, *_ in pairs for ending in endings]
            draft = output.folder(out, FLOWS, names)
            jobs = [(draft / f"{name}{suffix}", earlier, later) for name, earlier, later in pairs]
        elif second is None or is_sequence(first):
            raise InputError("give two images, or one folder or video")
        elif out.suffix.lower() not in (".flo", ".png"):
            raise InputError(f"{out}: name the flow .flo, or .png for KITTI's format")
        else:
            jobs = [(output.file(out, FLOW), first, second)]
        model = FlowModel.load(weights)
        for path, earlier, later in progress(jobs, "Predicting"):
            flow = model.predict(earlier, later, refine, upscale)
            write_flow(path, flow)
            write_picture(path.with_suffix(".preview.jpg"), draw_flow(flow))
    print(f"Wrote {out}")


@app.command("eval")
def eval_(
    source: Annotated[
        Path, Argument(help="A set with truth; a video or a folder of frames; or a flow file.")
    ],
    truth: Annotated[
        Path | None, Argument(help="The true flow, to score a flow file against.")
    ] = None,
    weights: Weights = "flow",
    refine: Refine = True,
    upscale: Upscale = 1.0,
    as_json: AsJson = False,
) -> None:
    """End-point error and outliers; where there is no truth, the interpolation error."""
    from bev.evaluation.dense_scores import flow_scores
    from bev.flow import FlowModel
    from bev.flow.score import score_flow
    from bev.io.fields import read_flow
    from bev.io.images import size_text

    if truth is None:
        report = score_flow(FlowModel.load(weights), source, refine, upscale)
    else:
        ours = read_flow(source)
        true = read_flow(truth)
        if ours.shape != true.shape:
            raise InputError(f"{source} is {size_text(ours)}, but {truth} is {size_text(true)}")
        scores = flow_scores(ours, true)
        report = {"mean": scores, "pairs": {source.name: scores}}
    if as_json:
        print_json(report)
    else:
        print_pair_scores(report)


pair_training.add_commands(app, "flow")
