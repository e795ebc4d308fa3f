"""Variational refinement, coarse to fine, with less smoothness across image boundaries.

The energy is that of Brox et al. (2004). With the flow w = (u, v) and psi(s) = sqrt(s + eps^2),

    E(w) = sum over pixels p of   COLOUR psi(|I2(p + w) - I1(p)|^2)
                                + psi(|grad I2(p + w) - grad I1(p)|^2)
                                + alpha(p) psi(|grad u|^2 + |grad v|^2)

Each constancy is normalised by its own gradient, so that faint texture counts as much as strong.
An iteration warps the second image, linearises, and relaxes the Euler-Lagrange equations.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from bev.arrays import Array, size_of
from bev.geometry.warping import resized, resized_flow, scaled, warp_back
from bev.threads import thread_map

# Scale and iterations: 20 on the way up from a quarter of the size, then 5 at full size.
SCHEDULE = ((0.25, 6), (0.35, 6), (0.5, 5), (0.7, 3), (1.0, 5))
SMOOTHNESS = 2.0
BOUNDARY = 3.0  # alpha = SMOOTHNESS * exp(-BOUNDARY * edge strength ** 0.5)
COLOUR = 0.3  # the weight of the grey level's constancy, beside the gradient's
_BLUR = 0.6  # pixels
_FAINT = 1.0  # a derivative, in grey levels, that is mostly noise
_DATA_EPSILON = 0.05  # pixels of mismatch below which the penalty is quadratic
_SMOOTHNESS_EPSILON = 0.01  # the same, for the flow's gradient
_SWEEPS = 4
_RELAXATION = 1.8  # omega, of successive over-relaxation
_MEDIAN_WINDOW = 5
_STRIP_PIXELS = 70_000
_OVERLAP = 8  # rows; an iteration has hardly any effect further away
_DERIVATIVE = np.array([[1, -8, 0, 8, -1]], np.float32) / 12
_PARITIES = ((0, 0), (1, 1), (0, 1), (1, 0))  # of a pixel's row and column, in a sweep's order


class _MotionTensor(NamedTuple):
    """The data term: weighted products of the derivatives in x, y and time, at each pixel."""

    xx: Array
    xy: Array
    yy: Array
    xt: Array
    yt: Array


class _Equations(NamedTuple):
    """The 2 x 2 systems of the pixels of one parity. A leading 2 is for u and v."""

    flow: Array  # (2, rows / 2, columns / 2), a view that the sweeps write to
    links: Array  # (4, ...): the diffusivity towards the left, right, upper and lower neighbour
    neighbours: list[Array]  # their flows, as views
    constant: Array  # (2, ...): the right-hand side, without the neighbours
    inverse_diagonal: Array  # (2, ...): of the inverse matrix, times omega
    inverse_coupling: Array  # its other entry, negated


def refine_flow(first: Array, second: Array, flow: Array) -> Array:
    """Two RGB images and a first (rows, columns, 2) flow of any size -> flow of their size."""
    greys = [
        cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY) for image in (first, second)
    ]
    for scale, iterations in SCHEDULE:
        # The solver takes 2 x 2 blocks, so every size is even.
        if scale == 1:
            images = [_padded_to_even(image) for image in (*greys, first)]
            flow = _padded_to_even(resized_flow(flow, size_of(first)))
        else:
            half_width, half_height = scaled(size_of(first), scale / 2)
            size = (2 * half_width, 2 * half_height)
            images = [resized(image, size) for image in (*greys, first)]
            flow = resized_flow(flow, size)
        first_grey, second_grey, first_colour = images
        of_first = _features(first_grey)
        of_second = cv2.merge(_features(second_grey))
        alpha = _smoothness_weights(first_colour)
        for _ in range(iterations):
            flow = _iterate(of_first, of_second, alpha, flow)
    return np.ascontiguousarray(flow[: len(first), : first.shape[1]])


def _padded_to_even(image: Array) -> Array:
    rows, columns = image.shape[:2]
    return cv2.copyMakeBorder(image, 0, rows % 2, 0, columns % 2, cv2.BORDER_REPLICATE)


def _derivatives(plane: Array) -> tuple[Array, Array]:
    return cv2.filter2D(plane, -1, _DERIVATIVE), cv2.filter2D(plane, -1, _DERIVATIVE.T)


def _features(grey: Array) -> tuple[Array, Array, Array]:
    """What stays constant along the flow: the grey level, and its derivatives in x and y."""
    smooth = cv2.GaussianBlur(grey, (5, 5), _BLUR)
    return smooth, *_derivatives(smooth)


def _smoothness_weights(image: Array) -> Array:
    """alpha, which is low on the edges of an RGB image."""
    smooth = cv2.GaussianBlur(image, (3, 3), 0)
    edges = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    red, green, blue = cv2.split(edges)
    table = SMOOTHNESS * np.exp(-BOUNDARY * np.linspace(0, 1, 256) ** 0.5)
    return cv2.LUT(cv2.max(cv2.max(red, green), blue), table.astype(np.float32))


def _iterate(of_first: tuple[Array, ...], of_second: Array, alpha: Array, flow: Array) -> Array:
    """One warp and one solve, in strips, which stay in the cache and share out among threads."""
    warped, inside = warp_back(of_second, flow)
    rows, columns = alpha.shape
    strips = max(min(rows * columns // _STRIP_PIXELS, rows // (6 * _OVERLAP)), 1)
    height = 2 * math.ceil(rows / (2 * strips))

    def improved(top: int) -> Array:
        strip = np.s_[max(top - _OVERLAP, 0) : top + height + _OVERLAP]
        features = [each[strip] for each in of_first]
        tensor = _motion_tensor(features, cv2.split(warped[strip]), inside[strip])
        solved = _step(tensor, alpha[strip], flow[strip])
        return solved[min(top, _OVERLAP) :][:height]

    return np.concatenate(thread_map(improved, range(0, rows, height)))


def _step(tensor: _MotionTensor, alpha: Array, flow: Array) -> Array:
    """Take the diffusivity, alpha psi', from the present flow, and solve for the next."""
    u, v = cv2.split(flow)
    roughness = np.full_like(u, _SMOOTHNESS_EPSILON**2)
    for component in (u, v):
        for order in ((1, 0), (0, 1)):
            cv2.accumulateSquare(cv2.Sobel(component, -1, *order, ksize=1, scale=0.5), roughness)
    diffusivity = alpha / np.sqrt(roughness, out=roughness)
    solved = _solve(u, v, tensor, diffusivity)
    return cv2.merge([cv2.medianBlur(component, _MEDIAN_WINDOW) for component in solved])


def _motion_tensor(first: Sequence[Array], warped: Sequence[Array], inside: Array) -> _MotionTensor:
    """The sum over the three `_features`, each with its robust weight psi'."""
    x, y = (cv2.addWeighted(first[index], 0.5, warped[index], 0.5, 0) for index in (1, 2))
    xx, xy = _derivatives(x)
    yy = cv2.filter2D(y, -1, _DERIVATIVE.T)
    constancies = ((x, y, COLOUR), (xx, xy, 1), (xy, yy, 1))

    tensor = _MotionTensor(*(np.zeros_like(x) for _ in _MotionTensor._fields))
    counted = inside.astype(np.float32)
    for index, (dx, dy, weight) in enumerate(constancies):
        dt = warped[index] - first[index]
        normaliser = np.full_like(x, _FAINT**2)
        cv2.accumulateSquare(dx, normaliser)
        cv2.accumulateSquare(dy, normaliser)
        # With the normaliser n, the weight is 1 / (n sqrt(dt^2 / n + eps^2)).
        penalty = normaliser * np.float32(_DATA_EPSILON**2)
        cv2.accumulateSquare(dt, penalty)
        penalty *= normaliser
        robust_weight = cv2.divide(counted, np.sqrt(penalty, out=penalty), scale=weight)

        weighted_dx = robust_weight * dx
        weighted_dy = robust_weight * dy
        cv2.accumulateProduct(weighted_dx, dx, tensor.xx)
        cv2.accumulateProduct(weighted_dx, dy, tensor.xy)
        cv2.accumulateProduct(weighted_dy, dy, tensor.yy)
        cv2.accumulateProduct(weighted_dx, dt, tensor.xt)
        cv2.accumulateProduct(weighted_dy, dt, tensor.yt)
    return tensor


def _solve(u: Array, v: Array, tensor: _MotionTensor, diffusivity: Array) -> Array:
    """(2, rows, columns): the next flow w', by successive over-relaxation of

        J (w' - w) + (xt, yt) = sum over neighbours n of link(n) (w'(n) - w'),

    where J = [[xx, xy], [xy, yy]]. Pixels of one parity share no link, so they update at once.
    """
    rows, columns = u.shape
    # By the parity of the row and of the column, then u and v, with a border of zeros.
    flows = np.zeros((2, 2, 2, rows // 2 + 2, columns // 2 + 2), np.float32)
    for i, j in _PARITIES:
        flows[i, j, 0, 1:-1, 1:-1] = u[i::2, j::2]
        flows[i, j, 1, 1:-1, 1:-1] = v[i::2, j::2]
    sides = (tensor.xx * u + tensor.xy * v - tensor.xt, tensor.xy * u + tensor.yy * v - tensor.yt)
    links = _links(diffusivity)
    systems = [_equations(flows, parity, tensor, sides, links) for parity in _PARITIES]

    update, scratch = np.empty((2, 2, rows // 2, columns // 2), np.float32)
    for _ in range(_SWEEPS):
        for system in systems:
            # w' = omega * inverse matrix * right-hand side - (omega - 1) w', without allocating.
            update[:] = system.constant
            for link, neighbour in zip(system.links, system.neighbours, strict=True):
                update += np.multiply(link, neighbour, out=scratch)
            np.multiply(system.inverse_coupling, update[::-1], out=scratch)
            update *= system.inverse_diagonal
            update -= scratch
            np.multiply(system.flow, np.float32(_RELAXATION - 1), out=scratch)
            np.subtract(update, scratch, out=system.flow)

    solved = np.empty((2, rows, columns), np.float32)
    for i, j in _PARITIES:
        solved[:, i::2, j::2] = flows[i, j, :, 1:-1, 1:-1]
    return solved


def _links(diffusivity: Array) -> list[Array]:
    """To each pixel's left, right, upper and lower neighbour: the lesser diffusivity of the two."""
    rows, columns = diffusivity.shape
    across = np.zeros((rows, columns + 1), np.float32)
    down = np.zeros((rows + 1, columns), np.float32)
    np.minimum(diffusivity[:, 1:], diffusivity[:, :-1], out=across[:, 1:-1])
    np.minimum(diffusivity[1:], diffusivity[:-1], out=down[1:-1])
    return [across[:, :-1], across[:, 1:], down[:-1], down[1:]]


def _equations(
    flows: Array,
    parity: tuple[int, int],
    tensor: _MotionTensor,
    sides: Sequence[Array],
    links: Sequence[Array],
) -> _Equations:
    i, j = parity
    pixels = np.s_[i::2, j::2]
    flow = flows[i, j, :, 1:-1, 1:-1]
    rows, columns = flow.shape[1:]
    same_rows = flows[i, 1 - j, :, 1:-1]
    same_columns = flows[1 - i, j, :, :, 1:-1]
    neighbours = [same_rows[:, :, j + k : j + k + columns] for k in (0, 1)]
    neighbours += [same_columns[:, i + k : i + k + rows] for k in (0, 1)]

    own_links = np.stack([each[pixels] for each in links])
    linked = own_links.sum(axis=0) + np.float32(1e-6)
    adjugate = np.stack([tensor.yy[pixels], tensor.xx[pixels]]) + linked
    determinant = adjugate[0] * adjugate[1] - tensor.xy[pixels] ** 2
    gain = _RELAXATION / np.maximum(determinant, 1e-12)
    constant = np.stack([side[pixels] for side in sides])
    return _Equations(
        flow, own_links, neighbours, constant, adjugate * gain, tensor.xy[pixels] * gain
    )
