"""Calibrating a stereo pair from pictures of a chessboard or a grid of circles."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from bev.arrays import Array, Size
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
_OUTLIER_RATIO, _HARMLESS_ERROR, _USELESS_ERROR = (
    3.0,
    0.4,
    2.0,
)  # of the median view's error; pixels; pixels


@dataclass(frozen=True)
class Calibration:
    rig: Rig
    used: list[str]
    dropped: dict[str, str]  # why, by view
    reprojection_error: float  # the root mean square over both cameras, in pixels
    row_error: float  # the mean difference in row after rectification, in pixels
    baseline: float


def calibrate(
    views: Iterable[tuple[str, ImageSource, ImageSource]],
    pattern: Size,
    square: float,
    mount: Array = BODY_FROM_OPTICAL,
) -> Calibration:
    """`views` are names with their left and right images. `pattern` counts inner corners, or circles."""
    if min(pattern) < 3 or not 0 < square < 10:
        raise InputError(
            "the pattern needs at least 3 x 3 points, and --square is in metres, as in 0.025"
        )
    points, dropped, sizes = {}, {}, set()
    for name, *sources in views:
        greys = [cv2.cvtColor(read_image(source), cv2.COLOR_RGB2GRAY) for source in sources]
        sizes.add(tuple(grey.shape[::-1] for grey in greys))
        if len(sizes) > 1:
            raise InputError(f"view '{name}' has another image size than those before it")
        left, right = thread_map(lambda grey: find_pattern(grey, pattern), greys)
        if left is None or right is None:
            dropped[name] = (
                f"no {pattern[0]} x {pattern[1]} pattern in the {'left' if left is None else 'right'} image"
            )
        else:
            points[name] = left, _in_same_order(right, left, pattern)
    board = np.pad(
        np.mgrid[: pattern[0], : pattern[1]].T.reshape(-1, 2) * square, ((0, 0), (0, 1))
    ).astype(np.float32)

    while len(points) >= FEWEST_VIEWS:
        cameras, errors = _fit(board, list(points.values()), next(iter(sizes)), mount)
        worst = int(errors.argmax())
        if errors[worst] <= max(_OUTLIER_RATIO * np.median(errors), _HARMLESS_ERROR):
            break
        name = list(points)[worst]
        dropped[name] = (
            f"{errors[worst]:.2f} px of error, where most have {np.median(errors):.2f}; did the board move?"
        )
        del points[name]
    else:
        raise InputError(
            f"only {len(points)} of {len(points) + len(dropped)} pairs are usable, and {FEWEST_VIEWS} are needed; "
            "--pattern counts a chessboard's inner corners, and both cameras must see all of them"
        )
    error = float(np.sqrt(np.mean(errors**2)))
    if error > _USELESS_ERROR:
        raise InputError(
            f"the best fit is {error:.1f} px off; were the left and right images taken at the same time?"
        )
    if (cameras[1].position - cameras[0].position) @ cameras[0].rotation[:, 0] < 0:
        raise InputError("the second camera is to the left of the first; swap the two folders")
    pair = StereoPair(*cameras)
    rows = [
        pair.rectify_pixels(side, np.concatenate([view[side] for view in points.values()]))[:, 1]
        for side in (0, 1)
    ]
    rig = Rig(dict(zip(("left", "right"), cameras, strict=True)))
    return Calibration(
        rig, list(points), dropped, error, float(np.abs(rows[0] - rows[1]).mean()), pair.baseline
    )


def find_pattern(grey: Array, pattern: Size) -> Array | None:
    """(points, 2) float32 corners or centres, row by row."""
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
    found, corners = cv2.findChessboardCorners(grey, pattern, flags=flags)
    if found:
        grid = corners.reshape(pattern[1], pattern[0], 2)
        spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
        # As much of each edge as stays clear of the next corner.
        window = int(np.clip(0.35 * spacing, 2, 15))
        return cv2.cornerSubPix(grey, corners, (window, window), (-1, -1), (3, 50, 1e-3)).reshape(
            -1, 2
        )
    centres = np.array(
        [each.edges[0].ellipse.centre for each in find_circles(grey, plain=True)], np.complex64
    )
    if len(centres) < pattern[0] * pattern[1]:
        return None
    # OpenCV puts the centres in order, from a clean picture of them.
    clean, gaps = np.full_like(grey, 255), np.sort(np.abs(centres[:, None] - centres), axis=1)[:, 1]
    for centre in centres:
        cv2.circle(
            clean,
            (round(centre.real), round(centre.imag)),
            int(np.clip(np.median(gaps) / 5, 4, 20)),
            0,
            -1,
        )
    found, ordered = cv2.findCirclesGrid(clean, pattern)
    if not found:
        return None
    return centres[np.abs(ordered.reshape(-1, 2).view(np.complex64) - centres).argmin(axis=1)][
        :, None
    ].view(np.float32)


def _in_same_order(points: Array, reference: Array, pattern: Size) -> Array:
    """A symmetric pattern may be numbered from any of its corners."""
    grid = points.reshape(pattern[1], pattern[0], 2)
    grids = [grid, grid.swapaxes(0, 1)] if pattern[0] == pattern[1] else [grid]
    orders = [
        each[::down, ::across].reshape(-1, 2)
        for each in grids
        for down in (1, -1)
        for across in (1, -1)
    ]
    return np.ascontiguousarray(
        min(orders, key=lambda order: (order - reference).var(axis=0).sum())
    )


def _fit(
    board: Array, views: list[tuple[Array, Array]], sizes: tuple[Size, ...], mount: Array
) -> tuple[list[Camera], Array]:
    """Each camera alone, then both together. Also returns each view's error."""
    boards, sides = [board] * len(views), list(zip(*views, strict=True))
    optics = [
        part
        for side, size in zip(sides, sizes, strict=True)
        for part in cv2.calibrateCamera(boards, side, size, None, None)[1:3]
    ]
    fitted = cv2.stereoCalibrateExtended(
        boards,
        *sides,
        *optics,
        sizes[0],
        None,
        None,
        flags=cv2.CALIB_USE_INTRINSIC_GUESS,
        criteria=_STOP,
    )
    poses = mount, mount @ invert(make_pose(fitted[5], fitted[6].ravel()))
    cameras = [
        Camera(size, intrinsics, pose, make_lens("radtan", tuple(distortion.ravel())))
        for size, intrinsics, distortion, pose in zip(
            sizes, fitted[1:5:2], fitted[2:5:2], poses, strict=True
        )
    ]
    return cameras, np.sqrt(np.mean(fitted[-1] ** 2, axis=1))
