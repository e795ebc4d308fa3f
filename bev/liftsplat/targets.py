"""What a head makes its targets from."""

from dataclasses import dataclass
from functools import cached_property

from bev.arrays import Array
from bev.datasets.labels import Protocol, draw_labels
from bev.geometry.grid import Grid
from bev.structures.boxes import Boxes
from bev.structures.classes import ClassTable
from bev.structures.frame import Annotations, Frame


@dataclass(frozen=True)
class LabelledFrame:
    """A training frame, with its labels in the frame of its augmented grid."""

    frame: Frame
    annotations: Annotations  # in the world frame
    table: ClassTable
    grid: Grid
    protocol: Protocol
    grid_from_ego: Array  # 4 x 4: the augmentation's turn and mirrorings
    driven_path: Array | None = None  # (waypoints, 2) in the ego frame, NaN where unknown

    @cached_property
    def labels(self) -> Array:
        """(classes, rows, columns) uint8: 0, 1, or 255 for a cell that does not count."""
        return draw_labels(
            self.frame, self.annotations, self.table, self.grid, self.protocol, self.grid_from_ego
        )

    @cached_property
    def boxes(self) -> Boxes | None:
        """In the grid's frame; None for a frame whose objects are not labelled."""
        if self.annotations.boxes is None:
            return None
        grid_from_world = self.grid_from_ego @ self.protocol.ego_from_world(self.frame)
        return self.annotations.boxes.moved(grid_from_world)
