"""An export is checked against PyTorch before its file appears."""

from dataclasses import dataclass
from pathlib import Path

from bev.errors import InputError


@dataclass(frozen=True)
class Exported:
    """How an export compares with PyTorch, its size, and its network's time on this machine."""

    largest_error: float
    mean_error: float | None
    megabytes: float
    milliseconds: float | None
    overlap: dict[str, float] | None = None  # for int8: each class's IoU with the float model


def require_agreement(error: float, tolerance: float, out: Path) -> None:
    if not error <= tolerance:
        raise InputError(
            f"{out} was not written: it differs from PyTorch by {error:.2g}, and {tolerance:g} is allowed"
        )
