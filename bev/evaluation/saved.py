"""Maps that were predicted earlier, by bev or by another tool, standing in for a model."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning
from bev.evaluation.predictor import MapsOnly, require_probabilities
from bev.geometry.grid import Grid
from bev.structures.classes import class_table
from bev.structures.frame import Frame
from bev.structures.map_file import DAMAGED_ARCHIVE
from bev.structures.result import Result


def holds_predictions(path: Path) -> bool:
    """Whether the path is saved predictions, and not weights or a run's folder."""
    if path.is_dir():
        return any(path.glob("*.npz")) and not (path / "model.safetensors").exists()
    return path.suffix == ".npz"


class SavedPredictions(MapsOnly):
    """A folder of FRAME.npz, as from `bev predict`; or one .npz, as from `bev labels`.

    The one file holds `token`, the frames' names, and (frames, 200, 200) for each class.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.trained_on = f"unknown; predictions from {path.name}"
        if path.is_dir():
            first = Result.load(min(path.glob("*.npz")), refuse_strays=False)
            self.classes = first.classes
            self.table = first.table
            self.grid = first.grid
        else:
            self.grid = Grid()
            with concerning(path):
                self._rows, self._stacks = _read_stacks(path, self.grid)
            self.classes = tuple(self._stacks)
            self.table = class_table(self.classes)

    def holds(self, frame: Frame) -> bool:
        if self._path.is_dir():
            return (self._path / f"{frame.name}.npz").is_file()
        return frame.name in self._rows

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result:
        with concerning(self._path):
            result = self._stored(frame.name)
            if result.grid != self.grid or set(result.classes) != set(self.classes):
                raise InputError(
                    f"frame {frame.name} has another grid or other classes than the first"
                )
            with concerning(f"frame {frame.name}"):
                require_probabilities(result)
        return result

    def _stored(self, name: str) -> Result:
        if self._path.is_dir():
            return Result.load(self._path / f"{name}.npz", refuse_strays=False)
        if name not in self._rows:
            raise InputError(f"no prediction for frame {name}; every frame of the split needs one")
        layers = [stack[self._rows[name]] for stack in self._stacks.values()]
        return Result(self.classes, np.stack(layers))


def _read_stacks(path: Path, grid: Grid) -> tuple[dict[str, int], dict[str, Array]]:
    """Each frame's row by its name, and each class's (frames, rows, columns) stack."""
    try:
        with np.load(path) as stored:
            tokens = stored["token"].astype(str).tolist()
            rows = {token: row for row, token in enumerate(tokens)}
            classes = [name for name in stored if name != "token" and not name.endswith("_ignored")]
            stacks = {name: stored[name] for name in classes}
    except DAMAGED_ARCHIVE:
        raise InputError(
            "expected a whole .npz with `token`, and N x 200 x 200 for each class"
        ) from None
    for name, stack in stacks.items():
        if stack.shape != (len(rows), *grid.shape):
            raise InputError(
                f"`{name}` is {stack.shape}, not 200 x 200 for each of {len(rows)} tokens"
            )
    return rows, stacks
