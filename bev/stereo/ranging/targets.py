"""The 3D position of circle targets that both cameras see."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import concerning
from bev.io.images import ImageSource, read_image
from bev.stereo.disparity import StereoModel
from bev.stereo.pair import StereoPair
from bev.stereo.ranging.circles import Circles, find_circles
from bev.stereo.ranging.ellipses import Ellipse

_CALIBRATION_NOISE = 0.02  # pixels of disparity that no amount of edge removes


@dataclass(frozen=True)
class Target:
    xyz: tuple[float, float, float]  # metres, in the left camera's own, unrectified frame
    distance: float  # from the line through the two optical centres
    sigma: float  # the standard deviation of `distance` from image noise; the calibration's own error adds to it
    score: float  # 0 to 1
    left: Circles  # in the raw images
    right: Circles


@dataclass(frozen=True)
class _Seen:
    """A nest in rectified pixels. Each array has an entry for each edge."""

    circles: Circles
    centres: Array
    half_heights: Array  # unlike a width, the same in both rectified images
    variances: Array  # of a centre's coordinates


def find_targets(
    left: ImageSource,
    right: ImageSource,
    pair: StereoPair,
    plain: bool = False,
    network: StereoModel | None = None,
) -> list[Target]:
    """From raw images, best first. `plain` also takes single circles. `network` ranges by its disparity instead."""
    sides = []
    for side, (source, camera) in enumerate(zip((left, right), pair.cameras, strict=True)):
        with concerning(("left", "right")[side] + " camera"):
            grey = cv2.cvtColor(read_image(source, camera.size), cv2.COLOR_RGB2GRAY)
        sides.append(_rectified(find_circles(grey, plain), pair, side))
    targets = [
        _measure(first, second, pair)
        for first, second in _match(sides[0], sides[1], pair.rectified[0].focal)
    ]
    if network and targets:
        targets = _by_network(targets, left, right, pair, network)
    return sorted(
        targets, key=lambda target: (-round(target.score, 2), target.sigma / target.distance)
    )


def _rectified(found: list[Circles], pair: StereoPair, side: int) -> list[_Seen]:
    """Only the edge points are rectified: that is quicker than a whole image, and blurs nothing."""
    outlines = [edge.points for circles in found for edge in circles.edges]
    if not outlines:
        return []
    pixels = pair.rectify_pixels(side, np.concatenate(outlines)[:, None].view(np.float64))
    rectified = iter(
        np.split(pixels[:, 0] + 1j * pixels[:, 1], np.cumsum([len(each) for each in outlines]))
    )
    seen = []
    for circles in found:
        own = [next(rectified) for _ in circles.edges]
        if all(np.isfinite(points).all() for points in own):
            fits = [Ellipse.through(points) for points in own]
            # Around a small circle, neighbouring points share their pixels.
            variances = [
                2 * fit.misses(points).var() / min(len(points), 3 * fit.radius)
                for fit, points in zip(fits, own, strict=True)
            ]
            centres, heights = (
                np.array([fit.centre for fit in fits]),
                np.array([fit.half_height for fit in fits]),
            )
            seen.append(_Seen(circles, centres, heights, np.array(variances) + 1e-5))
    return sorted(seen, key=lambda each: each.centres[-1].real)


def _shared_edges(left: _Seen, right: _Seen) -> tuple[Array, Array]:
    """The indices, in each nest, of the edges of the same size that are dark on the same side."""
    signs = [np.sign([edge.contrast for edge in each.circles.edges]) for each in (left, right)]
    differences = np.abs(left.half_heights[:, None] - right.half_heights) + 1e6 * (
        signs[0][:, None] != signs[1]
    )
    mine, theirs = np.arange(len(differences)), differences.argmin(axis=1)
    close = differences[mine, theirs] < 0.6 + 0.04 * left.half_heights
    return mine[close], theirs[close]


def _similarity(left: _Seen, right: _Seen, row_tolerance: float) -> float:
    """By row and radius: 1 for a perfect match, 0 for none."""
    mine, theirs = _shared_edges(left, right)
    if len(mine) < min(2, len(left.centres), len(right.centres)):
        return 0.0
    offset, heights = (left.centres[mine] - right.centres[theirs]).mean(), left.half_heights[mine]
    sizes = (np.abs(heights - right.half_heights[theirs]) / (0.6 + 0.04 * heights)).mean()
    return max(1 - abs(offset.imag) / row_tolerance - sizes / 2, 0.0) if offset.real > 0 else 0.0


def _match(lefts: list[_Seen], rights: list[_Seen], focal: float) -> list[tuple[_Seen, _Seen]]:
    """Equal targets in one row, as on a grid of dots, are paired in their order from left to right."""
    tolerance, links = max(2.0, 0.004 * focal), {}
    rows = np.array([each.centres[-1].imag for each in rights])
    for i, left in enumerate(lefts):
        for j in np.flatnonzero(
            np.abs(rows - left.centres[-1].imag) < tolerance + 0.1 * left.half_heights[0]
        ).tolist():
            if similarity := _similarity(left, rights[j], tolerance):
                links[i, j] = similarity
    matches = []
    while links:
        # Links that compete, directly or through others, for the same circles.
        group = {next(iter(links))}
        while True:
            mine, theirs = map(set, zip(*group, strict=True))
            if (grown := {link for link in links if link[0] in mine or link[1] in theirs}) == group:
                break
            group = grown
        chains: dict[tuple[int, int], tuple[float, list[tuple[int, int]]]] = {}
        for i, j in sorted(group):
            total, chain = max(
                (best for (a, b), best in chains.items() if a < i and b < j), default=(0.0, [])
            )
            chains[i, j] = total + links.pop((i, j)), [*chain, (i, j)]
        matches += [(lefts[i], rights[j]) for i, j in max(chains.values())[1]]
    return matches


def _true_centre(
    seen: _Seen, edges: Array, squares: Array, weights: Array, focal: float
) -> tuple[complex, float]:
    """An ellipse's centre strays from that of a tilted circle in proportion to its radius squared.

    So fit that line, and read it at radius zero. The slope's prior keeps far targets from gaining noise.
    """
    design = np.stack([np.ones(len(edges)), squares / focal])
    covariance = np.linalg.inv((design * weights) @ design.T + np.diag([0, 1 / 0.3**2]))
    return complex(covariance[0] @ (design * weights) @ seen.centres[edges]), float(
        covariance[0, 0]
    )


def _measure(left: _Seen, right: _Seen, pair: StereoPair) -> Target:
    (mine, theirs), focal = _shared_edges(left, right), pair.rectified[0].focal
    squares, variances = (
        left.half_heights[mine] ** 2,
        (left.variances[mine] + right.variances[theirs]) / 2,
    )
    first, variance = _true_centre(left, mine, squares, 1 / variances, focal)
    second, _ = _true_centre(right, theirs, squares, 1 / variances, focal)
    disparity = max((first - second).real, 1e-6)
    point = pair.triangulate(np.array([first.real, (first.imag + second.imag) / 2]), disparity)
    x, y, z = (pair.cameras[0].rotation.T @ pair.rectified[0].rotation @ point).tolist()
    distance = float(np.hypot(*point[1:]))
    sigma = distance * (2 * variance + _CALIBRATION_NOISE**2) ** 0.5 / disparity
    return Target(
        (x, y, z),
        distance,
        sigma,
        min(left.circles.score, right.circles.score),
        left.circles,
        right.circles,
    )


def _by_network(
    targets: list[Target],
    left: ImageSource,
    right: ImageSource,
    pair: StereoPair,
    network: StereoModel,
) -> list[Target]:
    """Slide each target along its ray to the depth of the dense disparity at its centre.

    The centre itself is blank, so the network guesses there. A flat target's edges have the same median.
    """
    camera, offsets = (
        pair.aligned[0],
        np.array([target.xyz for target in targets]) @ pair.cameras[0].rotation.T,
    )
    depths, focal_baseline = offsets @ camera.rotation[:, 2], camera.focal * pair.baseline
    found = network.predict(left, right, pair, round(focal_baseline / depths.min()) + 16)
    moved = []
    for target, depth in zip(targets, depths.tolist(), strict=True):
        edges = np.concatenate([edge.points for edge in target.left.edges])[:, None].view(
            np.float64
        )
        pixels = camera.project_rays(pair.cameras[0].rays(edges))[0].astype(np.float32)[None]
        disparity, sigma = (
            np.nanmedian(
                cv2.remap(each, pixels, None, cv2.INTER_LINEAR, borderValue=np.nan), axis=1
            )
            for each in (found.pixels, found.sigma)
        )
        if np.isfinite(stretch := float(pair.depth(disparity)[0]) / depth):
            (x, y, z), distance = (
                (value * stretch for value in target.xyz),
                target.distance * stretch,
            )
            deviation = 2**0.5 * float(sigma[0]) * distance * depth * stretch / focal_baseline
            moved.append(replace(target, xyz=(x, y, z), distance=distance, sigma=deviation))
    return moved
