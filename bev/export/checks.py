"""Export, check, write: an export's file appears only if it agrees with PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import InputError
from bev.io.files import new_folder, write_bytes
from bev.timing import median_milliseconds

_TIMING_SECONDS = 0.5
_MEGABYTE = 1e6


@dataclass(frozen=True)
class Exported:
    """How an export compares with PyTorch, its size, and its network's time on this machine."""

    largest_error: float
    mean_error: float | None
    megabytes: float
    milliseconds: float | None
    overlap: dict[str, float] | None = None  # for int8: each class's IoU with the float model


@dataclass(frozen=True)
class Tolerance:
    """How far an export's outputs may lie from PyTorch's: at most, or on average."""

    limit: float
    on_average: bool = False

    def require(self, errors: Array | float, out: Path) -> None:
        """Refuse absolute errors that are over the limit, or not finite."""
        error = np.mean(errors) if self.on_average else np.max(errors)
        if not error <= self.limit:
            raise InputError(
                f"{out} was not written: "
                f"it differs from PyTorch by {error:.2g}, and {self.limit:g} is allowed"
            )


def require_export_name(out: Path) -> None:
    """The suffix chooses the runtime."""
    if out.suffix not in (".onnx", ".ncnn"):
        raise InputError(f"{out}: name the export .onnx, or .ncnn for 32-bit ARM")


def write_onnx(
    out: Path, content: bytes, errors: Array, tolerance: Tolerance, run: Callable[[], object]
) -> Exported:
    """Check an ONNX model, write it, and time it.

    Args:
        content: The serialised model.
        errors: The absolute differences between its outputs and PyTorch's.
        run: Runs it once.
    """
    tolerance.require(errors, out)
    write_bytes(out, content)
    milliseconds = median_milliseconds(run, _TIMING_SECONDS)
    megabytes = len(content) / _MEGABYTE
    return Exported(float(errors.max()), float(errors.mean()), megabytes, milliseconds)


def write_ncnn(
    out: Path, convert: Callable[[Path], Array | float], tolerance: Tolerance
) -> Exported:
    """Fill a draft of the folder `out`, check it, and move it into place.

    Args:
        convert: Writes the files into the folder that it is given. It returns the absolute
            differences between ncnn's outputs and PyTorch's, or only the largest.
    """
    with new_folder(out) as draft:
        errors = convert(draft)
        tolerance.require(errors, out)
    mean_error = float(np.mean(errors)) if np.ndim(errors) else None
    megabytes = sum(path.stat().st_size for path in out.iterdir()) / _MEGABYTE
    return Exported(float(np.max(errors)), mean_error, megabytes, None)
