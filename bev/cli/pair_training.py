"""`generate` and `train`, which stereo and flow share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bev.cli.shared import (
    Minutes,
    Overrides,
    Overwrite,
    Resume,
    RunFolder,
    parse_size,
    print_effort,
    weights_file,
    with_minutes,
)


def add_commands(app: Typer, kind: str) -> None:
    """`kind` is "stereo" or "flow"."""

    @app.command()
    def generate(
        out: Annotated[Path, Argument(help="A new folder.")],
        pairs: Annotated[int, Option(help="How many.")] = 1000,
        size: Annotated[str, Option(help="WIDTHxHEIGHT.")] = "448x256",
        pictures: Annotated[
            Path | None, Option(help="A folder of your own images to cut shapes from.")
        ] = None,
        towns: Annotated[
            bool, Option("--towns", help="The simulator's streets, in place of cut-out shapes.")
        ] = False,
        seed: int = 0,
    ) -> None:
        """Generate pairs with exact truth, to train on."""
        from bev.io.outputs import Output
        from bev.twoview.generate import generate_pairs

        output = Output()
        if pictures:
            output.inputs.reserve(pictures, lambda _: True)  # they are searched at every depth
        output.require_empty(out)
        generate_pairs(out, kind == "stereo", pairs, parse_size(size), seed, towns, pictures)
        print(f"Wrote {pairs} pairs to {out}")

    @app.command()
    def train(
        data: Annotated[
            list[Path], Option(help="A folder of pairs with truth; repeat it to mix sets equally.")
        ],
        out: RunFolder,
        overrides: Overrides = None,
        config: Annotated[
            str | None, Option(help="A YAML file; for flow, also `paper` or `finetune`.")
        ] = None,
        minutes: Minutes = None,
        weights: Annotated[
            str | None, Option(help=f"Weights to fine-tune, such as the shipped `{kind}`.")
        ] = None,
        overwrite: Overwrite = False,
        resume: Resume = False,
    ) -> None:
        """Train or fine-tune the network."""
        from bev.flow.config import FlowConfig
        from bev.io.configs import load_recipe
        from bev.io.outputs import Output
        from bev.stereo.config import StereoConfig
        from bev.training.run import Run

        defaults = StereoConfig() if kind == "stereo" else FlowConfig()
        recipe = load_recipe(defaults, config, with_minutes(overrides, minutes), f"{kind}-")
        config_file = Path(config) if config else None
        with Output(*data, config_file, weights_file(weights), overwrite=overwrite) as output:
            run = Run(out, resume=resume, output=output)

            from bev.flow.train import train_flow
            from bev.stereo.train import train_stereo

            if isinstance(recipe, StereoConfig):
                effort = train_stereo(run.continued(recipe), data, run, weights)
            else:
                effort = train_flow(run.continued(recipe), data, run, weights)
        print_effort(run.weights, effort)
