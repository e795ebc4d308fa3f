"""How far each path can be driven, and what ends it."""

from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.footprint import Footprint
from bev.geometry.grid import Grid
from bev.planning.clearance import FAR, Clearance
from bev.planning.layers import Layers
from bev.planning.library import Paths
from bev.planning.seen_space import SeenSpace
from bev.planning.vehicle import Vehicle

OFF_THE_ROAD = "off the road"
UNSEEN = "unseen"
AMPLE_ROOM = 0.6  # of the vehicle's width: more is no better
_OBSTACLES = "obstacles"
_COST = "cost"
_RETURN_LENGTHS = 2  # vehicle lengths within which the road must be regained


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
    dead_ends: Array | bool = (
        False  # (paths,): those that meet it before they are out of the blind ring
    )


class FreeSpace:
    """The library's paths, checked against a map.

    `room` is (paths, samples): metres to the nearest thing to keep away from. `lengths` and `seen_lengths` are
    (paths,): metres until the first contact, and until unseen ground; negative for a path that cannot be started.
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
        reach = (
            np.hypot(max(vehicle.footprint.front, vehicle.footprint.rear), vehicle.footprint.width)
            + self._near
        )
        axes = (paths.positions.real, paths.positions.imag)
        self._bounds = np.array(
            [[axis.min() - reach for axis in axes], [axis.max() + reach for axis in axes]]
        )
        self._barriers: dict[str, _Barrier] = {}
        self.room = np.full(paths.headings.shape, FAR, np.float32)

        # The sample at which each path has left the blind ring.
        ring_exits = np.zeros((len(paths.headings), 1), np.intp)
        if layers.obstacles is not None:
            self._avoid_obstacles(layers.obstacles >= threshold, vehicle.margin)
        if (walls := layers.cost_walls) is not None:
            self._avoid_cost_walls(walls)
        if seen_space is not None:
            ring_exits = self._stay_in_sight(seen_space)
        if layers.drivable is not None:
            self._stay_on_the_road(layers.drivable < threshold, ring_exits)
        self.lengths = self._free_lengths([name for name in self._barriers if name != UNSEEN])
        self.seen_lengths = self._free_lengths([name for name in self._barriers if name == UNSEEN])

    def blockage(self, path: int) -> Blockage:
        """The first thing in the way of a path that is blocked somewhere."""
        name = min(
            self._barriers, key=lambda each: (self._barriers[each].contacts[path], each != UNSEEN)
        )
        barrier = self._barriers[name]
        grid = barrier.grid
        rows, columns = np.nonzero(barrier.cells)
        centres = (rows + 0.5 + 1j * (columns + 0.5)) * grid.cell + complex(grid.x[0], grid.y[0])
        nearest = self._gaps_from(
            path, min(barrier.contacts[path], self._samples[-1]), centres
        ).argmin()
        named = self._layers.named_obstacles
        if name == _OBSTACLES and named:
            name = max(named, key=lambda each: named[each][rows[nearest], columns[nearest]])
        return Blockage(
            name, round(float(centres[nearest].real), 3), round(float(centres[nearest].imag), 3)
        )

    def _gaps_from(self, path: int, sample: int, points: Array) -> Array:
        """Metres from the footprint to complex points. Of those equally near, the most central is a little nearer."""
        footprint = self._footprint
        local = (points - self._paths.positions[path, sample]) / self._paths.directions[
            path, sample
        ]
        along = local.real - local.real.clip(-footprint.rear, footprint.front)
        across = (np.abs(local.imag) - footprint.width / 2).clip(0)
        return np.hypot(along, across) + 1e-3 * np.abs(local.imag)

    def _gaps_to(self, cells: Array, grid: Grid, samples: int | None = None) -> Array:
        """(paths, samples) metres from the footprint to these cells, where they are near. It counts against `room`."""
        positions = self._paths.positions[:, :samples]
        # The distance transform is the dearest step, so it covers only cells that a path comes near.
        low, high = grid.coordinates(self._bounds).astype(int).clip(0) + np.array([[0], [1]])
        column, row, columns, rows = cv2.boundingRect(
            cells[low[0] : high[0], low[1] : high[1]].astype(np.uint8)
        )
        if not rows:
            return np.full(positions.shape, FAR, np.float32)
        spare = int(self._near / grid.cell)
        high = np.minimum(low + spare + np.array([row + rows, column + columns]), grid.shape)
        low = (low - spare + np.array([row, column])).clip(0)
        x, y = (np.array([low, high]) * grid.cell + (grid.x[0], grid.y[0])).T.tolist()
        window = Grid(tuple(x), tuple(y), cell=grid.cell)
        clearance = Clearance(cells[low[0] : high[0], low[1] : high[1]], window, self._footprint)
        gaps = clearance.at(positions, self._paths.directions[:, :samples])
        self.room[:, :samples] = np.minimum(self.room[:, :samples], gaps)
        return gaps

    def _free_lengths(self, names: list[str]) -> Array:
        stops = np.full(len(self.room), len(self._samples))
        for barrier in map(self._barriers.__getitem__, names):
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
        if grid.lookup(
            cells, np.zeros(2), False
        ):  # already in the dearest region: it may be left, but not re-entered
            excused = np.logical_and.accumulate(gaps < 0, axis=1)
        else:
            excused = self._returning_to_the_road(gaps)
        self._barriers[_COST] = _Barrier(cells, grid, _first((gaps < 0) & ~excused))

    def _stay_in_sight(self, space: SeenSpace) -> Array:
        """Block unseen ground, and the ring unless a path leads out of it. Gives those exits, (paths, 1)."""
        blocked = self._gaps_to(space.unseen, space.grid) < 0
        bumper = space.grid.cells(_bumper_points(self._paths, self._footprint))
        ring_exits = _first(np.append(space.seen, False)[bumper].all(axis=0))[:, None]
        blocked |= np.append(space.blind, False)[bumper[1]] & (self._samples > ring_exits)
        contacts = _first(blocked)
        self._barriers[UNSEEN] = _Barrier(
            space.unseen, space.grid, contacts, contacts <= ring_exits[:, 0]
        )
        return ring_exits

    def _stay_on_the_road(self, off_road: Array, ring_exits: Array) -> None:
        grid = self._layers.grid
        seen = self._layers.seen
        if seen is not None:
            if (
                self._layers.blind is not None
            ):  # the edge that is guessed there repels, but decides nothing
                samples = int(
                    np.median(ring_exits) + 2 * self._footprint.length / self._paths.spacing
                )
                self._gaps_to(off_road & self._layers.blind, grid, samples)
            off_road = off_road & seen
        gaps = self._gaps_to(off_road, grid)
        blocked = (gaps < 0) & ~self._returning_to_the_road(gaps)
        dead_ends = np.zeros(len(gaps), bool)
        if ring_exits.any():
            # The ring must lead onto the road, or each new plan would creep a little further off it.
            in_sight = np.logical_not(self._barriers[UNSEEN].dead_ends)
            if (_first(blocked) <= ring_exits[:, 0])[in_sight].all():
                blocked &= ~self._joining_the_road(gaps, ring_exits)
            dead_ends = in_sight & (_first(blocked) <= ring_exits[:, 0])
        self._barriers[OFF_THE_ROAD] = _Barrier(off_road, grid, _first(blocked), dead_ends)

    def _returning_to_the_road(self, gaps: Array) -> Array:
        """A vehicle that stands partly over the road's edge may drive back, if it goes no further out."""
        width = self._footprint.width
        regained = (gaps < 0).argmin(axis=1)[:, None]
        is_soon = regained * self._paths.spacing < _RETURN_LENGTHS * self._footprint.length
        hopeful = (gaps[0, 0] > -width / 2) & is_soon
        return hopeful & (self._samples < regained) & (gaps >= gaps[0, 0] - width / 40)

    def _joining_the_road(self, gaps: Array, ring_exits: Array) -> Array:
        """The same where the edge shows only beyond the ring, so that every path leaves the ring partly over it."""
        regained = _first((gaps >= 0) & (self._samples > ring_exits))[:, None]
        is_soon = (
            regained - ring_exits
        ) * self._paths.spacing < _RETURN_LENGTHS * self._footprint.length
        is_seen = regained < self._barriers[UNSEEN].contacts[:, None]
        on_the_way = self._samples < regained
        is_shallow = ((gaps > -self._footprint.width / 2) | ~on_the_way).all(axis=1, keepdims=True)
        return on_the_way & is_soon & is_seen & is_shallow


def _first(flags: Array) -> Array:
    """The index of the first true flag along the last axis; the axis' length if there is none."""
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1), flags.shape[-1])


def _bumper_points(paths: Paths, footprint: Footprint) -> Array:
    """(3, paths, samples, 2): the front bumper's right end, middle and left end."""
    bumper = (footprint.front + 0.5j * footprint.width * np.arange(-1, 2)).astype(np.complex64)
    return (paths.positions + paths.directions * bumper[:, None, None])[..., None].view(np.float32)


def _leaving_the_margin(gaps: Array, margin: float) -> Array:
    """A vehicle that stands close to something, but does not touch it, may move away if it comes no closer."""
    receding = np.diff(gaps, axis=1, prepend=-np.inf) > 0
    no_closer = (gaps >= gaps[0, 0] - 0.01) & ((gaps >= 0) | receding)
    return np.logical_and.accumulate(no_closer & (gaps < margin), axis=1)
