from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bev.cli.shared import DATA_HELP, Overwrite, Split, open_input


def command(
    root: Annotated[Path, Argument(help=DATA_HELP)],
    out: Annotated[Path, Option(help="The .npz to write.")],
    protocol: Annotated[str, Option(help="exact, lss or visible.")] = "exact",
    split: Split = "all",
    classes: Annotated[str, Option(help="As in truck,walkway; by default the usual five.")] = "",
    overwrite: Overwrite = False,
) -> None:
    """Write the true maps of a dataset."""
    from bev.datasets.label_file import write_labels
    from bev.io.output_kinds import LABELS
    from bev.io.outputs import Output

    names = list(dict.fromkeys(filter(None, map(str.strip, classes.split(",")))))
    with Output(overwrite=overwrite) as output:
        dataset = open_input(output, root)
        count = write_labels(dataset, protocol, output.file(out, LABELS), split, names)
    print(f"Wrote the labels of {count} frames to {out}")
