"""How the library tells users about their input."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

notice = logging.getLogger("bev").warning


class InputError(ValueError):
    """A fault in what the user gave. The message names the file, the field and the fix."""


@contextmanager
def concerning(subject: object) -> Iterator[None]:
    """Put the name of a file or field in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the closest one or the choices."""
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} '{name}'; {hint}")
