from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from bev.cli.parts import PartsOption
from bev.cli.shared import (
    AllowPhotographs,
    Input,
    Overwrite,
    RigFile,
    Split,
    TrustRig,
    Weights,
    load_rig,
    open_input,
    weights_file,
)


def command(
    weights: Weights,
    source: Input,
    out: Annotated[Path, Option(help="The folder for FRAME.npz and FRAME.jpg.")],
    rig: RigFile = None,
    split: Split = "all",
    pictures: Annotated[bool, Option(help="Write a picture of each frame.")] = True,
    video: Annotated[Path | None, Option(help="Also write the pictures as this .mp4.")] = None,
    fps: Annotated[float, Option(min=0.1, max=1000, help="The video's frame rate.")] = 10.0,
    overwrite: Overwrite = False,
    parts: PartsOption = None,
    trust_rig: TrustRig = False,
    allow_photographs: AllowPhotographs = False,
) -> None:
    """Predict a map for every frame."""
    from bev.calibration.faults import refuse_faults
    from bev.datasets.opening import holds_calibration
    from bev.errors import concerning, notice
    from bev.io.output_kinds import MAPS, MAPS_VIDEO
    from bev.io.outputs import Output
    from bev.io.user_code import code_file
    from bev.liftsplat.model import load
    from bev.liftsplat.predict import file_names, predict

    cameras = load_rig(rig)
    load_model = partial(
        load, weights, trust_rig=trust_rig, allow_photographs=allow_photographs, parts=parts
    )
    exported = load_model() if weights.lower().endswith(".onnx") else None
    if exported and not cameras and source.exists() and not holds_calibration(source):
        notice(f"No --rig given: using the one that {weights} was exported for.")
        cameras = exported.rig
    with Output(weights_file(weights), rig, code_file(parts), overwrite=overwrite) as output:
        dataset = open_input(output, source, cameras)
        if not trust_rig:
            with concerning(rig or source):
                refuse_faults(dataset.frame(0).rig)
        indices = dataset.select(split)
        draft = output.folder(out, MAPS, file_names(dataset, indices, pictures))
        video_draft = output.file(video, MAPS_VIDEO) if video else None
        model = exported or load_model()
        predict(model, dataset, indices, draft, pictures, video_draft, fps)
    print(f"Wrote {len(indices)} frames to {out}")
