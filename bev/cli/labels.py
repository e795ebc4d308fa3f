from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import Split


def command(
    root: Annotated[Path, Argument(help="A nuScenes-layout root, or your own labelled recordings.")],
    out: Annotated[Path, Option(help="The .npz to write.")],
    protocol: Annotated[str, Option(help="exact, lss or visible.")] = "exact",
    split: Split = "all",
) -> None:
    """Write the true maps of a dataset."""
    from bev.datasets.opening import open_dataset
    from bev.pipelines.labels import write_labels

    print(f"Wrote the labels of {write_labels(open_dataset(root), protocol, out, split)} frames to {out}")
