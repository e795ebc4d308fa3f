"""Oriented 3D boxes."""

from dataclasses import dataclass, replace

import numpy as np

from bev.arrays import Array

# Anticlockwise from above: the four bottom corners, then the four top ones.
_CORNERS = np.array(
    [
        [x, y, z]
        for z in (-0.5, 0.5)
        for x, y in ((0.5, -0.5), (0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5))
    ]
)


@dataclass(frozen=True)
class Boxes:
    poses: Array  # (n, 4, 4): the frame that the boxes are given in, from each box's centre
    sizes: Array  # (n, 3): length, width, height
    categories: Array  # (n,): names such as "vehicle.car"
    hidden: Array  # (n,): under 40 % visible

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, chosen: Array) -> "Boxes":
        return Boxes(
            self.poses[chosen], self.sizes[chosen], self.categories[chosen], self.hidden[chosen]
        )

    @property
    def centres(self) -> Array:
        return self.poses[:, :3, 3]

    def moved(self, new_from_old: Array) -> "Boxes":
        return replace(self, poses=new_from_old @ self.poses)

    def corners(self) -> Array:
        return box_corners(self.poses, self.sizes)

    def footprints(self) -> Array:
        return self.corners()[:, :4, :2]


def box_corners(poses: Array, sizes: Array) -> Array:
    """(n, 8, 3)."""
    return (_CORNERS * sizes[:, None]) @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]


def entry_distance(origins: Array, directions: Array, half_sizes: Array) -> Array:
    """How far rays go before they enter boxes: 0 from inside, infinity for a miss.

    All three are (3, ...), in each box's own frame.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = 1 / directions
        first, second = (-half_sizes - origins) * inverse, (half_sizes - origins) * inverse
    near, far = np.fmin(first, second).max(axis=0), np.fmax(first, second).min(axis=0)
    np.maximum(near, 0, out=near)
    near[near > far] = np.inf
    return near
