"""A progress bar on standard error, which stays silent when that is not a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """The items, counted off on a bar. `total` is needed where they have no length."""
    console = Console(stderr=True)
    return track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )
