"""Scores of ranked trajectories against the path that was driven."""

from collections import defaultdict

import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint, headings_along
from bev.geometry.grid import Grid

TOP = (5, 10, 20)
SECONDS = (1, 2, 3)


class PlanScores:
    """`times` are those of the waypoints, in seconds."""

    def __init__(self, times: Array, grid: Grid) -> None:
        self._times, self._grid = times, grid
        self._values: dict[str, list[float]] = defaultdict(list)

    def add_ranking(self, scores: Array, nearest: int) -> None:
        """`nearest` is the template closest to the driven path. A tie counts against it."""
        rank = np.count_nonzero(~(scores < scores[nearest]))
        for count in TOP:
            self._values[f"top_{count}"].append(rank <= count)

    def add_path(
        self, path: Array, driven: Array, obstacles: Array | None, drivable: Array | None
    ) -> None:
        """The layers are true, boolean, and of the instant of planning. Nothing beyond the grid counts."""
        errors = np.linalg.norm(path - driven, axis=1)
        for second in SECONDS:
            self._values[f"l2_at_{second}s"].append(float(np.interp(second, self._times, errors)))
            self._values[f"l2_up_to_{second}s"].append(float(errors[self._times <= second].mean()))
        body = Footprint().cover(np.column_stack([path, headings_along(path)]), self._grid.cell / 2)
        if obstacles is not None:
            self._values["collision"].append(bool(self._grid.lookup(obstacles, body, False).any()))
        if drivable is not None:
            self._values["off_road"].append(not self._grid.lookup(drivable, body, True).all())
            self._values["off_road_waypoint"].append(
                not self._grid.lookup(drivable, path, True).all()
            )

    def means(self, *others: "PlanScores") -> dict[str, float]:
        names = dict.fromkeys(name for each in (self, *others) for name in each._values)
        return {
            name: float(
                np.mean([value for each in (self, *others) for value in each._values[name]])
            )
            for name in names
        }
