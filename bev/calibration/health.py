"""Which cameras looked in this frame: one that is missing, black, blinded or frozen did not."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import notice

# Brightness is in levels, 0 to 255, of a thumbnail's blocks.
_ROWS = 12
_COLUMNS = 24
_DARK = 40
_WHITE = 235
_LEAST_CONTRAST = 1.05
_BLOTCH_CONTRAST = 3.0  # what a video encoder makes of noise
# Between neighbouring blocks. A sensor that is turned up for the night gives twice this.
_LEAST_NIGHT_STEP = 0.2
_MOST_NOISE = 6.0  # the contrast that noise alone can give
# Contrast over the step between neighbours: about 1.1 for noise, and 3 on the darkest road.
_NOISE_RATIO = 2.0

_REPEAT_TOLERANCE = 0.2  # of the contrast: what compressing a picture again may change
_LEAST_CHANGE = 1.2  # more than compression or a sensor's noise makes over half of a picture
_CHANGE_PER_LEVEL = 2.0  # more, for each level by which the repeat is inexact
_EXACT_REPEATS = 3
_LEAST_TRAVEL = 0.5  # metres
_LEAST_ROTATION = math.radians(3)


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """The middle of a picture, as the mean brightness of a few blocks."""

    blocks: Array
    contrast: float  # from the darkest tenth of the smoothed blocks to the brightest
    fault: str  # "black" or "blinded" for a picture that shows nothing, else empty

    @classmethod
    def of(cls, image: Array) -> "Thumbnail":
        """From an RGB uint8 image of any size."""
        # The margins are where burnt-in text, the bonnet and a fisheye's black corners are.
        height, width = image.shape[:2]
        middle = image[height // 6 : height - height // 6, width // 8 : width - width // 8]
        blocks = _block_means(cv2.cvtColor(middle, cv2.COLOR_RGB2GRAY))
        ordered = np.sort(cv2.medianBlur(blocks, 3), axis=None)
        tenth = len(ordered) // 10
        contrast = float(ordered[-1 - tenth] - ordered[tenth])
        is_dark = ordered[len(ordered) // 2] < _DARK
        is_flat = contrast < _MOST_NOISE
        if is_flat and is_dark:
            is_flat = not _shows_a_night_scene(blocks, contrast)
        is_white = ordered[len(ordered) // 4] > _WHITE
        if is_flat or is_white:
            return cls(blocks, contrast, "black" if is_dark else "blinded")
        return cls(blocks, contrast, "")

    def largest_change_since(self, earlier: "Thumbnail") -> float:
        """Of any one block."""
        return cv2.norm(self.blocks, earlier.blocks, cv2.NORM_INF)

    def change_since(self, earlier: "Thumbnail") -> float:
        """The change that half of the picture exceeds, which passing traffic does not make."""
        return _change_between(self, earlier)


@lru_cache(maxsize=256)
def _change_between(picture: Thumbnail, earlier: Thumbnail) -> float:
    """Kept, since each camera asks the same of all the others."""
    return _median_change(picture.blocks, earlier.blocks)


def _shows_a_night_scene(blocks: Array, contrast: float) -> bool:
    """One can be as dark as a covered lens, but unlike noise it survives smoothing."""
    step = _median_change(blocks[1:, 1:], blocks[:-1, :-1])
    least = _LEAST_CONTRAST if step > _LEAST_NIGHT_STEP else _BLOTCH_CONTRAST
    return contrast >= max(least, _NOISE_RATIO * step)


def _block_means(grey: Array) -> Array:
    if grey.shape[0] < _ROWS or grey.shape[1] < _COLUMNS:
        grey = cv2.resize(grey, (_COLUMNS, _ROWS))
    height = grey.shape[0] // _ROWS
    width = grey.shape[1] // _COLUMNS
    # The sums may wrap around in 32 bits; their differences are still right.
    corners = cv2.integral(grey)[::height, ::width][: _ROWS + 1, : _COLUMNS + 1]
    strips = corners[1:] - corners[:-1]
    return (strips[:, 1:] - strips[:, :-1]).astype(np.float32) / (height * width)


def _median_change(first: Array, second: Array) -> float:
    return float(np.sort(cv2.absdiff(first, second), axis=None)[first.size // 2])


@dataclass(frozen=True)
class _FirstShown:
    """The frame in which a camera first showed the picture that it shows now."""

    pictures: Mapping[str, Thumbnail]  # of every camera
    world_from_ego: Array | None
    later_frames: int = 0  # in which the other cameras gave new pictures


class CameraWatch:
    """Follows one stream of frames. The same frame twice gets the same answer.

    A camera is frozen while its picture repeats, if since that picture first came the ego has
    moved, or at least half of the other cameras show that it has. With `edits`, a camera that has
    only one other to go by gets one frame more, because a caller may have edited that one's image.
    """

    def __init__(self, edits: bool = True) -> None:
        self._edits = edits
        self._first: dict[str, _FirstShown] = {}
        self._previous: Mapping[str, Thumbnail] = {}
        self._reported: set[tuple[str, str]] = set()

    def working(
        self,
        pictures: Mapping[str, Thumbnail],
        expected: Iterable[str] = (),
        world_from_ego: Array | None = None,
    ) -> tuple[str, ...]:
        """The cameras that looked in this frame.

        Args:
            pictures: by camera.
            expected: cameras to report if their pictures stop coming.
            world_from_ego: the ego's pose, if it is known.
        """
        faults = {}
        for name in expected:
            if name in self._previous and name not in pictures:
                faults[name] = "missing"
        showing = {}
        for name, picture in pictures.items():
            if picture.fault:
                faults[name] = picture.fault
            else:
                showing[name] = picture
        for name in showing:
            if self._is_frozen(name, showing, world_from_ego):
                faults[name] = "frozen"
        self._previous = showing
        for name, fault in faults.items():
            self.report(name, fault)
        return tuple(name for name in showing if name not in faults)

    def report(self, name: str, fault: str) -> None:
        """Give notice of a camera's fault, the first time only."""
        if (name, fault) not in self._reported:
            self._reported.add((name, fault))
            notice(
                f"Camera '{name}' is {fault}. While it is, the space that only it covers is unseen."
            )

    def _is_frozen(
        self, name: str, showing: Mapping[str, Thumbnail], world_from_ego: Array | None
    ) -> bool:
        first = self._first.get(name)
        own_change = showing[name].largest_change_since(first.pictures[name]) if first else math.inf
        if first is None or own_change > _REPEAT_TOLERANCE * showing[name].contrast:
            self._first[name] = _FirstShown(showing, world_from_ego)
            return False

        others = {other: picture for other, picture in showing.items() if other != name}
        others_are_new = _enough_changed(others, self._previous, 0)
        first = _FirstShown(
            pictures={**showing, **first.pictures},
            world_from_ego=world_from_ego if first.world_from_ego is None else first.world_from_ego,
            later_frames=first.later_frames + int(others_are_new),
        )
        self._first[name] = first
        # A distant view changes little at walking speed, so an inexact repeat needs stronger signs.
        if _has_moved(first.world_from_ego, world_from_ego, 1 + own_change):
            return True
        if own_change == 0 and first.later_frames >= _EXACT_REPEATS:
            return _enough_changed(others, first.pictures, 0)  # their sensors' noise is sign enough
        if self._edits and len(others) == 1 and first.later_frames < 2:
            return False
        levels = _LEAST_CHANGE + _CHANGE_PER_LEVEL * own_change
        return _enough_changed(others, first.pictures, levels)


def _enough_changed(
    pictures: Mapping[str, Thumbnail], earlier: Mapping[str, Thumbnail], levels: float
) -> bool:
    """Whether half of these cameras, and two if there are two, changed by more than `levels`."""
    changed = sum(
        picture.change_since(earlier[name]) > levels
        for name, picture in pictures.items()
        if name in earlier
    )
    return changed >= (1 if len(pictures) == 1 else max(len(pictures) / 2, 2))


def _has_moved(before: Array | None, after: Array | None, factor: float) -> bool:
    if before is None or after is None:
        return False
    travel = np.linalg.norm(after[:3, 3] - before[:3, 3])
    trace = np.sum(before[:3, :3] * after[:3, :3])  # of the relative rotation: 1 + 2 cos(angle)
    angle = np.arccos(np.clip((trace - 1) / 2, -1, 1))
    return bool(travel >= factor * _LEAST_TRAVEL or angle >= factor * _LEAST_ROTATION)
