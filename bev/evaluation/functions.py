"""A user's function from a frame to a map, standing in for a model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning
from bev.evaluation.predictor import MapsOnly, require_probabilities
from bev.geometry.grid import Grid
from bev.ranks import rank
from bev.structures.classes import ClassTable, names_of
from bev.structures.frame import Frame
from bev.structures.result import Result

MapFunction = Callable[[Frame], Any]

_EXPECTED = "a Result, a mapping of layers by class, or an array (classes, rows, columns)"


class FunctionPredictor(MapsOnly):
    """Checks what a function returns, and makes a `Result` of it.

    Args:
        function: returns probabilities, as a `Result`, a mapping of (rows, columns) layers, or
            one (classes, rows, columns) array. Tensors on any device count as arrays.
        first: the first frame to be scored. Its map shows the function's classes and grid.
        classes: of an array's layers, in order.
        grid: of plain arrays, if it is not the default one.
    """

    def __init__(
        self,
        function: MapFunction,
        first: Frame,
        classes: ClassTable = (),
        grid: Grid | None = None,
    ) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._given_classes = classes
        self._given_grid = grid

        result = self._call(first)
        self.table = result.table
        self.grid = result.grid
        self.trained_on = f"unknown; predictions by {self._name}"
        # Kept, so that the function sees each frame once. Other processes start elsewhere.
        self._unclaimed = {first.name: result} if rank() == 0 else {}

    def predict_frame(self, frame: Frame, ego_state: Array | None = None) -> Result:
        result = self._unclaimed.get(frame.name) or self._call(frame)
        self._unclaimed.clear()
        if result.grid != self.grid or set(names_of(result.table)) != set(names_of(self.table)):
            raise InputError(
                f"{self._name}, frame {frame.name}: another grid or other classes than for the "
                "first frame; return the same layers each time"
            )
        return result

    def _call(self, frame: Frame) -> Result:
        with concerning(f"{self._name}, frame {frame.name}"):
            result = self._as_result(self._function(frame))
            if not result.table:
                raise InputError(f"it returned no layers; return {_EXPECTED}")
            require_probabilities(result)
        return result

    def _as_result(self, output: Any) -> Result:
        if isinstance(output, Result):
            return replace(output, probs=_checked_stack(output.probs, output.classes, output.grid))

        if isinstance(output, Mapping):
            if not all(isinstance(name, str) for name in output):
                raise InputError("the keys of its mapping must be the names of classes")
            layers = {name: _off_device(layer) for name, layer in output.items()}
            return Result.of_layers(layers, self._given_grid)

        if not hasattr(output, "shape"):
            raise InputError(f"it returned {type(output).__name__}; return {_EXPECTED}")
        if not self._given_classes:
            raise InputError(
                "an array does not say which class each layer is; pass classes=[...] "
                "(--classes A,B), or return a mapping of layers by class"
            )
        names = names_of(self._given_classes)
        grid = self._given_grid or Grid()
        return Result(names, _checked_stack(output, names, grid), grid, table=self._given_classes)


def _off_device(values: Any) -> Any:
    """A tensor as a NumPy array, without importing PyTorch. Anything else as it is."""
    return values.detach().cpu().float().numpy() if hasattr(values, "detach") else values


def _checked_stack(values: Any, classes: tuple[str, ...], grid: Grid) -> Array:
    """A float32 copy, since a function may write its next map into the same memory."""
    probs = np.asarray(_off_device(values))
    expected = (len(classes), *grid.shape)
    if probs.dtype.kind not in "biuf":
        raise InputError(f"it returned an array of {probs.dtype}; return numbers or booleans")
    if probs.shape in (expected, (1, *expected)):  # a network's batch of one
        return probs.reshape(expected).astype(np.float32)

    if probs.shape[1:] == expected:
        fix = "return one frame's map, not a batch"
    elif probs.shape == (*grid.shape, len(classes)):
        fix = "put the classes first"
    elif probs.shape[-2:] == grid.shape:
        fix = f"give one layer for each of {', '.join(classes)}"
    else:
        fix = "for another grid, pass grid=bev.Grid(...) or return a Result that has it"
    raise InputError(f"its shape is {probs.shape}, not (classes, rows, columns) {expected}; {fix}")
