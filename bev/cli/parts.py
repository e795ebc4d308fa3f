"""The option that names the user's own parts of a network."""

from typing import Annotated

from typer import Option

PartsOption = Annotated[
    str | None,
    Option("--parts", help="FILE.py:NAME of a `bev.Parts`: your own lift, decoder, heads or loss."),
]
