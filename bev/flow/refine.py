"""Variational refinement, coarse to fine, with less smoothness across image boundaries.

The energy is that of Brox et al. (2004): robust constancy of the colour and its gradient, and robust smoothness.
Each constancy is normalised by the image's gradient, so that faint texture counts as much as strong.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.geometry.warping import resized, resized_flow, scaled, warp_back
from bev.threads import thread_map

# Scale and iterations: 20 on the way up from a quarter of the size, then 5 at full size.
SCHEDULE = ((0.25, 6), (0.35, 6), (0.5, 5), (0.7, 3), (1.0, 5))
SMOOTHNESS = 2.0
BOUNDARY = 3.0  # smoothness is multiplied by exp(-BOUNDARY * strength ** 0.5)
COLOUR = 0.3  # of the grey level's constancy, beside the gradient's
_BLUR = 0.6
_FAINT = 1.0  # a derivative, in grey levels, that is mostly noise
_SLACK = 0.05  # pixels of mismatch below which the penalty is quadratic
_FLAT = 0.01  # the same, for the flow's gradient
_SWEEPS, _OVERSHOOT = 4, 1.8
_STRIP_PIXELS, _OVERLAP = 70_000, 8  # an iteration hardly reaches further than so many rows
_DERIVATIVE = np.array([[1, -8, 0, 8, -1]], np.float32) / 12


def refine_flow(first: Array, second: Array, flow: Array) -> Array:
    """RGB images, and (rows, columns, 2) flow of any size."""
    greys = [
        cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY) for image in (first, second)
    ]
    for scale, iterations in SCHEDULE:
        width, height = scaled(size_of(first), scale / 2)
        size = 2 * width, 2 * height  # the solver takes 2 x 2 blocks
        if scale == 1:
            margins = 0, len(first) % 2, 0, first.shape[1] % 2, cv2.BORDER_REPLICATE
            images = [
                cv2.copyMakeBorder(each, *margins)
                for each in (*greys, first, resized_flow(flow, size_of(first)))
            ]
        else:
            images = [*(resized(each, size) for each in (*greys, first)), resized_flow(flow, size)]
        ours, theirs = _features(images[0]), cv2.merge(_features(images[1]))
        flow, stiffness = images[3], _stiffness(images[2])
        for _ in range(iterations):
            flow = _iterate(ours, theirs, stiffness, flow)
    return np.ascontiguousarray(flow[: len(first), : first.shape[1]])


def _derivatives(plane: Array) -> tuple[Array, Array]:
    return cv2.filter2D(plane, -1, _DERIVATIVE), cv2.filter2D(plane, -1, _DERIVATIVE.T)


def _features(grey: Array) -> tuple[Array, Array, Array]:
    smooth = cv2.GaussianBlur(grey, (5, 5), _BLUR)
    return smooth, *_derivatives(smooth)


def _stiffness(image: Array) -> Array:
    edges = cv2.morphologyEx(
        cv2.GaussianBlur(image, (3, 3), 0), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)
    )
    red, green, blue = cv2.split(edges)
    table = SMOOTHNESS * np.exp(-BOUNDARY * np.linspace(0, 1, 256) ** 0.5)
    return cv2.LUT(cv2.max(cv2.max(red, green), blue), table.astype(np.float32))


def _iterate(ours: tuple[Array, ...], theirs: Array, stiffness: Array, flow: Array) -> Array:
    """In strips, which stay in the cache and share out among threads."""
    (moved, inside), (rows, columns) = warp_back(theirs, flow), stiffness.shape
    strips = max(min(rows * columns // _STRIP_PIXELS, rows // (6 * _OVERLAP)), 1)
    height = 2 * -(-rows // (2 * strips))

    def improved(top: int) -> Array:
        part = np.s_[max(top - _OVERLAP, 0) : top + height + _OVERLAP]
        terms = _data_term([each[part] for each in ours], cv2.split(moved[part]), inside[part])
        return _step(terms, stiffness[part], flow[part])[min(top, _OVERLAP) :][:height]

    return np.concatenate(thread_map(improved, range(0, rows, height)))


def _step(terms: list[Array], stiffness: Array, flow: Array) -> Array:
    """Weigh the smoothness by the present flow, and solve for the next."""
    (u, v), (xx, xy, yy, xt, yt) = cv2.split(flow), terms
    roughness = np.full_like(u, _FLAT**2)
    for component in (u, v):
        for order in ((1, 0), (0, 1)):
            cv2.accumulateSquare(cv2.Sobel(component, -1, *order, ksize=1, scale=0.5), roughness)
    firmness = stiffness / np.sqrt(roughness, out=roughness)
    u, v = _solve(u, v, (xx, xy, yy), (xx * u + xy * v - xt, xy * u + yy * v - yt), firmness)
    return cv2.merge([cv2.medianBlur(u, 5), cv2.medianBlur(v, 5)])


def _data_term(ours: Sequence[Array], moved: Sequence[Array], inside: Array) -> list[Array]:
    """The weighted products of the derivatives in x, y and time: xx, xy, yy, xt, yt."""
    x, y = (cv2.addWeighted(ours[index], 0.5, moved[index], 0.5, 0) for index in (1, 2))
    (xx, xy), yy = _derivatives(x), cv2.filter2D(y, -1, _DERIVATIVE.T)
    sums, counted = [np.zeros_like(x) for _ in range(5)], inside.astype(np.float32)
    for index, (dx, dy, weight) in enumerate(((x, y, COLOUR), (xx, xy, 1), (xy, yy, 1))):
        change, scale = moved[index] - ours[index], np.full_like(x, _FAINT**2)
        cv2.accumulateSquare(dx, scale)
        cv2.accumulateSquare(dy, scale)
        penalty = scale * np.float32(_SLACK**2)
        cv2.accumulateSquare(change, penalty)
        penalty *= scale
        trust = cv2.divide(counted, np.sqrt(penalty, out=penalty), scale=weight)
        wx, wy = trust * dx, trust * dy
        for total, factors in zip(
            sums, ((wx, dx), (wx, dy), (wy, dy), (wx, change), (wy, change)), strict=True
        ):
            cv2.accumulateProduct(*factors, total)
    return sums


def _solve(
    u: Array, v: Array, tensor: tuple[Array, ...], sides: tuple[Array, ...], firmness: Array
) -> tuple[Array, Array]:
    """Successive over-relaxation. Pixels of one parity share no edge, so each of the four updates at once."""
    rows, columns = u.shape
    across, down = (
        np.zeros((rows, columns + 1), np.float32),
        np.zeros((rows + 1, columns), np.float32),
    )
    np.minimum(firmness[:, 1:], firmness[:, :-1], out=across[:, 1:-1])
    np.minimum(firmness[1:], firmness[:-1], out=down[1:-1])
    flows = np.zeros(
        (2, 2, 2, rows // 2 + 2, columns // 2 + 2), np.float32
    )  # by parity, with a border
    systems = []
    for i, j in ((0, 0), (1, 1), (0, 1), (1, 0)):
        own, part = flows[i, j, :, 1:-1, 1:-1], np.s_[i::2, j::2]
        own[0], own[1] = u[part], v[part]
        links = np.stack(
            [across[:, :-1][part], across[:, 1:][part], down[:-1][part], down[1:][part]]
        )
        beside, above = flows[i, 1 - j, :, 1:-1], flows[1 - i, j, :, :, 1:-1]
        neighbours = [beside[:, :, j + k : j + k + columns // 2] for k in (0, 1)]
        neighbours += [above[:, i + k : i + k + rows // 2] for k in (0, 1)]
        diagonal = np.stack([tensor[2][part], tensor[0][part]]) + (
            links.sum(axis=0) + np.float32(1e-6)
        )
        gain = _OVERSHOOT / np.maximum(diagonal[0] * diagonal[1] - tensor[1][part] ** 2, 1e-12)
        constant = np.stack([sides[0][part], sides[1][part]])
        systems.append((own, links, neighbours, constant, diagonal * gain, tensor[1][part] * gain))
    pull, scratch = np.empty((2, 2, rows // 2, columns // 2), np.float32)
    for own, links, neighbours, constant, straight, crossed in systems * _SWEEPS:
        pull[:] = constant
        for link, neighbour in zip(links, neighbours, strict=True):
            pull += np.multiply(link, neighbour, out=scratch)
        np.multiply(crossed, pull[::-1], out=scratch)
        pull *= straight
        pull -= scratch
        np.subtract(pull, np.multiply(own, np.float32(_OVERSHOOT - 1), out=scratch), out=own)
    solved = np.empty((2, rows, columns), np.float32)
    for i, j in np.ndindex(2, 2):
        solved[:, i::2, j::2] = flows[i, j, :, 1:-1, 1:-1]
    return solved[0], solved[1]
