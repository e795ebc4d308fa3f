"""The `bev` command. Each command imports what it needs when it runs, so `--help` is instant."""

import atexit
import gc
import logging
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

import bev
from bev.cli import flow, stereo, video
from bev.errors import InputError
from bev.memory import keep_freed_memory
from bev.ranks import rank

_COLLECTOR_THRESHOLD = 100_000  # new objects between two garbage collections
_COMMANDS = (
    "demo",
    "simulate",
    "rig",
    "check",
    "train",
    "eval",
    "experiment",
    "labels",
    "depth",
    "predict",
    "plan",
    "export",
    "bench",
)

app = typer.Typer(
    help="Multi-camera bird's-eye-view perception: cameras in, a map and a trajectory out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in _COMMANDS:
    app.command(_name)(import_module(f"bev.cli.{_name}").command)
app.add_typer(stereo.app, name="stereo")
app.add_typer(flow.app, name="flow")
app.add_typer(video.app, name="video")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bev {bev.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Options of the program as a whole."""


def main() -> None:
    """The program's entry point, and the one place that changes settings of the whole process."""
    # The image libraries would print their own account of a fault that we already report.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    logger = logging.getLogger("bev")
    logger.addHandler(logging.NullHandler() if rank() else logging.StreamHandler())
    logger.propagate = False
    # PyTorch's imports make a million objects, which the collector would walk again and again, and
    # once more at exit.
    gc.set_threshold(_COLLECTOR_THRESHOLD)
    atexit.register(gc.freeze)
    keep_freed_memory()
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Run one command. A fault in the input ends it with a message, and no traceback."""
    try:
        app(arguments, prog_name="bev")
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
