from pathlib import Path
from typing import Annotated

from typer import Option

from bev.cli.shared import Input, Overwrite, RigFile, Split, TrustRig, Weights, load_rig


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
    trust_rig: TrustRig = False,
) -> None:
    """Predict a map for every frame."""
    from bev.datasets.opening import open_dataset
    from bev.errors import concerning
    from bev.geometry.faults import refuse_faults
    from bev.pipelines.predict import predict
    from bev.runtime.model import load

    dataset = open_dataset(source, load_rig(rig))
    if not trust_rig:
        with concerning(rig or source):
            refuse_faults(dataset.frame(0).rig)
    count = predict(load(weights, trust_rig=trust_rig), dataset, out, split, pictures, video, fps, overwrite)
    print(f"Wrote {count} frames to {out}")
