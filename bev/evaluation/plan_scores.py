"""Scores of ranked trajectories against the path that was driven."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint, headings_along
from bev.geometry.grid import Grid
from bev.planning.baselines import blind_scores
from bev.planning.driven import TIMES
from bev.planning.templates import nearest_templates
from bev.ranks import gather
from bev.structures.classes import MapClass

TOP = (5, 10, 20)  # the k of top-k accuracy
SECONDS = (1, 2, 3)  # the horizons of the L2 error


def swept_points(path: Array, grid: Grid) -> Array:
    """Points in metres, half a cell apart, under the ego's body along a (waypoints, 2) path."""
    poses = np.column_stack([path, headings_along(path)])
    return Footprint().cover(poses, grid.cell / 2)


def stays_on(drivable: Array, points: Array, grid: Grid) -> bool:
    """Whether all the points lie on the (rows, columns) layer, or beyond the grid."""
    return bool(grid.lookup(drivable, points, True).all())


class PlanScores:
    """One planner's scores, frame by frame. `times` are those of the waypoints, in seconds."""

    def __init__(self, times: Array, grid: Grid) -> None:
        self._times = times
        self._grid = grid
        self._values: dict[str, list[float]] = defaultdict(list)

    def add_ranking(self, scores: Array, nearest: int) -> None:
        """`nearest` is the template closest to the driven path. A tie counts against it."""
        rank = np.count_nonzero(~(scores < scores[nearest]))
        for count in TOP:
            self._values[f"top_{count}"].append(rank <= count)

    def add_path(
        self, path: Array, driven: Array, obstacles: Array | None, drivable: Array | None
    ) -> None:
        """Score a (waypoints, 2) path.

        The layers are true, boolean, and of the instant of planning. Nothing beyond the grid
        counts.
        """
        values = self._values
        errors = np.linalg.norm(path - driven, axis=1)  # (waypoints,) metres
        for second in SECONDS:
            values[f"l2_at_{second}s"].append(float(np.interp(second, self._times, errors)))
            values[f"l2_up_to_{second}s"].append(float(errors[self._times <= second].mean()))

        body = swept_points(path, self._grid)
        if obstacles is not None:
            values["collision"].append(bool(self._grid.lookup(obstacles, body, False).any()))
        if drivable is not None:
            values["off_road"].append(not stays_on(drivable, body, self._grid))
            values["off_road_waypoint"].append(not stays_on(drivable, path, self._grid))

    def means(self, *others: "PlanScores") -> dict[str, float]:
        """Each score's mean over the frames, with those of `others`."""
        pooled = defaultdict(list)
        for scores in (self, *others):
            for name, values in scores._values.items():
                pooled[name].extend(values)
        return {name: float(np.mean(values)) for name, values in pooled.items()}


class PlannerComparison:
    """Planners that rank the same templates, beside the camera-free baselines and the driver."""

    def __init__(self, templates: Array, grid: Grid) -> None:
        self._templates = templates
        self._frames = 0
        self._scores: dict[str, PlanScores] = defaultdict(lambda: PlanScores(TIMES, grid))

    def add(
        self,
        rankings: dict[str, Array],
        ego_state: Array,
        driven: Array,
        labels: Mapping[MapClass, Array],
    ) -> None:
        """Score one frame.

        Args:
            rankings: by planner, (templates,) scores; higher is better.
            ego_state: speed, acceleration and yaw rate.
            driven: (waypoints, 2) metres, where the driver went.
            labels: the true (rows, columns) layer of each class.
        """
        objects = []
        surfaces = []
        for entry, label in labels.items():
            if entry.role == "obstacle" and not entry.is_flat:
                objects.append(label == 1)
            elif entry.role == "surface":
                surfaces.append(label != 0)
        obstacles = np.any(objects, axis=0) if objects else None
        drivable = np.any(surfaces, axis=0) if surfaces else None

        nearest = nearest_templates(driven[None], self._templates)[0]
        for name, scores in (rankings | blind_scores(self._templates, ego_state)).items():
            chosen = self._templates[scores.argmax()]
            self._scores[name].add_ranking(scores, nearest)
            self._scores[name].add_path(chosen, driven, obstacles, drivable)
        self._scores["driver"].add_path(driven, driven, obstacles, drivable)
        self._frames += 1

    def report(self) -> dict[str, Any]:
        """The means over the frames of every process."""
        shares = defaultdict(list)
        for process in gather(dict(self._scores)):
            for name, scores in process.items():
                shares[name].append(scores)
        return {
            "frames": sum(gather(self._frames)),
            "templates": len(self._templates),
            "scores": {name: PlanScores.means(*parts) for name, parts in shares.items()},
        }
