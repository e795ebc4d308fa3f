"""Maps that were predicted earlier, by bev or by another tool, standing in for a model."""

from pathlib import Path

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning
from bev.geometry.grid import Grid
from bev.structures.classes import class_table
from bev.structures.frame import Frame
from bev.structures.map_file import DAMAGED_ARCHIVE
from bev.structures.result import Result


def holds_predictions(path: Path) -> bool:
    return (
        any(path.glob("*.npz")) and not (path / "model.safetensors").exists()
        if path.is_dir()
        else path.suffix == ".npz"
    )


class SavedPredictions:
    """A folder of FRAME.npz, as from `bev predict`; or one file with a stack a class, as from `bev labels`."""

    templates = None

    def __init__(self, path: Path) -> None:
        self._path, self.trained_on, self._rows = path, f"unknown; predictions from {path.name}", {}
        if path.is_dir():
            first = Result.load(min(path.glob("*.npz")))
            self.classes, self.table, self.grid = first.classes, first.table, first.grid
            return
        try:
            with np.load(path) as stored:
                self._rows = {
                    token: row for row, token in enumerate(stored["token"].astype(str).tolist())
                }
                self._stacks = {
                    name: stored[name]
                    for name in stored
                    if name != "token" and not name.endswith("_ignored")
                }
        except DAMAGED_ARCHIVE:
            raise InputError(
                f"{path}: expected a whole .npz with `token`, and N x 200 x 200 for each class"
            ) from None
        self.classes, self.grid = tuple(self._stacks), Grid()
        self.table = class_table(self.classes)
        for name, stack in self._stacks.items():
            if stack.shape != (len(self._rows), *self.grid.shape):
                raise InputError(
                    f"{path}: `{name}` is {stack.shape}, not 200 x 200 for each of {len(self._rows)} tokens"
                )

    def holds(self, frame: Frame) -> bool:
        return (
            (self._path / f"{frame.name}.npz").is_file()
            if self._path.is_dir()
            else frame.name in self._rows
        )

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result:
        with concerning(self._path):
            if self._path.is_dir():
                result = Result.load(self._path / f"{frame.name}.npz")
            elif frame.name in self._rows:
                result = Result(
                    self.classes,
                    np.stack([each[self._rows[frame.name]] for each in self._stacks.values()]),
                )
            else:
                raise InputError(
                    f"no prediction for frame {frame.name}; every frame of the split needs one"
                )
            if result.grid != self.grid or set(result.classes) != set(self.classes):
                raise InputError(
                    f"frame {frame.name} has another grid or other classes than the first"
                )
            if not (result.probs.min() >= 0 and result.probs.max() <= 1):
                raise InputError(
                    f"frame {frame.name} is not probabilities from 0 to 1; apply the sigmoid to logits"
                )
        return result
