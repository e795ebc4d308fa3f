"""Finding the vehicle's own body: what stays still in a picture while the vehicle moves.

Colour alone does not tell: the sky and plain asphalt change little, and glossy paint a lot. But the
body lies below the horizon, and an edge that never moves cuts it off from the rest of the picture.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

from bev.arrays import Array
from bev.geometry.camera import Camera, pixel_grid
from bev.geometry.mask import Mask
from bev.geometry.rig import Rig

_WIDTH = 256  # pixels, at most, of the pictures that are compared
_MOST_PICTURES = 32  # of a camera, spread over the drive
_LEAST_PICTURES = 8

_UNKNOWN = np.full(3, np.nan)  # a position that is near no other
_LEAST_TRAVEL = 0.3  # of the highest camera's height, between two pictures
_STRONG_EDGES = 90  # the percentile of the gradient above which pixels are edges
_MOST_KEPT_EDGES = 0.7  # their correlation between two pictures of a vehicle that has moved

_LEAST_EDGE = 1.5  # levels a pixel
_RARELY = 0.15  # the share of the pictures in which a lasting edge may be weaker
_LEAST_COHERENCE = 0.7  # of its direction, over the pictures
_LEAST_PROMINENCE = 1.7  # its strength over that of its surroundings
_SURROUNDINGS = 11  # pixels across
_CROSSING_ANGLE = math.radians(18)
_SMALL_STEP = np.array([0.01, 0, 0])  # forward, against unit rays
_BELOW_HORIZON = -math.sin(math.radians(4))

# What a column adds to an outline: an edge across the road's flow, one along it, and none.
_CROSSING_SCORE = 1.0
_SLIDING_SCORE = 0.1
_GAP_SCORE = -2.0
_STEEPEST_OUTLINE = 3  # rows a column
_MOST_GAPS = 0.2  # of an outline
_LEAST_CROSSING = 0.12  # of the picture's width
_MOST_OUTLINES = 4  # one above another, as a body's creases are

_MOST_CHANGE = 1.5  # levels, of matt paint
_LEAST_AREA = 0.004  # of the picture
_LEAST_OUTLINE = 0.9  # of a still part's outline, that is a lasting edge
_MARGIN = 3  # pixels round the body, which shakes against the camera


@dataclass
class _Samples:
    """One camera's pictures, each from another place. Every other one goes when they are many."""

    pictures: list[Array] = field(default_factory=list)
    last: Array | None = None
    stride: int = 1
    count: int = 0

    def add(self, picture: Array) -> None:
        self.last = picture
        if self.count % self.stride == 0:
            self.pictures.append(picture)
        self.count += 1
        if len(self.pictures) > _MOST_PICTURES:
            del self.pictures[1::2]
            self.stride *= 2


class BodyFinder:
    """Takes the frames of one drive in order, in flat memory, and proposes masks."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._samples = {name: _Samples() for name, camera in rig.items() if not camera.mask}
        self._least_travel = _LEAST_TRAVEL * max(camera.position[2] for camera in rig.values())
        self._position = _UNKNOWN

    def add(self, images: Mapping[str, Array], world_from_ego: Array | None = None) -> None:
        """RGB images of any scale, by camera. They count only if the vehicle has moved."""
        position = _UNKNOWN if world_from_ego is None else world_from_ego[:3, 3]
        if math.dist(position, self._position) < self._least_travel:
            return
        pictures = {}
        moved = []
        for name in images.keys() & self._samples.keys():
            size = _small_size(self._rig[name])
            pictures[name] = cv2.resize(images[name], size, interpolation=cv2.INTER_AREA)
            if (last := self._samples[name].last) is not None:
                moved.append(_kept_edges(last, pictures[name]) < _MOST_KEPT_EDGES)
        if 2 * sum(moved) >= len(moved):
            self._position = position
            for name, picture in pictures.items():
                self._samples[name].add(picture)

    def masks(self) -> dict[str, Mask]:
        """For each camera that has no mask, has moved enough, and shows some of the body."""
        masks = {}
        for name, samples in self._samples.items():
            if len(samples.pictures) < _LEAST_PICTURES:
                continue
            camera = self._rig[name]
            body = _body(np.stack(samples.pictures), camera.resized(_small_size(camera)))
            if body.any():
                masks[name] = Mask(cv2.resize(body * np.uint8(255), camera.size) > 127)
        return masks


def _small_size(camera: Camera) -> tuple[int, int]:
    scale = min(_WIDTH / max(camera.size), 1)
    return max(round(camera.size[0] * scale), 1), max(round(camera.size[1] * scale), 1)


def _gradients(picture: Array) -> list[Array]:
    """Along x and along y, each (height, width, 3) levels a pixel."""
    return [cv2.Sobel(picture, cv2.CV_32F, x, y, scale=1 / 8) for x, y in ((1, 0), (0, 1))]


def _dot(first: Array, second: Array) -> Array:
    """The product, averaged over the colours."""
    return cv2.transform(first * second, np.full((1, 3), 1 / 3))


def _kept_edges(earlier: Array, later: Array) -> float:
    """How far the strong edges are still in place, up to 1, whatever the exposure."""
    first = _gradients(earlier)
    second = _gradients(later)
    first_squared = sum(map(_dot, first, first))
    second_squared = sum(map(_dot, second, second))
    cosines = sum(map(_dot, first, second)) / np.sqrt(first_squared * second_squared + 1e-3)
    return float(cosines[first_squared >= np.percentile(first_squared, _STRONG_EDGES)].mean())


def _body(pictures: Array, camera: Camera) -> Array:
    """(height, width) bool, from (pictures, height, width, 3) RGB uint8."""
    rays = np.nan_to_num(camera.rays(pixel_grid(camera.size)))
    is_low = rays[..., 2] < _BELOW_HORIZON
    edges, crossing = _lasting_edges(pictures, camera, rays)

    scores = np.select([crossing, edges], [_CROSSING_SCORE, _SLIDING_SCORE], _GAP_SCORE)
    scores[~is_low] = _GAP_SCORE
    body = np.zeros_like(edges)
    for _ in range(_MOST_OUTLINES):
        body |= _under_an_outline(scores, _grown(body, _MARGIN))

    # What does not change at all may have any outline, as a mirror or a level roof has.
    near_edges = _grown(edges, 2)
    for part in _parts_at_the_border(_change(pictures) < _MOST_CHANGE):
        outline = _grown(part, 1) & ~part
        if is_low[part].mean() > 0.5 and outline.any():
            body |= part & (near_edges[outline].mean() > _LEAST_OUTLINE)
    return _grown(body, _MARGIN)


def _under_an_outline(scores: Array, known: Array) -> Array:
    """The pixels under the best line from left to right, found by dynamic programming.

    Where there is no body, the line runs for free below the picture, or in the `known` body.
    """
    height, width = scores.shape
    is_free = np.vstack([known, np.ones(width, bool)])
    gains = np.where(is_free, 0, np.pad(scores, ((0, 1), (0, 0))))  # (height + 1, width)
    reach = np.ones((2 * _STEEPEST_OUTLINE + 1, 1), np.uint8)
    totals = gains.T.copy()
    for column in range(1, width):
        totals[column] += cv2.dilate(totals[column - 1, :, None], reach)[:, 0]

    rows = np.full(width, totals[-1].argmax())
    for column in range(width - 2, -1, -1):
        top = max(rows[column + 1] - _STEEPEST_OUTLINE, 0)
        rows[column] = top + totals[column, top : rows[column + 1] + _STEEPEST_OUTLINE + 1].argmax()

    under = np.zeros_like(known)
    columns = np.flatnonzero(~is_free[rows, np.arange(width)])
    for run in np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1):
        along = gains[rows[run], run]
        is_long = np.sum(along == _CROSSING_SCORE) > _LEAST_CROSSING * width
        if is_long and np.mean(along == _GAP_SCORE) < _MOST_GAPS:
            under[:, run] = np.arange(height)[:, None] >= rows[run]
    return under


def _change(pictures: Array) -> Array:
    """(height, width): the levels by which a pixel is off its usual colour, on average."""
    usual = np.median(pictures, axis=0).astype(np.uint8)
    differences = [cv2.absdiff(picture, usual).max(axis=2) for picture in pictures]
    return np.mean(differences, axis=0)


def _lasting_edges(pictures: Array, camera: Camera, rays: Array) -> tuple[Array, Array]:
    """The edges that never move, and those of them that nothing on the road could make."""
    tensor = np.zeros((*pictures.shape[1:3], 3), np.float32)  # the structure tensor: xx, xy, yy
    lengths = []
    for picture in pictures:
        along_x, along_y = _gradients(picture)
        products = np.dstack(
            [_dot(along_x, along_x), _dot(along_x, along_y), _dot(along_y, along_y)]
        )
        squared = products[..., :1] + products[..., 2:]
        tensor += products / (squared + _LEAST_EDGE**2)  # each picture has one vote
        lengths.append(np.sqrt(squared[..., 0]))

    # Its sign may change, against a road that is now brighter and now darker than the paint.
    strength = np.sort(lengths, axis=0)[int(_RARELY * len(pictures))]
    surroundings = cv2.blur(strength, (_SURROUNDINGS, _SURROUNDINGS))
    xx, xy, yy = np.moveaxis(cv2.blur(tensor, (3, 3)), -1, 0)
    is_oriented = np.hypot(xx - yy, 2 * xy) > _LEAST_COHERENCE * (xx + yy)
    edges = (strength > np.maximum(_LEAST_EDGE, _LEAST_PROMINENCE * surroundings)) & is_oriented

    # A kerb or a painted line lasts too, since it slides along itself.
    flow = camera.project_rays(rays + _SMALL_STEP)[0] - pixel_grid(camera.size)
    flow_from_normal = np.arctan2(flow[..., 1], flow[..., 0]) - np.arctan2(2 * xy, xx - yy) / 2
    return edges, edges & (np.abs(np.cos(flow_from_normal)) > math.sin(_CROSSING_ANGLE))


def _parts_at_the_border(pixels: Array) -> Iterator[Array]:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8))
    for label in np.unique(np.concatenate([labels[-1], labels[:, 0], labels[:, -1]])):
        if label and statistics[label, cv2.CC_STAT_AREA] > _LEAST_AREA * pixels.size:
            yield labels == label


def _grown(pixels: Array, radius: int) -> Array:
    side = 2 * radius + 1
    return cv2.dilate(pixels.view(np.uint8), np.ones((side, side), np.uint8)) > 0
