"""Calibrating a stereo pair from pictures of a chessboard or a grid of circles."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from bev.arrays import Array, Size, size_of
from bev.errors import InputError
from bev.geometry.camera import Camera
from bev.geometry.lenses import make_lens
from bev.geometry.poses import BODY_FROM_OPTICAL, invert, make_pose
from bev.geometry.rig import Rig
from bev.io.images import ImageSource, read_image
from bev.stereo.pair import StereoPair
from bev.stereo.ranging.circles import find_circles
from bev.threads import thread_map

FEWEST_VIEWS = 3
_STOP = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 100, 1e-7)
_SUBPIXEL_STOP = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 50, 1e-3)
_OUTLIER_RATIO = 3.0  # of the median view's error
_HARMLESS_ERROR = 0.4  # pixels; a view with less is never dropped
_USELESS_ERROR = 2.0  # pixels; a fit with more is refused

_Views = dict[str, tuple[Array, Array]]  # by name, the pattern's pixels on the left and the right


@dataclass(frozen=True)
class Calibration:
    """A rig of the cameras `left` and `right`, and how well it fits."""

    rig: Rig
    used: list[str]
    dropped: dict[str, str]  # why, by view
    reprojection_error: float  # the root mean square over both cameras, in pixels
    row_error: float  # the mean difference in row after rectification, in pixels
    baseline: float  # metres


def calibrate(
    views: Iterable[tuple[str, ImageSource, ImageSource]],
    pattern: Size,
    square: float,
    mount: Array = BODY_FROM_OPTICAL,
) -> Calibration:
    """Zhang's method for each camera, and then for both. Views that fit badly are dropped.

    Args:
        views: Names with their left and right images.
        pattern: The inner corners or the circles, across and down.
        square: Metres from one to the next.
        mount: The left camera's pose on the vehicle.
    """
    if min(pattern) < 3 or not 0 < square < 10:
        raise InputError(
            "the pattern needs at least 3 x 3 points, and --square is in metres, as in 0.025"
        )
    usable, dropped, sizes = _find_patterns(views, pattern)
    on_board = np.mgrid[: pattern[0], : pattern[1]].T.reshape(-1, 2) * square
    board = np.pad(on_board, ((0, 0), (0, 1))).astype(np.float32)  # (points, 3), at z = 0

    while True:
        if len(usable) < FEWEST_VIEWS:
            raise InputError(
                f"only {len(usable)} of {len(usable) + len(dropped)} pairs are usable, "
                f"and {FEWEST_VIEWS} are needed; --pattern counts a chessboard's inner corners, "
                "and both cameras must see all of them"
            )
        left, right, errors = _fit(board, usable, sizes, mount)
        typical = np.median(errors)
        if errors.max() <= max(_OUTLIER_RATIO * typical, _HARMLESS_ERROR):
            break
        worst = list(usable)[errors.argmax()]
        del usable[worst]
        dropped[worst] = (
            f"{errors.max():.2f} px of error, where most have {typical:.2f}; did the board move?"
        )

    error = float(np.sqrt(np.mean(errors**2)))
    if error > _USELESS_ERROR:
        raise InputError(
            f"the best fit is {error:.1f} px off; "
            "were the left and right images taken at the same time?"
        )
    if (right.position - left.position) @ left.rotation[:, 0] < 0:
        raise InputError("the second camera is to the left of the first; swap the two folders")
    pair = StereoPair(left, right)
    rig = Rig({"left": left, "right": right})
    return Calibration(rig, list(usable), dropped, error, _row_error(pair, usable), pair.baseline)


def _find_patterns(
    views: Iterable[tuple[str, ImageSource, ImageSource]], pattern: Size
) -> tuple[_Views, dict[str, str], list[Size]]:
    """The views in which both cameras see the pattern, why the others fail, and the two sizes."""
    usable: _Views = {}
    dropped = {}
    sizes: list[Size] = []
    for name, *sources in views:
        greys = [cv2.cvtColor(read_image(source), cv2.COLOR_RGB2GRAY) for source in sources]
        own_sizes = [size_of(grey) for grey in greys]
        if sizes and own_sizes != sizes:
            raise InputError(f"view '{name}' has another image size than those before it")
        sizes = own_sizes
        left, right = thread_map(lambda grey: find_pattern(grey, pattern), greys)
        if left is None or right is None:
            side = "left" if left is None else "right"
            dropped[name] = f"no {pattern[0]} x {pattern[1]} pattern in the {side} image"
        else:
            usable[name] = (left, _in_same_order(right, left, pattern))
    return usable, dropped, sizes


def find_pattern(grey: Array, pattern: Size) -> Array | None:
    """(points, 2) float32 corners of a chessboard or centres of circles, row by row."""
    corners = _find_chessboard(grey, pattern)
    return _find_circle_grid(grey, pattern) if corners is None else corners


def _find_chessboard(grey: Array, pattern: Size) -> Array | None:
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
    found, corners = cv2.findChessboardCorners(grey, pattern, flags=flags)
    if not found:
        return None
    grid = corners.reshape(pattern[1], pattern[0], 2)
    spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    # As much of each edge as stays clear of the next corner.
    window = int(np.clip(0.35 * spacing, 2, 15))
    corners = cv2.cornerSubPix(grey, corners, (window, window), (-1, -1), _SUBPIXEL_STOP)
    return corners.reshape(-1, 2)


def _find_circle_grid(grey: Array, pattern: Size) -> Array | None:
    circles = find_circles(grey, plain=True)
    centres = np.array([each.edges[0].ellipse.centre for each in circles], np.complex64)  # u + iv
    if len(centres) < pattern[0] * pattern[1]:
        return None

    # OpenCV puts the centres in order, from a clean picture of them.
    gaps = np.sort(np.abs(centres[:, None] - centres), axis=1)[:, 1]
    radius = int(np.clip(np.median(gaps) / 5, 4, 20))
    clean = np.full_like(grey, 255)
    for centre in centres:
        cv2.circle(clean, (round(centre.real), round(centre.imag)), radius, 0, cv2.FILLED)
    found, ordered = cv2.findCirclesGrid(clean, pattern)
    if not found:
        return None
    nearest = np.abs(ordered.reshape(-1, 2).view(np.complex64) - centres).argmin(axis=1)
    return centres[nearest, None].view(np.float32)


def _in_same_order(points: Array, reference: Array, pattern: Size) -> Array:
    """A symmetric pattern may be numbered from any of its corners."""
    grid = points.reshape(pattern[1], pattern[0], 2)
    grids = [grid, grid.swapaxes(0, 1)] if pattern[0] == pattern[1] else [grid]
    orders = [
        each[::down, ::across].reshape(-1, 2)
        for each, down, across in product(grids, (1, -1), (1, -1))
    ]
    best = min(orders, key=lambda order: (order - reference).var(axis=0).sum())
    return np.ascontiguousarray(best)


def _fit(
    board: Array, views: _Views, sizes: list[Size], mount: Array
) -> tuple[Camera, Camera, Array]:
    """Each camera alone, then both together. Also returns each view's error, in pixels."""
    boards = [board] * len(views)
    lefts, rights = zip(*views.values(), strict=True)
    _, left_matrix, left_lens, *_ = cv2.calibrateCamera(boards, lefts, sizes[0], None, None)
    _, right_matrix, right_lens, *_ = cv2.calibrateCamera(boards, rights, sizes[1], None, None)
    fitted = cv2.stereoCalibrateExtended(
        boards,
        lefts,
        rights,
        left_matrix,
        left_lens,
        right_matrix,
        right_lens,
        sizes[0],
        None,
        None,
        flags=cv2.CALIB_USE_INTRINSIC_GUESS,
        criteria=_STOP,
    )
    _, left_matrix, left_lens, right_matrix, right_lens, rotation, translation, *_, errors = fitted
    right_pose = mount @ invert(make_pose(rotation, translation.ravel()))
    left = Camera(sizes[0], left_matrix, mount, make_lens("radtan", tuple(left_lens.ravel())))
    right = Camera(
        sizes[1], right_matrix, right_pose, make_lens("radtan", tuple(right_lens.ravel()))
    )
    return left, right, np.sqrt(np.mean(errors**2, axis=1))


def _row_error(pair: StereoPair, views: _Views) -> float:
    lefts, rights = zip(*views.values(), strict=True)
    left_rows = pair.rectify_pixels(0, np.concatenate(lefts))[:, 1]
    right_rows = pair.rectify_pixels(1, np.concatenate(rights))[:, 1]
    return float(np.abs(left_rows - right_rows).mean())
