"""Oriented 3D boxes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from bev.arrays import Array
from bev.errors import InputError
from bev.geometry.poses import planar_pose, yaw_of
from bev.structures.classes import standard_category

NO_ID = -1
MIN_VISIBILITY = 0.4  # the `visible` protocol ignores a box of which less shows
_MAX_YAW = 6.3  # a full turn, rounded up; a larger angle is in degrees

# Anticlockwise from above: the four bottom corners, then the four top ones.
_FOOTPRINT = ((0.5, -0.5), (0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5))
_UNIT_CORNERS = np.array([(x, y, z) for z in (-0.5, 0.5) for x, y in _FOOTPRINT])

_standard_category = lru_cache(maxsize=1024)(standard_category)


@dataclass(init=False, eq=False)
class Boxes:
    """n objects, all given in one coordinate frame: the world's, the ego's or a grid's.

    `Boxes.of` makes them from centres and yaws. `boxes[chosen]` selects some, by a mask or by
    indices, and `moved` expresses them in another frame.
    """

    poses: Array  # (n, 4, 4): frame_from_box. A box's origin is its centre, and x points ahead
    sizes: Array  # (n, 3): length, width and height, in metres
    categories: Array  # (n,): as nuScenes names them; "car" becomes "vehicle.car"
    visibility: Array  # (n,): the share that shows in the images, 0 to 1; NaN if unknown
    ids: Array  # (n,): one object has one integer throughout a scene; NO_ID if unknown
    velocities: Array  # (n, 3): m/s over the ground, along the frame's axes; NaN if unknown
    scores: Array  # (n,): a detector's confidence, 0 to 1; NaN for a label
    ignored: Array  # (n,) bool: its cells and its pixels are neither trained on nor scored

    def __init__(
        self,
        poses: ArrayLike,
        sizes: ArrayLike,
        categories: ArrayLike,
        visibility: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        velocities: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        ignored: ArrayLike | None = None,
    ) -> None:
        self.poses = _column("poses", poses, None, (4, 4))
        count = len(self.poses)
        self.sizes = _column("sizes", sizes, count, (3,))
        names = _column("categories", categories, count, dtype=str).tolist()
        self.categories = np.array([_standard_category(name) for name in names], str)
        if count and np.asarray(visibility).dtype == bool:
            raise InputError("boxes: visibility is the share of each that shows, from 0 to 1")
        self.visibility = _column("visibility", visibility, count)
        self.ids = _column("ids", np.full(count, NO_ID) if ids is None else ids, count, dtype=int)
        self.velocities = _column("velocities", velocities, count, (3,))
        self.scores = _column("scores", scores, count)
        flags = _column("ignored", np.zeros(count) if ignored is None else ignored, count)
        if not ((flags == 0) | (flags == 1)).all():
            raise InputError("boxes: ignored is true or false for each")
        self.ignored = flags == 1

    @classmethod
    def of(
        cls,
        centres: ArrayLike,
        sizes: ArrayLike,
        yaws: ArrayLike,
        categories: ArrayLike,
        *,
        visibility: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        velocities: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        ignored: ArrayLike | None = None,
    ) -> "Boxes":
        """Upright boxes. Empty lists make no boxes, which labels a frame as empty.

        Args:
            centres: (n, 3) metres, of the middle of each box and not of its base.
            sizes: (n, 3) length, width and height.
            yaws: (n,) radians, anticlockwise from the x axis.
            categories: (n,) names, such as "car", "pedestrian" or one of your own.
            velocities: (n, 2) or (n, 3) m/s.
            ignored: (n,) true for a box that is neither trained on nor scored.
        """
        x, y, z = _column("centres", centres, None, (3,)).T
        yaws = _column("yaws", yaws, len(x))
        if (np.abs(yaws) > _MAX_YAW).any():
            raise InputError(f"boxes: a yaw is {np.abs(yaws).max():g}; give it in radians")
        if velocities is not None and _as_array("velocities", velocities).shape[1:] == (2,):
            velocities = np.pad(_as_array("velocities", velocities), ((0, 0), (0, 1)))
        poses = planar_pose(x, y, yaws, z)
        boxes = cls(poses, sizes, categories, visibility, ids, velocities, scores, ignored)
        boxes.check()
        return boxes

    def check(self) -> None:
        """Refuse values that no object can have."""
        if not (np.isfinite(self.poses).all() and np.isfinite(self.sizes).all()):
            raise InputError("boxes: a centre, a size or a yaw is not a finite number")
        if (self.sizes <= 0).any():
            raise InputError("boxes: each needs a positive size")
        if np.isinf(self.velocities).any():
            raise InputError("boxes: a velocity is infinite")
        for name, shares in (("visibility", self.visibility), ("score", self.scores)):
            if ((shares < 0) | (shares > 1)).any():
                raise InputError(f"boxes: a {name} is not between 0 and 1")

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, chosen: Array | list[int] | slice) -> "Boxes":
        if isinstance(chosen, int | np.integer):
            raise TypeError(f"select boxes by a mask, a slice or a list, as in boxes[[{chosen}]]")
        return self._with({name: column[chosen] for name, column in vars(self).items()})

    @property
    def centres(self) -> Array:
        """(n, 3) metres."""
        return self.poses[:, :3, 3]

    @property
    def yaws(self) -> Array:
        """(n,) radians, anticlockwise from the frame's x axis."""
        return yaw_of(self.poses)

    @property
    def hidden(self) -> Array:
        """(n,) bool: known to be under 40 % visible."""
        return self.visibility < MIN_VISIBILITY

    def moved(self, new_from_old: Array) -> "Boxes":
        """The same objects in another frame. Velocities turn, and stay those over the ground."""
        velocities = self.velocities @ new_from_old[:3, :3].T
        return self._with({"poses": new_from_old @ self.poses, "velocities": velocities})

    def corners(self) -> Array:
        """(n, 8, 3): anticlockwise from above, the bottom four first."""
        return box_corners(self.poses, self.sizes)

    def footprints(self) -> Array:
        """(n, 4, 2): the x and y of the bottom corners."""
        return self.corners()[:, :4, :2]

    def _with(self, columns: dict[str, Array]) -> "Boxes":
        """A copy with other columns. It skips the constructor's checks, for speed."""
        boxes = object.__new__(Boxes)
        vars(boxes).update(vars(self), **columns)
        return boxes


def _as_array(name: str, values: ArrayLike, dtype: type = float) -> Array:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError):
        kind = "whole numbers" if dtype is int else "numbers"
        raise InputError(f"boxes: {name} must be an array of {kind}") from None


def _column(
    name: str,
    values: ArrayLike | None,
    count: int | None,
    each: tuple[int, ...] = (),
    dtype: type = float,
) -> Array:
    """`values` as (count, *each), or all NaN for None. A `count` of None takes any."""
    if values is None:
        return np.full((count or 0, *each), np.nan)
    column = _as_array(name, values, dtype)
    if not column.size:
        column = column.reshape(0, *each)
    if not column.ndim or column.shape != (len(column) if count is None else count, *each):
        expected = ", ".join(map(str, ("n" if count is None else count, *each)))
        raise InputError(f"boxes: {name} must have the shape ({expected}), not {column.shape}")
    return column


def box_corners(poses: Array, sizes: Array) -> Array:
    """(n, 4, 4) poses and (n, 3) sizes -> (n, 8, 3) corners."""
    local = _UNIT_CORNERS * sizes[:, None]
    return local @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]


def entry_distance(origins: Array, directions: Array, half_sizes: Array) -> Array:
    """How far rays go before they enter boxes: 0 from inside, infinity for a miss.

    The slab method: along each axis a ray is between the two faces for t = (+-half - o) / d, and
    it is in the box where the three intervals overlap. All arguments are (3, ...), in each box's
    own frame.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = 1 / directions
        to_low_faces = (-half_sizes - origins) * inverse
        to_high_faces = (half_sizes - origins) * inverse
    near = np.fmin(to_low_faces, to_high_faces).max(axis=0)
    far = np.fmax(to_low_faces, to_high_faces).min(axis=0)
    np.maximum(near, 0, out=near)
    near[near > far] = np.inf
    return near
