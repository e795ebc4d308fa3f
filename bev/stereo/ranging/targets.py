"""The 3D position of circle targets that both cameras see."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from bev.arrays import Array
from bev.errors import concerning
from bev.io.images import ImageSource, read_image
from bev.stereo.disparity import Disparity, StereoModel
from bev.stereo.pair import StereoPair
from bev.stereo.ranging.circles import Circles, find_circles
from bev.stereo.ranging.matching import RectifiedNest, match_nests, rectify_nests, shared_edges

_CALIBRATION_NOISE = 0.02  # pixels of disparity that no amount of edge removes
_SLOPE_DEVIATION = 0.3  # the prior on the slope in `_true_centre`
_SEARCH_MARGIN = 16  # pixels of disparity beyond the nearest target's


@dataclass(frozen=True)
class Target:
    """A target that both cameras see. Lengths are in metres."""

    xyz: tuple[float, float, float]  # in the left camera's own, unrectified frame
    distance: float  # from the line through the two optical centres
    sigma: float  # its standard deviation from image noise; the calibration's own error adds to it
    score: float  # 0 to 1
    left: Circles  # in the raw images
    right: Circles


def find_targets(
    left: ImageSource,
    right: ImageSource,
    pair: StereoPair,
    plain: bool = False,
    network: StereoModel | None = None,
) -> list[Target]:
    """Find concentric circles in both images, match them, and triangulate. The best comes first.

    Args:
        left, right: Raw images, as files or RGB arrays.
        plain: Also take single circles.
        network: Range by its dense disparity, not by the circles' centres.
    """
    with concerning("left camera"):
        lefts = _nests_in(left, pair, side=0, plain=plain)
    with concerning("right camera"):
        rights = _nests_in(right, pair, side=1, plain=plain)
    matches = match_nests(lefts, rights, pair.rectified[0].focal)
    targets = [_triangulated(first, second, pair) for first, second in matches]
    if network and targets:
        targets = _by_network(targets, left, right, pair, network)
    return sorted(targets, key=lambda each: (-round(each.score, 2), each.sigma / each.distance))


def _nests_in(image: ImageSource, pair: StereoPair, side: int, plain: bool) -> list[RectifiedNest]:
    grey = cv2.cvtColor(read_image(image, pair.cameras[side].size), cv2.COLOR_RGB2GRAY)
    return rectify_nests(find_circles(grey, plain), pair, side)


def _true_centre(
    centres: Array, radii: Array, weights: Array, focal: float
) -> tuple[complex, float]:
    """Where concentric circles' centre projects to, and the variance of that.

    Under perspective, a tilted circle's ellipse is off centre:

        ellipse's centre = true centre + slope * radius^2 / focal

    So fit that line, and read it at radius zero. The slope's prior keeps noise from far targets.
    """
    design = np.stack([np.ones(len(radii)), radii**2 / focal])
    weighted = design * weights
    covariance = np.linalg.inv(weighted @ design.T + np.diag([0, 1 / _SLOPE_DEVIATION**2]))
    return complex(covariance[0] @ weighted @ centres), float(covariance[0, 0])


def _triangulated(left: RectifiedNest, right: RectifiedNest, pair: StereoPair) -> Target:
    in_left, in_right = shared_edges(left, right)
    focal = pair.rectified[0].focal
    radii = left.half_heights[in_left]
    weights = 2 / (left.variances[in_left] + right.variances[in_right])
    left_centre, variance = _true_centre(left.centres[in_left], radii, weights, focal)
    right_centre, _ = _true_centre(right.centres[in_right], radii, weights, focal)

    disparity = max((left_centre - right_centre).real, 1e-6)
    pixel = np.array([left_centre.real, (left_centre.imag + right_centre.imag) / 2])
    point = pair.triangulate(pixel, disparity)
    x, y, z = (pair.cameras[0].rotation.T @ pair.rectified[0].rotation @ point).tolist()
    distance = float(np.hypot(*point[1:]))
    sigma = distance * (2 * variance + _CALIBRATION_NOISE**2) ** 0.5 / disparity
    score = min(left.circles.score, right.circles.score)
    return Target((x, y, z), distance, sigma, score, left.circles, right.circles)


def _by_network(
    targets: list[Target],
    left: ImageSource,
    right: ImageSource,
    pair: StereoPair,
    network: StereoModel,
) -> list[Target]:
    """Slide each target along its ray to the depth of the dense disparity."""
    camera = pair.aligned[0]
    offsets = np.array([target.xyz for target in targets]) @ pair.cameras[0].rotation.T
    depths = offsets @ camera.rotation[:, 2]
    focal_baseline = camera.focal * pair.baseline
    max_disparity = round(focal_baseline / depths.min()) + _SEARCH_MARGIN
    dense = network.predict(left, right, pair, max_disparity)

    moved = []
    for target, depth in zip(targets, depths.tolist(), strict=True):
        disparity, disparity_sigma = _median_on_edges(dense, target.left, pair)
        stretch = float(pair.depth(disparity)[0]) / depth
        if not np.isfinite(stretch):
            continue
        x, y, z = (value * stretch for value in target.xyz)
        distance = target.distance * stretch
        # A Laplace distribution's standard deviation is sqrt(2) times its scale.
        sigma = 2**0.5 * float(disparity_sigma[0]) * distance * depth * stretch / focal_baseline
        moved.append(replace(target, xyz=(x, y, z), distance=distance, sigma=sigma))
    return moved


def _median_on_edges(dense: Disparity, nest: Circles, pair: StereoPair) -> list[Array]:
    """The disparity and its sigma, each (1,).

    The centre itself is blank, so the network guesses there. A flat target's edges have the
    centre's disparity as their median.
    """
    raw = np.concatenate([edge.points for edge in nest.edges])[:, None].view(np.float64)
    pixels = pair.aligned[0].project_rays(pair.cameras[0].rays(raw))[0].astype(np.float32)[None]
    return [
        np.nanmedian(cv2.remap(each, pixels, None, cv2.INTER_LINEAR, borderValue=np.nan), axis=1)
        for each in (dense.pixels, dense.sigma)
    ]
