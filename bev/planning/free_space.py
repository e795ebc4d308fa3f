"""How far each path can be driven, and what ends it."""

from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.planning.clearance import FAR, Clearance
from bev.planning.layers import Layers
from bev.planning.paths import Paths
from bev.planning.seen_space import SeenSpace
from bev.planning.vehicle import Vehicle

OFF_THE_ROAD = "off the road"
UNSEEN = "unseen"
AMPLE_ROOM = 0.6  # of the vehicle's width: more is no better
_OBSTACLES = "obstacles"
_COST = "cost"
_RETURN_LENGTHS = 2  # vehicle lengths within which the road must be regained
_FURTHER_OUT = 40  # a returning vehicle may first go out by its width over this
_NO_CLOSER = 0.01  # metres of rounding, for a vehicle that leaves the margin
_CENTRE_BIAS = 1e-3  # breaks ties between equally near cells


@dataclass(frozen=True)
class Blockage:
    """What is in the way, and the centre of its nearest cell in metres in the ego frame."""

    what: str  # an obstacle layer's name, "cost", "off the road" or "unseen"
    x: float
    y: float

    def __str__(self) -> str:
        return f"{self.what} at x {self.x:.2f} m, y {self.y:.2f} m"


@dataclass(frozen=True)
class _Barrier:
    """One reason to stop."""

    cells: Array  # (rows, columns) bool
    grid: Grid
    contacts: Array  # (paths,): the first sample that touches it, or the count of samples
    # (paths,): those that meet it before they are out of the blind ring.
    dead_ends: Array | bool = False


class FreeSpace:
    """The library's paths, checked against a map.

    Attributes:
        room: (paths, samples) metres to the nearest thing to keep away from.
        lengths: (paths,) metres until the first contact; negative if a path cannot be started.
        seen_lengths: (paths,) the same, until unseen ground.
    """

    def __init__(
        self,
        layers: Layers,
        seen_space: SeenSpace | None,
        threshold: float,
        vehicle: Vehicle,
        paths: Paths,
    ) -> None:
        self._layers = layers
        self._footprint = vehicle.footprint
        self._paths = paths
        self._samples = np.arange(paths.headings.shape[1])
        self._near = AMPLE_ROOM * vehicle.footprint.width + vehicle.margin
        self._bounds = _swept_bounds(paths, vehicle.footprint, self._near)
        self._barriers: dict[str, _Barrier] = {}
        self.room = np.full(paths.headings.shape, FAR, np.float32)

        # The sample at which each path has left the blind ring.
        ring_exits = np.zeros((len(paths.headings), 1), np.intp)
        if layers.obstacles is not None:
            self._avoid_obstacles(layers.obstacles >= threshold, vehicle.margin)
        walls = layers.cost_walls
        if walls is not None:
            self._avoid_cost_walls(walls)
        if seen_space is not None:
            ring_exits = self._stay_in_sight(seen_space)
        if layers.drivable is not None:
            self._stay_on_the_road(layers.drivable < threshold, ring_exits)
        self.lengths = self._free_lengths([name for name in self._barriers if name != UNSEEN])
        self.seen_lengths = self._free_lengths([name for name in self._barriers if name == UNSEEN])

    def blockage(self, path: int) -> Blockage:
        """The first thing in the way of a path that is blocked somewhere."""
        # On a tie, unseen ground comes first: what is mapped there is a guess.
        contacts = {name: barrier.contacts[path] for name, barrier in self._barriers.items()}
        name = min(contacts, key=lambda each: (contacts[each], each != UNSEEN))
        barrier = self._barriers[name]
        grid = barrier.grid
        rows, columns = np.nonzero(barrier.cells)
        centres = (rows + 0.5 + 1j * (columns + 0.5)) * grid.cell + complex(grid.x[0], grid.y[0])
        sample = min(contacts[name], self._samples[-1])
        nearest = self._gaps_from(path, sample, centres).argmin()

        named = self._layers.named_obstacles
        if name == _OBSTACLES and named:
            name = max(named, key=lambda each: named[each][rows[nearest], columns[nearest]])
        centre = complex(centres[nearest])
        return Blockage(name, round(centre.real, 3), round(centre.imag, 3))

    def _gaps_from(self, path: int, sample: int, points: Array) -> Array:
        """Metres from the footprint to complex points; central ones count as a little nearer."""
        footprint = self._footprint
        position = self._paths.positions[path, sample]
        direction = self._paths.directions[path, sample]
        local = (points - position) / direction
        along = local.real - local.real.clip(-footprint.rear, footprint.front)
        across = (np.abs(local.imag) - footprint.width / 2).clip(0)
        return np.hypot(along, across) + _CENTRE_BIAS * np.abs(local.imag)

    def _gaps_to(self, cells: Array, grid: Grid, samples: int | None = None) -> Array:
        """(paths, samples) metres from the footprint to these cells, where near. Lowers `room`."""
        positions = self._paths.positions[:, :samples]
        clearance = self._nearby_clearance(cells, grid)
        if clearance is None:
            return np.full(positions.shape, FAR, np.float32)
        gaps = clearance.at(positions, self._paths.directions[:, :samples])
        self.room[:, :samples] = np.minimum(self.room[:, :samples], gaps)
        return gaps

    def _nearby_clearance(self, cells: Array, grid: Grid) -> Clearance | None:
        """Of only the cells that a path comes near, since the distance transform is dear."""
        first, last = grid.coordinates(self._bounds).astype(int).clip(0)  # each (row, column)
        nearby = cells[first[0] : last[0] + 1, first[1] : last[1] + 1]
        column, row, columns, rows = cv2.boundingRect(nearby.astype(np.uint8))
        if not rows:
            return None
        spare = int(self._near / grid.cell)
        low = (first + np.array([row, column]) - spare).clip(0)
        high = np.minimum(first + np.array([row + rows, column + columns]) + spare, grid.shape)
        x, y = (np.array([low, high]) * grid.cell + (grid.x[0], grid.y[0])).T.tolist()
        window = Grid(tuple(x), tuple(y), cell=grid.cell)
        return Clearance(cells[low[0] : high[0], low[1] : high[1]], window, self._footprint)

    def _free_lengths(self, names: list[str]) -> Array:
        """(paths,) metres before any of these barriers; infinite for a path that meets none."""
        stops = np.full(len(self.room), len(self._samples))
        for name in names:
            barrier = self._barriers[name]
            stops = np.minimum(stops, np.where(barrier.dead_ends, 0, barrier.contacts))
        return np.where(stops < len(self._samples), (stops - 1) * self._paths.spacing, np.inf)

    def _avoid_obstacles(self, cells: Array, margin: float) -> None:
        grid = self._layers.grid
        gaps = self._gaps_to(cells, grid)
        blocked = gaps < margin
        if blocked[0, 0]:
            body = self._footprint.cover(np.zeros(3), self._paths.spacing / 4)
            if not grid.lookup(cells, body, False).any():
                blocked &= ~_leaving_the_margin(gaps, margin)
        self._barriers[_OBSTACLES] = _Barrier(cells, grid, _first(blocked))

    def _avoid_cost_walls(self, cells: Array) -> None:
        grid = self._layers.grid
        gaps = self._gaps_to(cells, grid)
        if grid.lookup(cells, np.zeros(2), False):
            # Already in the dearest region: it may be left, but not entered again.
            excused = np.logical_and.accumulate(gaps < 0, axis=1)
        else:
            excused = self._returning_to_the_road(gaps)
        self._barriers[_COST] = _Barrier(cells, grid, _first((gaps < 0) & ~excused))

    def _stay_in_sight(self, space: SeenSpace) -> Array:
        """Block unseen ground, and the ring unless a path leads out. Returns (paths, 1) exits."""
        blocked = self._gaps_to(space.unseen, space.grid) < 0
        bumper = space.grid.cells(_bumper_points(self._paths, self._footprint))
        bumper_is_seen = np.append(space.seen, False)[bumper].all(axis=0)  # (paths, samples)
        middle_is_blind = np.append(space.blind, False)[bumper[1]]
        ring_exits = _first(bumper_is_seen)[:, None]
        blocked |= middle_is_blind & (self._samples > ring_exits)
        contacts = _first(blocked)
        dead_ends = contacts <= ring_exits[:, 0]
        self._barriers[UNSEEN] = _Barrier(space.unseen, space.grid, contacts, dead_ends)
        return ring_exits

    def _stay_on_the_road(self, off_road: Array, ring_exits: Array) -> None:
        grid = self._layers.grid
        seen = self._layers.seen
        blind = self._layers.blind
        if seen is not None:
            if blind is not None:
                # The edge that is guessed in the ring repels, but decides nothing.
                beyond_the_ring = 2 * self._footprint.length / self._paths.spacing
                self._gaps_to(off_road & blind, grid, int(np.median(ring_exits) + beyond_the_ring))
            off_road = off_road & seen
        gaps = self._gaps_to(off_road, grid)
        blocked = (gaps < 0) & ~self._returning_to_the_road(gaps)
        dead_ends = np.zeros(len(gaps), bool)
        if ring_exits.any():
            # The ring must lead onto the road, or each new plan would creep further off it.
            in_sight = np.logical_not(self._barriers[UNSEEN].dead_ends)
            if (_first(blocked) <= ring_exits[:, 0])[in_sight].all():
                blocked &= ~self._joining_the_road(gaps, ring_exits)
            dead_ends = in_sight & (_first(blocked) <= ring_exits[:, 0])
        self._barriers[OFF_THE_ROAD] = _Barrier(off_road, grid, _first(blocked), dead_ends)

    def _returning_to_the_road(self, gaps: Array) -> Array:
        """A vehicle partly over the road's edge may drive back, if it goes no further out."""
        width = self._footprint.width
        present_gap = gaps[0, 0]
        regained = (gaps < 0).argmin(axis=1)[:, None]  # (paths, 1): the first sample on the road
        is_shallow = present_gap > -width / 2
        no_further_out = gaps >= present_gap - width / _FURTHER_OUT
        return is_shallow & self._is_soon(regained) & (self._samples < regained) & no_further_out

    def _joining_the_road(self, gaps: Array, ring_exits: Array) -> Array:
        """The same where the edge shows only beyond the ring, and every path comes out over it."""
        regained = _first((gaps >= 0) & (self._samples > ring_exits))[:, None]
        is_soon = self._is_soon(regained - ring_exits)
        is_seen = regained < self._barriers[UNSEEN].contacts[:, None]
        on_the_way = self._samples < regained
        is_shallow = ((gaps > -self._footprint.width / 2) | ~on_the_way).all(axis=1, keepdims=True)
        return on_the_way & is_soon & is_seen & is_shallow

    def _is_soon(self, samples: Array) -> Array:
        return samples * self._paths.spacing < _RETURN_LENGTHS * self._footprint.length


def _swept_bounds(paths: Paths, footprint: Footprint, margin: float) -> Array:
    """(2, 2): the lowest and the highest x, y within `margin` of the footprint on any path."""
    radius = np.hypot(max(footprint.front, footprint.rear), footprint.width) + margin
    x = paths.positions.real
    y = paths.positions.imag
    return np.array([[x.min() - radius, y.min() - radius], [x.max() + radius, y.max() + radius]])


def _first(flags: Array) -> Array:
    """The index of the first true flag along the last axis, or else that axis' length."""
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1), flags.shape[-1])


def _bumper_points(paths: Paths, footprint: Footprint) -> Array:
    """(3, paths, samples, 2): the front bumper's right end, middle and left end."""
    bumper = (footprint.front + 0.5j * footprint.width * np.arange(-1, 2)).astype(np.complex64)
    return (paths.positions + paths.directions * bumper[:, None, None])[..., None].view(np.float32)


def _leaving_the_margin(gaps: Array, margin: float) -> Array:
    """A vehicle that stands close to something, untouched, may move away if it comes no closer."""
    receding = np.diff(gaps, axis=1, prepend=-np.inf) > 0
    no_closer = (gaps >= gaps[0, 0] - _NO_CLOSER) & ((gaps >= 0) | receding)
    return np.logical_and.accumulate(no_closer & (gaps < margin), axis=1)
